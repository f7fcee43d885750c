// The primitives of simd.hpp for AVX-512. simd/portable.hpp says what each does.
#pragma once

#include "kernels/cpu/simd/types.hpp"

FP8TRAIN_CPU_BEGIN

/// The unmasked forms of many intrinsics start from an undefined vector, about which GCC 12 warns.
inline constexpr __mmask16 kAllLanes = 0xffff;

FP8TRAIN_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
FP8TRAIN_INLINE Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(kAllLanes, a, b); }
FP8TRAIN_INLINE Floats min(Floats a, Floats b) { return _mm512_maskz_min_ps(kAllLanes, a, b); }

/// Each word's two signed 16-bit products, added.
FP8TRAIN_INLINE Words multiply_pairs(Words a, Words b) {
  return as<Words>(_mm512_madd_epi16(as<__m512i>(a), as<__m512i>(b)));
}

FP8TRAIN_INLINE Words widen(Halves x) { return as<Words>(_mm512_maskz_cvtepu16_epi32(kAllLanes, as<__m256i>(x))); }
FP8TRAIN_INLINE Halves narrow(Words x) { return as<Halves>(_mm512_maskz_cvtepi32_epi16(kAllLanes, as<__m512i>(x))); }

FP8TRAIN_INLINE Floats from_f16(Halves x) { return _mm512_maskz_cvtph_ps(kAllLanes, as<__m256i>(x)); }
FP8TRAIN_INLINE Halves to_f16(Floats x) {
  return as<Halves>(_mm512_maskz_cvtps_ph(kAllLanes, x, _MM_FROUND_TO_NEAREST_INT));
}

FP8TRAIN_INLINE Halves load_signed_bytes(const std::uint8_t* from) {
  return as<Halves>(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}

FP8TRAIN_INLINE void copy_part(void* to, const void* from, std::int64_t bytes) {
  const __mmask64 mask = (std::uint64_t{1} << bytes) - 1;
  _mm512_mask_storeu_epi8(to, mask, _mm512_maskz_loadu_epi8(mask, from));
}

FP8TRAIN_CPU_END
