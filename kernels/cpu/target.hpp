// Compiles one kernel source once for each instruction set. A file puts its includes first, and then all of its code
// between FP8TRAIN_CPU_BEGIN and FP8TRAIN_CPU_END, which enter the set's own namespace and enable its instructions.
//
// The instructions come from a pragma and not from a compiler flag. A flag would also apply to the inline functions of
// every header, and the linker might keep that copy of std::vector for a program that runs on an older CPU.
#pragma once

#if defined(FP8TRAIN_CPU_AVX512_BF16)
#define FP8TRAIN_CPU_AVX512
#define FP8TRAIN_CPU_NAMESPACE avx512_bf16
#define FP8TRAIN_CPU_FEATURES "avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq,avx512bf16,prfchw"
#elif defined(FP8TRAIN_CPU_AVX512)
#define FP8TRAIN_CPU_NAMESPACE avx512
#define FP8TRAIN_CPU_FEATURES "avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq,prfchw"
#elif defined(FP8TRAIN_CPU_AVX2)
#define FP8TRAIN_CPU_NAMESPACE avx2
#define FP8TRAIN_CPU_FEATURES "avx2,fma,f16c"
#elif defined(FP8TRAIN_CPU_NEON)
#define FP8TRAIN_CPU_NAMESPACE neon  // Every AArch64 CPU has it, so there is nothing to enable.
#else
#define FP8TRAIN_CPU_NAMESPACE portable
#endif

#if defined(FP8TRAIN_CPU_AVX2) || defined(FP8TRAIN_CPU_AVX512)
#define FP8TRAIN_CPU_AVX
#endif

// The tests build the AVX-512 sources once more, with a header that computes the intrinsics in software.
#if defined(FP8TRAIN_CPU_EMULATION)
#undef FP8TRAIN_CPU_NAMESPACE
#undef FP8TRAIN_CPU_FEATURES
#define FP8TRAIN_CPU_NAMESPACE emulated
#include FP8TRAIN_CPU_EMULATION
#elif defined(FP8TRAIN_CPU_FEATURES)
#include <immintrin.h>
#elif defined(FP8TRAIN_CPU_NEON)
#include <arm_neon.h>
#endif

#define FP8TRAIN_PRAGMA_TEXT(...) _Pragma(#__VA_ARGS__)
#define FP8TRAIN_PRAGMA(...) FP8TRAIN_PRAGMA_TEXT(__VA_ARGS__)

#if !defined(FP8TRAIN_CPU_FEATURES)
#define FP8TRAIN_CPU_ENABLE
#define FP8TRAIN_CPU_DISABLE
#elif defined(__clang__)
#define FP8TRAIN_CPU_ENABLE \
  FP8TRAIN_PRAGMA(clang attribute push(__attribute__((target(FP8TRAIN_CPU_FEATURES))), apply_to = function))
#define FP8TRAIN_CPU_DISABLE FP8TRAIN_PRAGMA(clang attribute pop)
#else
#define FP8TRAIN_CPU_ENABLE FP8TRAIN_PRAGMA(GCC push_options) FP8TRAIN_PRAGMA(GCC target(FP8TRAIN_CPU_FEATURES))
#define FP8TRAIN_CPU_DISABLE FP8TRAIN_PRAGMA(GCC pop_options)
#endif

// The pragmas must come last: GCC 14 drops whatever follows a change of target in the same macro.
#define FP8TRAIN_CPU_BEGIN                          \
  namespace fp8train::cpu::FP8TRAIN_CPU_NAMESPACE { \
  FP8TRAIN_CPU_ENABLE
#define FP8TRAIN_CPU_END \
  }                      \
  FP8TRAIN_CPU_DISABLE
