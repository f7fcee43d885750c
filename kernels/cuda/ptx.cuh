// With wgmma.cuh, the only place with PTX. Each wrapper has an emulated twin in tests/cuda, and those here a probe in
// ptx_probes.cu.
//
// In the layouts below, g = lane / 4 and t = lane % 4. A register holds two 16-bit numbers, the first in its low half.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "kernels/common/formats.hpp"

namespace fp8train::cuda::ptx {

/// Four 8×8 matrices across a warp. Register i holds elements (g, 2t) and (g, 2t + 1) of matrix i.
struct Matrices {
  std::uint32_t part[4];
};

/// A 16×8 FP32 matrix across a warp: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
struct Sums {
  float value[4];
};

#ifdef __CUDACC__

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// sums += a · bᵀ in BF16 or F16. `a` is 16×16: top left, bottom left, top right, bottom right. `b` is 8×16.
template <class Format>
__device__ __forceinline__ void multiply_add(Sums& sums, const Matrices& a, std::uint32_t b_left,
                                             std::uint32_t b_right) {
#define FP8TRAIN_MMA(type)                                                                          \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                               \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"               \
               : "+f"(sums.value[0]), "+f"(sums.value[1]), "+f"(sums.value[2]), "+f"(sums.value[3]) \
               : "r"(a.part[0]), "r"(a.part[1]), "r"(a.part[2]), "r"(a.part[3]), "r"(b_left), "r"(b_right))
  if constexpr (std::is_same_v<Format, format::BF16>) {
    FP8TRAIN_MMA("bf16");
  } else {
    FP8TRAIN_MMA("f16");
  }
#undef FP8TRAIN_MMA
}

/// Lane 8i + r gives the address of row r of matrix i: 16 aligned bytes of shared memory.
__device__ __forceinline__ Matrices load_matrices(const void* row) {
  Matrices m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.part[0]), "=r"(m.part[1]), "=r"(m.part[2]), "=r"(m.part[3])
               : "r"(shared_address(row))
               : "memory");
  return m;
}

/// The same, and transposes each of the four.
__device__ __forceinline__ Matrices load_matrices_transposed(const void* row) {
  Matrices m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.part[0]), "=r"(m.part[1]), "=r"(m.part[2]), "=r"(m.part[3])
               : "r"(shared_address(row))
               : "memory");
  return m;
}

/// Starts a copy of 16 aligned bytes, or of zeros if not `present`.
__device__ __forceinline__ void start_copy(void* shared, const void* global, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(present ? 16 : 0)
               : "memory");
}

/// Waits for this thread's copies. Other threads see them after a barrier.
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.commit_group;\n\tcp.async.wait_group 0;" : : : "memory");
}

/// 2^x to about 22 bits. A subnormal result is flushed to zero.
__device__ __forceinline__ float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// 1 / x to about 23 bits. Subnormal numbers count as zero.
__device__ __forceinline__ float fast_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// The larger of |a| and |b|, or NaN if either is.
__device__ __forceinline__ float max_magnitude(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(fabsf(a)), "f"(fabsf(b)));
  return result;
}

/// Rounds two numbers to nearest even in BF16 or F16.
template <class Format>
__device__ __forceinline__ std::uint32_t pack(float first, float second) {
  std::uint32_t pair;
  if constexpr (std::is_same_v<Format, format::BF16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

#else

template <class Format>
void multiply_add(Sums& sums, const Matrices& a, std::uint32_t b_left, std::uint32_t b_right);
Matrices load_matrices(const void* row);
Matrices load_matrices_transposed(const void* row);
void start_copy(void* shared, const void* global, bool present);
void wait_for_copies();
float fast_exp2(float x);
float fast_reciprocal(float x);
float max_magnitude(float a, float b);
template <class Format>
std::uint32_t pack(float first, float second);

#endif

}  // namespace fp8train::cuda::ptx
