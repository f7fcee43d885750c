#include "kernels/cpu/matmul/microkernel.hpp"
#include "kernels/cpu/prefetcher.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

/// Adds the product of one left word and each lane of `right`.
template <Packing P>
FP8TRAIN_INLINE Floats add_products(const float* left, Floats right, Floats sums) {
#ifdef FP8TRAIN_CPU_AVX512_BF16
  if constexpr (P == Packing::Pair) {
    return _mm512_dpbf16_ps(sums, as<__m512bh>(Words{} + load_bits<std::uint32_t>(left)), as<__m512bh>(right));
  }
#endif
  return multiply_add(broadcast(*left), right, sums);
}

#ifdef FP8TRAIN_CPU_NEON
/// One step, whose word of each row is in lane `Lane` of `left`. FMLA takes it from there, with no broadcast.
template <int Lane, int Rows, int Vectors>
FP8TRAIN_INLINE void add_lane_products(const Floats (&left)[Rows], const float* right, Floats* sums) {
#pragma GCC unroll 4
  for (int v = 0; v < Vectors; ++v) {
    const Floats columns = load(right + v * kLanes);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      sums[row * Vectors + v] = vfmaq_laneq_f32(sums[row * Vectors + v], columns, left[row], Lane);
    }
  }
}

/// Four steps, for which one load from each row of `left` is enough. They round as four single steps do.
template <int Rows, int Vectors>
FP8TRAIN_INLINE void add_four_steps(const WordMatrix& left, const WordMatrix& right, Floats* sums) {
  Floats words[Rows];
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) words[row] = load(left.row(row));
  add_lane_products<0, Rows, Vectors>(words, right.row(0), sums);
  add_lane_products<1, Rows, Vectors>(words, right.row(1), sums);
  add_lane_products<2, Rows, Vectors>(words, right.row(2), sums);
  add_lane_products<3, Rows, Vectors>(words, right.row(3), sums);
}
#endif

/// Rows × Vectors registers hold the sums. Each step loads one row of `right`, and broadcasts a word from each row of
/// `left` against it. The full tile takes 24 + 3 + 1 of AVX-512's 32 registers, or 12 + 2 + 1 of AVX2's 16.
/// NEON takes all but the last steps four at a time, in 24 + 1 + 6 of its 32.
/// The next tile's rows of `left` are asked for a little in each step, where that costs nothing.
template <Packing P, int Rows, int Vectors>
void multiply_tile(const PackedMatmul& matmul, std::int64_t first_row, std::int64_t first_column) {
  const WordMatrix left = matmul.left.from(first_row, 0);
  const WordMatrix right = matmul.right.from(0, first_column);
  const std::int64_t steps = ceil_div(matmul.depth, depth_per_word(P));
  Floats sums[Rows * Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) sums[i] = Floats{};

  const auto next_rows = reinterpret_cast<std::uintptr_t>(left.row(Rows));
  std::int64_t step = 0;
#ifdef FP8TRAIN_CPU_NEON
  for (; step + 4 < steps; step += 4) add_four_steps<Rows, Vectors>(left.from(0, step), right.from(step, 0), sums);
#endif
  do {
    prefetch(next_rows + step * Rows * sizeof(float));
    Floats right_row[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) right_row[v] = load(right.row(step) + v * kLanes);
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i] = add_products<P>(left.row(i / Vectors) + step, right_row[i % Vectors], sums[i]);
    }
  } while (++step < steps);

  const WordMatrix out = matmul.sums.from(first_row, first_column);
  const bool accumulate = matmul.accumulate;
  float* out_row = out.data;
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row, out_row += out.stride) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const Floats sum = sums[row * Vectors + v];
      store(out_row + v * kLanes, accumulate ? sum + load(out_row + v * kLanes) : sum);
    }
  }
}

/// Covers the rows from `row` on with the tallest tiles that fit.
template <Packing P, int Vectors, int Rows = kTileRows>
void multiply_rows(const PackedMatmul& matmul, std::int64_t row = 0) {
  for (; row + Rows <= matmul.rows; row += Rows) {
    for (std::int64_t column = 0; column < matmul.columns; column += Vectors * kLanes) {
      multiply_tile<P, Rows, Vectors>(matmul, row, column);
    }
  }
  if constexpr (Rows > 1) {
    if (row < matmul.rows) multiply_rows<P, Vectors, (Rows > 4 ? 4 : Rows / 2)>(matmul, row);
  }
}

template <Packing P>
void multiply_packed(const PackedMatmul& matmul) {
  if (matmul.columns == kTileColumns) return multiply_rows<P, kTileColumns / kLanes>(matmul);
  multiply_rows<P, 2>(matmul);
}

}  // namespace

void multiply(const PackedMatmul& matmul) {
  if constexpr (kHasPairs) {
    if (matmul.packing == Packing::Pair) return multiply_packed<Packing::Pair>(matmul);
  }
  multiply_packed<Packing::Single>(matmul);
}

FP8TRAIN_CPU_END
