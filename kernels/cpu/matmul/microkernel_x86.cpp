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

/// Rows × Vectors registers hold the sums. Each step loads one row of `right`, and broadcasts a word from each row of
/// `left` against it. The full tile takes 24 + 3 + 1 of AVX-512's 32 registers, or 12 + 2 + 1 of AVX2's 16.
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
  do {
    prefetch(next_rows + step * Rows * sizeof(float));
    Floats right_row[Vectors];
#pragma GCC unroll 3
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
#pragma GCC unroll 3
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
