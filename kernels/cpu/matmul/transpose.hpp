// Transposes a square of kLanes × kLanes words in registers.
#pragma once

#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN

using Square = Floats[kLanes];

// The shuffles see a vector as quads of four words. zip_low and zip_high interleave the low or high halves of each
// quad; even_quads and odd_quads take every second quad, first of `a` and then of `b`.
#if defined(FP8TRAIN_CPU_AVX512)
FP8TRAIN_INLINE Floats zip_low(Floats a, Floats b) { return _mm512_maskz_unpacklo_ps(kAllLanes, a, b); }
FP8TRAIN_INLINE Floats zip_high(Floats a, Floats b) { return _mm512_maskz_unpackhi_ps(kAllLanes, a, b); }
FP8TRAIN_INLINE Floats even_quads(Floats a, Floats b) { return _mm512_maskz_shuffle_f32x4(kAllLanes, a, b, 0x88); }
FP8TRAIN_INLINE Floats odd_quads(Floats a, Floats b) { return _mm512_maskz_shuffle_f32x4(kAllLanes, a, b, 0xdd); }
#elif defined(FP8TRAIN_CPU_AVX2)
FP8TRAIN_INLINE Floats zip_low(Floats a, Floats b) {
  return as<Floats>(_mm256_unpacklo_epi32(as<__m256i>(a), as<__m256i>(b)));
}
FP8TRAIN_INLINE Floats zip_high(Floats a, Floats b) {
  return as<Floats>(_mm256_unpackhi_epi32(as<__m256i>(a), as<__m256i>(b)));
}
FP8TRAIN_INLINE Floats even_quads(Floats a, Floats b) { return _mm256_permute2f128_ps(a, b, 0x20); }
FP8TRAIN_INLINE Floats odd_quads(Floats a, Floats b) { return _mm256_permute2f128_ps(a, b, 0x31); }
#else
FP8TRAIN_INLINE Floats zip_low(Floats a, Floats b) { return Floats{a[0], b[0], a[1], b[1]}; }
FP8TRAIN_INLINE Floats zip_high(Floats a, Floats b) { return Floats{a[2], b[2], a[3], b[3]}; }
FP8TRAIN_INLINE Floats even_quads(Floats a, Floats /*b*/) { return a; }
FP8TRAIN_INLINE Floats odd_quads(Floats /*a*/, Floats b) { return b; }
#endif

FP8TRAIN_INLINE void transpose(Square& rows) {
  // First the words within each block of four rows by one quad.
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; i += 4) {
    const Floats low_even = zip_low(rows[i], rows[i + 2]);
    const Floats low_odd = zip_low(rows[i + 1], rows[i + 3]);
    const Floats high_even = zip_high(rows[i], rows[i + 2]);
    const Floats high_odd = zip_high(rows[i + 1], rows[i + 3]);
    rows[i] = zip_low(low_even, low_odd);
    rows[i + 1] = zip_high(low_even, low_odd);
    rows[i + 2] = zip_low(high_even, high_odd);
    rows[i + 3] = zip_high(high_even, high_odd);
  }
  // Then the blocks themselves.
#pragma GCC unroll 2
  for (int distance = 4; distance < kLanes; distance *= 2) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      if ((i & distance) != 0) continue;
      const Floats even = even_quads(rows[i], rows[i | distance]);
      rows[i | distance] = odd_quads(rows[i], rows[i | distance]);
      rows[i] = even;
    }
  }
}

FP8TRAIN_CPU_END
