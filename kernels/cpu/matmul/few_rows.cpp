#include "kernels/cpu/matmul/few_rows.hpp"

#include <algorithm>

#include "kernels/cpu/elements.hpp"
#include "kernels/cpu/matmul/epilogue.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

/// Independent sums for each row, which hide the latency of an FMA.
constexpr int kChains = 2;

/// sums[row, 0] = a[row] · b. The rows of `a` are padded with zeros to whole vectors. The CPU fetches `b` ahead by
/// itself, and a quarter faster than if it is asked to.
template <DType D, int Rows>
FP8TRAIN_INLINE void dot_rows(const WordMatrix a, const Stored<D>* b, std::int64_t depth, const WordMatrix sums) {
  Floats chains[Rows][kChains] = {};
  std::int64_t i = 0;
  for (; i + kChains * kLanes <= depth; i += kChains * kLanes) {
#pragma GCC unroll 4
    for (int chain = 0; chain < kChains; ++chain) {
      const Floats weights = load<D>(b + i + chain * kLanes);
#pragma GCC unroll 4
      for (int row = 0; row < Rows; ++row) {
        chains[row][chain] = multiply_add(load(a.row(row) + i + chain * kLanes), weights, chains[row][chain]);
      }
    }
  }
#pragma GCC unroll 4
  for (int row = 0; row < Rows; ++row) {
    Floats sum = chains[row][0] + chains[row][1];
    for (std::int64_t j = i; j < depth; j += kLanes)
      sum = multiply_add(load(a.row(row) + j), load<D>(b + j, depth - j), sum);
    *sums.row(row) = sum_lanes(sum);
  }
}

template <DType D, int Rows = kFewRows>
void multiply_columns(const WordMatrix a, std::int64_t rows, const Stored<D>* b, std::int64_t depth, Range columns,
                      const WordMatrix sums) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_columns<D, Rows - 1>(a, rows, b, depth, columns, sums);
  }
  for (std::int64_t column = columns.begin; column < columns.end; ++column) {
    dot_rows<D, Rows>(a, b + column * depth, depth, sums.from(0, column - columns.begin));
  }
}

}  // namespace

void multiply_few_rows(const Context& context, const op::Matmul& op) {
  const std::int64_t rows = rows_of(op.a);
  const std::int64_t depth = columns_of(op.a);
  const Scratch<float> decoded(context, few_rows_scratch(op));
  const WordMatrix a{decoded.data(), round_up(depth, kLanes)};
  for (std::int64_t row = 0; row < rows; ++row) {
    Elements(op.a).read(row * depth, depth, a.row(row));
    std::fill(a.row(row) + depth, a.row(row + 1), 0.0F);
  }

  constexpr std::int64_t kColumns = 32;  // Whole cache lines of the output.
  const Epilogue out = epilogue_of(op);
  const Elements b(op.b);
  parallel_for(context, columns_of(op.out), kColumns * grain_for(kColumns * depth), [&](const Chunk& chunk) {
    float memory[kFewRows * kColumns] = {};
    const WordMatrix sums{memory, kColumns};
    for (std::int64_t first = chunk.begin; first < chunk.end; first += kColumns) {
      const Range columns{first, std::min(first + kColumns, chunk.end)};
      using enum DType;
      with_dtype<F32, BF16, F16, E4M3, E5M2>(
          b.dtype(), [&]<DType D>() { multiply_columns<D>(a, rows, b.codes<Stored<D>>(), depth, columns, sums); });
      with_plain_dtype(out.dtype, [&]<DType D>() { store_sums<D>(out, sums, {0, rows}, columns); });
    }
  });
}

FP8TRAIN_CPU_END
