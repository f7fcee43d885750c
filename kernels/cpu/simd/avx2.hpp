// The primitives of simd.hpp for AVX2. simd/portable.hpp says what each does.
#pragma once

#include <cstring>

#include "kernels/cpu/simd/types.hpp"

FP8TRAIN_CPU_BEGIN

FP8TRAIN_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
FP8TRAIN_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
FP8TRAIN_INLINE Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }

/// Each word's two signed 16-bit products, added.
FP8TRAIN_INLINE Words multiply_pairs(Words a, Words b) {
  return as<Words>(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)));
}

FP8TRAIN_INLINE Words widen(Halves x) { return as<Words>(_mm256_cvtepu16_epi32(as<__m128i>(x))); }
FP8TRAIN_INLINE Halves narrow(Words x) {
  const auto words = as<__m256i>(x);
  return as<Halves>(_mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}

FP8TRAIN_INLINE Floats from_f16(Halves x) { return _mm256_cvtph_ps(as<__m128i>(x)); }
FP8TRAIN_INLINE Halves to_f16(Floats x) { return as<Halves>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

FP8TRAIN_INLINE Halves load_signed_bytes(const std::uint8_t* from) {
  return as<Halves>(_mm_cvtepi8_epi16(_mm_loadu_si64(from)));
}

FP8TRAIN_INLINE void copy_part(void* to, const void* from, std::int64_t bytes) { std::memcpy(to, from, bytes); }

FP8TRAIN_CPU_END
