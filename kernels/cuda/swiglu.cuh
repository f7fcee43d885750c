// SwiGLU's arithmetic, on the GPU's special function units. Its last bits may differ from the CPU's.
#pragma once

#include "kernels/cuda/packs.cuh"

namespace fp8train::cuda {

__device__ __forceinline__ float sigmoid_of(float x) { return ptx::fast_reciprocal(1 + ptx::fast_exp2(x * -kLog2E)); }

template <int N>
__device__ __forceinline__ Floats<N> swiglu_of(const Floats<N>& gates, Floats<N> values) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] *= gates[i] * sigmoid_of(gates[i]);
  return values;
}

/// Replaces the gates and the values with their gradients.
template <int N>
__device__ __forceinline__ void differentiate_swiglu(Floats<N>& gates, Floats<N>& values, const Floats<N>& out_grads) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float sigmoid = sigmoid_of(gates[i]);
    const float silu = gates[i] * sigmoid;
    gates[i] = out_grads[i] * values[i] * fmaf(silu, 1 - sigmoid, sigmoid);
    values[i] = out_grads[i] * silu;
  }
}

}  // namespace fp8train::cuda
