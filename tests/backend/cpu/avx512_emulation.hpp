// The AVX-512 intrinsics in software, so that any CPU can run the unchanged sources of those kernels. Most come from
// SIMDe. Those that its version 0.7.4 lacks follow below.
#pragma once
#pragma GCC system_header

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE  // Quicker to compile.
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/compress.h>
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/test.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <iterator>

#include "kernels/common/formats.hpp"

#define __mmask16 simde__mmask16
#define __mmask32 simde__mmask32
#define __mmask64 simde__mmask64

namespace fp8train::emulation {

/// Converts each of 16 lanes that the mask has, and zeroes the others.
template <class Result, class To, class From, class Vector, class Convert>
[[gnu::noinline]] Result convert_lanes(std::uint16_t mask, const Vector& vector, Convert convert) {
  From from[16];
  To to[16];
  std::memcpy(from, &vector, sizeof(from));
  for (int lane = 0; lane < 16; ++lane) to[lane] = (mask >> lane & 1) != 0 ? static_cast<To>(convert(from[lane])) : 0;
  return __builtin_bit_cast(Result, to);
}

inline constexpr auto kSame = [](auto value) { return value; };
inline constexpr auto kFromF16 = [](std::uint16_t code) { return format::F16::decode(code); };
inline constexpr auto kToF16 = [](float value) { return format::F16::encode(value); };
/// The instructions take subnormal numbers for zeros.
inline constexpr auto kToBf16 = [](float value) {
  return format::BF16::encode(std::fpclassify(value) == FP_SUBNORMAL ? value * 0 : value);
};

[[gnu::noinline]] inline simde__m512bh to_bf16(simde__m512 high, simde__m512 low) {
  std::uint16_t codes[32];
  for (int i = 0; i < 32; ++i) codes[i] = kToBf16(i < 16 ? low[i] : high[i - 16]);
  return __builtin_bit_cast(simde__m512bh, codes);
}

[[gnu::noinline]] inline std::uint16_t subnormal_lanes(simde__m512 x, int /*the class of subnormals*/) {
  std::uint16_t mask = 0;
  for (int lane = 0; lane < 16; ++lane) mask |= (std::fpclassify(x[lane]) == FP_SUBNORMAL) << lane;
  return mask;
}

/// SIMDe keeps subnormal numbers, but the instruction reads and writes them as zeros.
[[gnu::noinline]] inline simde__m512 dot_bf16(simde__m512 sums, simde__m512bh a, simde__m512bh b) {
  const auto flush = [](auto vector, auto exponent) {
    decltype(exponent) lanes[sizeof(vector) / sizeof(exponent)];
    std::memcpy(lanes, &vector, sizeof(vector));
#pragma omp simd
    for (std::size_t i = 0; i < std::size(lanes); ++i) lanes[i] = (lanes[i] & exponent) != 0 ? lanes[i] : 0;
    return __builtin_bit_cast(decltype(vector), lanes);
  };
  constexpr std::uint16_t kBf16Exponent = 0x7f80;
  return flush(simde_mm512_dpbf16_ps(sums, flush(a, kBf16Exponent), flush(b, kBf16Exponent)), kInfinityBits);
}

/// Like the instructions, these touch no byte outside the mask.
[[gnu::noinline]] inline void copy_masked(void* to, const void* from, std::uint64_t mask) {
  for (int i = 0; i < 64; ++i) {
    if ((mask >> i & 1) != 0) static_cast<char*>(to)[i] = static_cast<const char*>(from)[i];
  }
}

inline simde__m512i load_masked(std::uint64_t mask, const void* from) {
  simde__m512i bytes{};
  copy_masked(&bytes, from, mask);
  return bytes;
}

inline void store_masked(void* to, std::uint64_t mask, simde__m512i bytes) { copy_masked(to, &bytes, mask); }

}  // namespace fp8train::emulation

#undef _mm512_madd_epi16  // SIMDe's alias takes four arguments.
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#undef _mm512_dpbf16_ps
#define _mm512_dpbf16_ps emulation::dot_bf16
#ifndef _mm512_maskz_cvtepi32_epi16
#define _mm512_maskz_cvtepi32_epi16(mask, x) \
  emulation::convert_lanes<simde__m256i, std::uint16_t, std::uint32_t>(mask, x, emulation::kSame)
#endif
#ifndef _mm512_maskz_cvtepu16_epi32
#define _mm512_maskz_cvtepu16_epi32(mask, x) \
  emulation::convert_lanes<simde__m512i, std::uint32_t, std::uint16_t>(mask, x, emulation::kSame)
#endif
#ifndef _mm512_maskz_cvtph_ps
#define _mm512_maskz_cvtph_ps(mask, x) \
  emulation::convert_lanes<simde__m512, float, std::uint16_t>(mask, x, emulation::kFromF16)
#endif
#ifndef _mm512_maskz_cvtps_ph
#define _mm512_maskz_cvtps_ph(mask, x, to_nearest) \
  emulation::convert_lanes<simde__m256i, std::uint16_t, float>(mask, x, emulation::kToF16)
#endif
#ifndef _mm512_cvtne2ps_pbh
#define _mm512_cvtne2ps_pbh emulation::to_bf16
#endif
#ifndef _mm512_cvtneps_pbh
#define _mm512_cvtneps_pbh(x) \
  emulation::convert_lanes<simde__m256i, std::uint16_t, float>(0xffff, x, emulation::kToBf16)
#endif
#ifndef _mm512_fpclass_ps_mask
#define _mm512_fpclass_ps_mask emulation::subnormal_lanes
#endif
#ifndef _mm512_maskz_loadu_epi8
#define _mm512_maskz_loadu_epi8 emulation::load_masked
#endif
#ifndef _mm512_mask_storeu_epi8
#define _mm512_mask_storeu_epi8 emulation::store_masked
#endif
#ifndef _mm512_maskz_shuffle_f32x4
#define _mm512_maskz_shuffle_f32x4 simde_mm512_maskz_shuffle_f32x4
#endif
