// Decodes 32 stored numbers to a vector of BF16 pairs, with AVX-512.
#pragma once

#include "kernels/common/formats.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN

/// 32 look-up entries or indices of 16 bits for each vector.
template <int Vectors>
struct alignas(64) HalfTable {
  std::uint16_t entries[Vectors * 32];

  FP8TRAIN_INLINE __m512i operator[](std::int64_t vector) const { return load_bits<__m512i>(entries + vector * 32); }
};

/// The BF16 of each FP8 code without its sign.
template <class Format>
inline constexpr HalfTable<4> kMagnitudes = [] {
  HalfTable<4> table{};
  for (int code = 0; code < 128; ++code) table.entries[code] = format::BF16::encode(Format::decode(code));
  return table;
}();

/// 0, 16, 1, 17 and so on.
inline constexpr HalfTable<1> kInterleave = [] {
  HalfTable<1> table{};
  for (int i = 0; i < 32; ++i) table.entries[i] = i / 2 + i % 2 * 16;
  return table;
}();

template <DType D>
FP8TRAIN_INLINE __m512i decode_fp8(__m256i codes) {
  const HalfTable<4>& table = kMagnitudes<std::conditional_t<D == DType::E4M3, format::E4M3, format::E5M2>>;
  // A look-up reads the low six bits of each index, and the seventh chooses between two look-ups.
  const __m512i indices = _mm512_cvtepi8_epi16(codes);
  const __m512i small = _mm512_permutex2var_epi16(table[0], indices, table[1]);
  const __m512i large = _mm512_permutex2var_epi16(table[2], indices, table[3]);
  const __mmask32 is_large = _mm512_test_epi16_mask(indices, _mm512_set1_epi16(0x40));
  return as<__m512i>(as<Words>(_mm512_mask_blend_epi16(is_large, small, large)) | (as<Words>(indices) & 0x80008000));
}

/// Pairs of neighbours in one row.
template <DType D>
FP8TRAIN_INLINE Floats load_pairs(const Stored<D>* row) {
  if constexpr (D == DType::F32) {
    return as<Floats>(_mm512_cvtne2ps_pbh(load(row + kLanes), load(row)));
  } else if constexpr (D == DType::BF16) {
    return load_bits<Floats>(row);
  } else {
    return as<Floats>(decode_fp8<D>(load_bits<__m256i>(row)));
  }
}

/// Pairs of one number from each of two rows.
template <DType D>
FP8TRAIN_INLINE Floats load_pairs(const Stored<D>* first, const Stored<D>* second) {
  if constexpr (D == DType::F32) {
    const auto rows = as<__m512i>(_mm512_cvtne2ps_pbh(load(second), load(first)));
    return as<Floats>(_mm512_permutexvar_epi16(kInterleave[0], rows));
  } else if constexpr (D == DType::BF16) {
    return as<Floats>(widen(load_bits<Halves>(first)) | widen(load_bits<Halves>(second)) << 16);
  } else {
    const auto low = as<Halves>(_mm256_cvtepu8_epi16(load_bits<__m128i>(first)));
    const auto high = as<Halves>(_mm256_cvtepu8_epi16(load_bits<__m128i>(second)));
    return as<Floats>(decode_fp8<D>(as<__m256i>(low | high << 8)));
  }
}

/// Exact for a power of two.
FP8TRAIN_INLINE Floats scale_pairs(Floats pairs, float scale) {
  const Floats first = as<Floats>(as<Words>(pairs) << 16) * scale;
  const Floats second = as<Floats>(as<Words>(pairs) & 0xffff0000) * scale;
  return as<Floats>(as<Words>(first) >> 16 | (as<Words>(second) & 0xffff0000));
}

FP8TRAIN_CPU_END
