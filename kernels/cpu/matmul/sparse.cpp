#include "kernels/cpu/matmul/sparse.hpp"

#include "kernels/common/float_bits.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

/// The non-zero numbers of the left operand, and their places in the depth. A negative place ends a row.
struct Terms {
  float* values;
  std::int32_t* places;
};

/// A term costs about three times what it does in a dense tile, which reuses each load.
constexpr std::int64_t kNumbersPerTerm = 4;
/// Fewer do not repay listing the terms.
constexpr std::int64_t kLeastColumns = 64;

bool is_sparse(const PackedMatmul& matmul) {
  std::int64_t terms = 0;
  for (std::int64_t row = 0; row < matmul.rows; ++row) {
    const float* const values = matmul.left.row(row);
    std::int32_t in_row = 0;
    for (std::int64_t i = 0; i < matmul.depth; ++i) in_row += values[i] != 0 ? 1 : 0;
    terms += in_row;
  }
  return terms * kNumbersPerTerm <= matmul.rows * matmul.depth;
}

/// Without a branch, which could not be predicted: more than the terms is written, and then overwritten.
void list_terms(const PackedMatmul& matmul, const Terms terms) {
  const auto depth = static_cast<std::int32_t>(matmul.depth);
  std::int64_t count = 0;
  for (std::int64_t row = 0; row < matmul.rows; ++row) {
    const float* const values = matmul.left.row(row);
#ifdef FP8TRAIN_CPU_AVX512
    for (std::int32_t place = 0; place < depth; place += kLanes) {
      const Floats some = load(values + place, depth - place);
      const __mmask16 kept = _mm512_test_epi32_mask(as<__m512i>(some), _mm512_set1_epi32(~kSignBit));
      store(terms.values + count, _mm512_maskz_compress_ps(kept, some));
      store_bits(terms.places + count, _mm512_maskz_compress_ps(kept, as<Floats>(lane_indices() + place)));
      count += __builtin_popcount(kept);
    }
#else
#pragma GCC unroll 4
    for (std::int32_t place = 0; place < depth; ++place) {
      terms.values[count] = values[place];
      terms.places[count] = place;
      count += load_bits<std::uint32_t>(values + place) << 1 != 0 ? 1 : 0;
    }
#endif
    terms.places[count++] = -1;
  }
}

/// Covers the columns from `column` on with the widest blocks that fit. A row of a block's sums stays in registers,
/// and its part of `right` in L1.
template <int Vectors, int... Narrower>
void multiply_columns(const PackedMatmul& matmul, const Terms terms, std::int64_t column) {
  for (; column + Vectors * kLanes <= matmul.columns; column += Vectors * kLanes) {
    const WordMatrix right = matmul.right.from(0, column);
    std::int64_t term = 0;
    for (std::int64_t row = 0; row < matmul.rows; ++row, ++term) {
      float* const out = matmul.sums.row(row) + column;
      Floats sums[Vectors];
#pragma GCC unroll 12
      for (int v = 0; v < Vectors; ++v) sums[v] = matmul.accumulate ? load(out + v * kLanes) : Floats{};
      for (; terms.places[term] >= 0; ++term) {
        const float* const from = right.row(terms.places[term]);
#pragma GCC unroll 12
        for (int v = 0; v < Vectors; ++v)
          sums[v] = multiply_add(broadcast(terms.values[term]), load(from + v * kLanes), sums[v]);
      }
#pragma GCC unroll 12
      for (int v = 0; v < Vectors; ++v) store(out + v * kLanes, sums[v]);
    }
  }
  if constexpr (sizeof...(Narrower) > 0) multiply_columns<Narrower...>(matmul, terms, column);
}

}  // namespace

bool SparseMultiplier::try_multiply(const PackedMatmul& matmul, int worker) const {
  if (matmul.columns < kLeastColumns || !is_sparse(matmul)) return false;
  const Terms terms{&values_[worker * worker_size_], &places_[worker * worker_size_]};
  list_terms(matmul, terms);
  multiply_columns<12, 6, 2>(matmul, terms, 0);
  return true;
}

FP8TRAIN_CPU_END
