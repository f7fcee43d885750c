// SwiGLU's arithmetic, on the GPU's special function units. Its last bits may differ from the CPU's.
#pragma once

#include "kernels/common/activations.hpp"
#include "kernels/cuda/packs.cuh"

namespace fp8train::cuda {

__device__ __forceinline__ float sigmoid_of(float x) { return ptx::fast_reciprocal(1 + ptx::fast_exp2(x * -kLog2E)); }

/// A gate's function is activation::SelfGated<Logit>.
template <class Logit = activation::SiluLogit, int N>
__device__ __forceinline__ Floats<N> swiglu_of(const Floats<N>& gates, Floats<N> values) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] *= gates[i] * sigmoid_of(Logit::value(gates[i]));
  return values;
}

/// Replaces the gates and the values with their gradients.
template <class Logit = activation::SiluLogit, int N>
__device__ __forceinline__ void differentiate_swiglu(Floats<N>& gates, Floats<N>& values, const Floats<N>& out_grads) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float sigmoid = sigmoid_of(Logit::value(gates[i]));
    const float activated = gates[i] * sigmoid;
    gates[i] = out_grads[i] * values[i] * fmaf(activated, (1 - sigmoid) * Logit::slope(gates[i]), sigmoid);
    values[i] = out_grads[i] * activated;
  }
}

}  // namespace fp8train::cuda
