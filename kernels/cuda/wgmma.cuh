// Hopper's warpgroup matmuls, which need the target sm_90a. A warpgroup is four warps; they run each function here
// together, and each warp holds 16 of the 64 rows, laid out as for ptx::multiply_add.
//
// An operand in shared memory has rows of 128 bytes, in groups of 8 rows that are aligned to 1024 bytes. Within row r,
// the 16-byte piece p lies at place p ^ (r % 8). A pointer to an operand is that of its first piece in its first row.
#pragma once

#include "kernels/cuda/ptx.cuh"

namespace fp8train::cuda::wgmma {

inline constexpr int kThreads = 128;
inline constexpr int kSide = 64;
inline constexpr int kRowBytes = 128;
/// The ptx::Sums in a row of 64 columns.
inline constexpr int kParts = kSide / 8;

#ifdef __CUDACC__

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define FP8TRAIN_WGMMA_ASM(...) asm volatile(__VA_ARGS__)
__device__ constexpr bool is_available() { return true; }
#else
#define FP8TRAIN_WGMMA_ASM(...) __trap()
__device__ constexpr bool is_available() { return false; }
#endif

/// The address and the distance between groups of rows, both in units of 16 bytes, and the swizzle's code.
__device__ __forceinline__ std::uint64_t descriptor(const void* operand) {
  constexpr std::uint64_t kLayout = std::uint64_t{1} << 62 | std::uint64_t{8 * kRowBytes / 16} << 32 | 1U << 16;
  return kLayout | ptx::shared_address(operand) / 16 % (1U << 14);
}

#define FP8TRAIN_WGMMA(type)                                                                               \
  "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                                              \
  " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, " \
  "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
#define FP8TRAIN_PART(mode, part) \
  mode((part).value[0]), mode((part).value[1]), mode((part).value[2]), mode((part).value[3])
#define FP8TRAIN_PARTS(mode, parts)                                                                      \
  FP8TRAIN_PART(mode, (parts)[0]), FP8TRAIN_PART(mode, (parts)[1]), FP8TRAIN_PART(mode, (parts)[2]),     \
      FP8TRAIN_PART(mode, (parts)[3]), FP8TRAIN_PART(mode, (parts)[4]), FP8TRAIN_PART(mode, (parts)[5]), \
      FP8TRAIN_PART(mode, (parts)[6]), FP8TRAIN_PART(mode, (parts)[7])

/// Starts sums = a · bᵀ, or with `Adds` sums += a · bᵀ. Both are 64×16 in shared memory, and `sums` has kParts parts.
template <class Format, bool Adds>
__device__ __forceinline__ void start_matmul([[maybe_unused]] ptx::Sums* sums, [[maybe_unused]] const void* a,
                                             [[maybe_unused]] const void* b) {
#define FP8TRAIN_FROM_SHARED(type, mode, adds)                              \
  FP8TRAIN_WGMMA_ASM(FP8TRAIN_WGMMA(type) "%32, %33, " adds ", 1, 1, 0, 0;" \
                     : FP8TRAIN_PARTS(mode, sums)                           \
                     : "l"(descriptor(a)), "l"(descriptor(b))               \
                     : "memory")
  constexpr bool kIsBf16 = std::is_same_v<Format, format::BF16>;
  if constexpr (kIsBf16 && Adds) FP8TRAIN_FROM_SHARED("bf16", "+f", "1");
  if constexpr (kIsBf16 && !Adds) FP8TRAIN_FROM_SHARED("bf16", "=f", "0");
  if constexpr (!kIsBf16 && Adds) FP8TRAIN_FROM_SHARED("f16", "+f", "1");
  if constexpr (!kIsBf16 && !Adds) FP8TRAIN_FROM_SHARED("f16", "=f", "0");
#undef FP8TRAIN_FROM_SHARED
}

/// Starts sums += a · b, where `a` is the warp's 16×16 and `b` is 16×64 in shared memory.
template <class Format>
__device__ __forceinline__ void start_matmul([[maybe_unused]] ptx::Sums* sums, [[maybe_unused]] const ptx::Matrices& a,
                                             [[maybe_unused]] const void* b) {
#define FP8TRAIN_FROM_REGISTERS(type)                                                                     \
  FP8TRAIN_WGMMA_ASM(FP8TRAIN_WGMMA(type) "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"                        \
                     : FP8TRAIN_PARTS("+f", sums)                                                         \
                     : "r"(a.part[0]), "r"(a.part[1]), "r"(a.part[2]), "r"(a.part[3]), "l"(descriptor(b)) \
                     : "memory")
  if constexpr (std::is_same_v<Format, format::BF16>) {
    FP8TRAIN_FROM_REGISTERS("bf16");
  } else {
    FP8TRAIN_FROM_REGISTERS("f16");
  }
#undef FP8TRAIN_FROM_REGISTERS
}

/// Comes between this thread's writes to shared memory and the barrier after which matmuls read them.
__device__ __forceinline__ void publish_shared() {
  FP8TRAIN_WGMMA_ASM("fence.proxy.async.shared::cta;" : : : "memory");
}

/// Comes before a run of matmuls, after the last write to their registers.
__device__ __forceinline__ void begin() { FP8TRAIN_WGMMA_ASM("wgmma.fence.sync.aligned;" : : : "memory"); }

/// Ends the run.
__device__ __forceinline__ void commit() { FP8TRAIN_WGMMA_ASM("wgmma.commit_group.sync.aligned;" : : : "memory"); }

/// Waits for all committed matmuls. Their sums may be read after pin().
__device__ __forceinline__ void wait() { FP8TRAIN_WGMMA_ASM("wgmma.wait_group.sync.aligned 0;" : : : "memory"); }

/// Keeps the compiler from moving the registers' reads and writes across begin() or wait().
__device__ __forceinline__ void pin(ptx::Sums& sums) { asm volatile("" : FP8TRAIN_PART("+f", sums) : : "memory"); }
__device__ __forceinline__ void pin(ptx::Matrices& a) {
  asm volatile("" : "+r"(a.part[0]), "+r"(a.part[1]), "+r"(a.part[2]), "+r"(a.part[3]) : : "memory");
}

#undef FP8TRAIN_PARTS
#undef FP8TRAIN_PART
#undef FP8TRAIN_WGMMA
#undef FP8TRAIN_WGMMA_ASM

#else

bool is_available();
template <class Format, bool Adds>
void start_matmul(ptx::Sums* sums, const void* a, const void* b);
template <class Format>
void start_matmul(ptx::Sums* sums, const ptx::Matrices& a, const void* b);
void publish_shared();
void begin();
void commit();
void wait();
inline void pin(ptx::Sums& /*sums*/) {}
inline void pin(ptx::Matrices& /*a*/) {}

#endif

}  // namespace fp8train::cuda::wgmma
