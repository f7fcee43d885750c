// Decodes 2 × kLanes stored numbers to a vector of BF16 pairs, on x86.
#pragma once

#include <array>

#include "kernels/common/formats.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN

#ifdef FP8TRAIN_CPU_AVX512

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

/// `codes` are extended by their signs.
template <DType D>
FP8TRAIN_INLINE Floats decode_fp8(Shorts codes) {
  const HalfTable<4>& table = kMagnitudes<std::conditional_t<D == DType::E4M3, format::E4M3, format::E5M2>>;
  // A look-up reads the low six bits of each index, and the seventh chooses between two look-ups.
  const auto indices = as<__m512i>(codes);
  const __m512i small = _mm512_permutex2var_epi16(table[0], indices, table[1]);
  const __m512i large = _mm512_permutex2var_epi16(table[2], indices, table[3]);
  const __mmask32 is_large = _mm512_test_epi16_mask(indices, _mm512_set1_epi16(0x40));
  return as<Floats>(as<Words>(_mm512_mask_blend_epi16(is_large, small, large)) | (as<Words>(codes) & 0x80008000));
}

FP8TRAIN_INLINE Shorts load_codes(const std::uint8_t* row) {
  return as<Shorts>(_mm512_cvtepi8_epi16(load_bits<__m256i>(row)));
}

FP8TRAIN_INLINE Shorts load_codes(const std::uint8_t* first, const std::uint8_t* second) {
  const auto low = as<Halves>(_mm256_cvtepu8_epi16(load_bits<__m128i>(first)));
  const auto high = as<Halves>(_mm256_cvtepu8_epi16(load_bits<__m128i>(second)));
  return as<Shorts>(_mm512_cvtepi8_epi16(as<__m256i>(low | high << 8)));
}

#else

/// A normal code only moves into place, and gets BF16's bias. A subnormal one is first lowered by its excess.
template <class Format>
struct Rebiasing {
  static constexpr int kShift = 7 - Format::kMantissaBits;
  static constexpr int kBias = Format::kRebias >> 16;

  /// Of the first 16 codes, in both halves of a vector.
  static constexpr std::array<std::uint8_t, 32> kExcess = [] {
    std::array<std::uint8_t, 32> table{};
    for (int i = 0; i < 32; ++i) {
      const int code = i % 16;
      if (code > 0) table[i] = code + ((kBias - format::BF16::encode(Format::decode(code))) >> kShift);
    }
    return table;
  }();
  static constexpr std::int16_t kLargestCode = Format::encode(Format::kMax);
};

/// `codes` are extended by their signs. An infinity gives NaN.
template <DType D>
FP8TRAIN_INLINE Floats decode_fp8(Shorts codes) {
  using Table = Rebiasing<std::conditional_t<D == DType::E4M3, format::E4M3, format::E5M2>>;
  const Shorts size = codes & 0x7f;
  // An index of 128 or more looks up zero.
  const auto excess = as<Shorts>(_mm256_shuffle_epi8(load_bits<__m256i>(&Table::kExcess), as<__m256i>(size + 0x70)));
  const Shorts normal = ((size - excess) << Table::kShift) + Table::kBias;
  const auto with_zero = as<Shorts>(_mm256_sign_epi16(as<__m256i>(normal), as<__m256i>(size)));
  return as<Floats>(as<Words>(with_zero | (size > Table::kLargestCode)) | (as<Words>(codes) & 0x80008000));
}

FP8TRAIN_INLINE Shorts load_codes(const std::uint8_t* row) {
  return as<Shorts>(_mm256_cvtepi8_epi16(load_bits<__m128i>(row)));
}

FP8TRAIN_INLINE Shorts load_codes(const std::uint8_t* first, const std::uint8_t* second) {
  return as<Shorts>(_mm256_cvtepi8_epi16(_mm_unpacklo_epi8(_mm_loadu_si64(first), _mm_loadu_si64(second))));
}

#endif

/// Pairs of neighbours in one row.
template <DType D>
FP8TRAIN_INLINE Floats load_pairs(const Stored<D>* row) {
  if constexpr (D == DType::BF16) return load_bits<Floats>(row);
  if constexpr (size_of(D) == 1) return decode_fp8<D>(load_codes(row));
#ifdef FP8TRAIN_CPU_AVX512_BF16
  if constexpr (D == DType::F32) return as<Floats>(_mm512_cvtne2ps_pbh(load(row + kLanes), load(row)));
#endif
}

/// Pairs of one number from each of two rows.
template <DType D>
FP8TRAIN_INLINE Floats load_pairs(const Stored<D>* first, const Stored<D>* second) {
  if constexpr (D == DType::BF16) {
    return as<Floats>(widen(load_bits<Halves>(first)) | widen(load_bits<Halves>(second)) << 16);
  }
  if constexpr (size_of(D) == 1) return decode_fp8<D>(load_codes(first, second));
#ifdef FP8TRAIN_CPU_AVX512_BF16
  if constexpr (D == DType::F32) {
    const auto rows = as<__m512i>(_mm512_cvtne2ps_pbh(load(second), load(first)));
    return as<Floats>(_mm512_permutexvar_epi16(kInterleave[0], rows));
  }
#endif
}

FP8TRAIN_INLINE Floats first_of(Floats pairs) { return as<Floats>(as<Words>(pairs) << 16); }
FP8TRAIN_INLINE Floats second_of(Floats pairs) { return as<Floats>(as<Words>(pairs) & 0xffff0000); }

/// Exact for a power of two.
FP8TRAIN_INLINE Floats scale_pairs(Floats pairs, float scale) {
  const Floats first = first_of(pairs) * scale;
  const Floats second = second_of(pairs) * scale;
  return as<Floats>(as<Words>(first) >> 16 | (as<Words>(second) & 0xffff0000));
}

FP8TRAIN_CPU_END
