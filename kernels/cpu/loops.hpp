// Ways to walk over a matrix, and sums whose order depends on the shape alone.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/context.hpp"
#include "kernels/cpu/elements.hpp"

FP8TRAIN_CPU_BEGIN

struct Extent {
  std::int64_t rows;
  std::int64_t columns;
};

/// [rows, last dimension]
inline Extent extent_of(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  Extent extent{.rows = 1, .columns = shape.empty() ? 1 : shape.back()};
  for (std::size_t i = 0; i + 1 < shape.size(); ++i) extent.rows *= shape[i];
  return extent;
}

/// Consecutive elements of one row.
struct Piece {
  std::int64_t row;
  std::int64_t column;
  std::int64_t first;  ///< Among all elements.
  std::int64_t count;
};

/// Each row is cut into pieces of up to `width` elements, which are numbered row by row.
FP8TRAIN_INLINE Piece piece_at(std::int64_t index, Extent extent, std::int64_t width) {
  const std::int64_t per_row = ceil_div(extent.columns, width);
  const std::int64_t row = index / per_row;
  const std::int64_t column = index % per_row * width;
  return {row, column, row * extent.columns + column, std::min(width, extent.columns - column)};
}

/// Calls body(piece) for each piece, in parallel.
template <class Body>
void for_each_piece(const Context& context, Extent extent, std::int64_t width, const Body& body) {
  const std::int64_t pieces = extent.rows * ceil_div(extent.columns, width);
  parallel_for(context, pieces, grain_for(std::min(width, extent.columns)), [&](const Chunk& chunk) {
    for (std::int64_t index = chunk.begin; index < chunk.end; ++index) body(piece_at(index, extent, width));
  });
}

/// Calls body(first, count) for each strip of `size` elements, in parallel.
template <class Body>
void for_each_strip(const Context& context, std::int64_t size, const Body& body) {
  parallel_for(context, size, grain_for(kStripSize) * kStripSize, [&](const Chunk& chunk) {
    for (std::int64_t first = chunk.begin; first < chunk.end; first += kStripSize) {
      body(first, std::min(kStripSize, chunk.end - first));
    }
  });
}

/// Cuts elements [first, first + count) of a matrix where they pass from one tile to another, and calls
/// body(offset from `first`, count, tile) for each run.
template <class Body>
void for_each_tile_run(std::int64_t first, std::int64_t count, std::int64_t columns, const Body& body) {
  for (std::int64_t offset = 0; offset < count;) {
    const std::int64_t row = (first + offset) / columns;
    const std::int64_t column = (first + offset) % columns;
    const std::int64_t run = std::min({count - offset, columns - column, kFp8BlockSize - column % kFp8BlockSize});
    body(offset, run, row / kFp8BlockSize * ceil_div(columns, kFp8BlockSize) + column / kFp8BlockSize);
    offset += run;
  }
}

/// term(0) + ... + term(count - 1). The order is the same on every instruction set, and lets each fill its vectors.
template <class Term>
FP8TRAIN_INLINE auto sum_over(std::int64_t count, const Term& term) {
  constexpr std::int64_t kChains = 32;
  decltype(term(0)) sums[kChains] = {};
  std::int64_t first = 0;
  for (; first + kChains <= count; first += kChains) {
    for (std::int64_t chain = 0; chain < kChains; ++chain) sums[chain] += term(first + chain);
  }
  for (std::int64_t chain = 0; chain < count - first; ++chain) sums[chain] += term(first + chain);
#pragma GCC unroll 5
  for (std::int64_t width = kChains / 2; width > 0; width /= 2) {
    for (std::int64_t chain = 0; chain < width; ++chain) sums[chain] += sums[chain + width];
  }
  return sums[0];
}

FP8TRAIN_INLINE void add_to(float* __restrict sums, const float* __restrict values, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) sums[i] += values[i];
}

/// Sums down the columns of a matrix, in a parallel_for() over its rows with grain(): each chunk sums its own rows.
class ColumnTotals {
 public:
  ColumnTotals(const Context& context, Extent extent) : ColumnTotals(context, extent, extent.columns) {}
  /// For rows that are first folded into `columns` sums.
  ColumnTotals(const Context& context, Extent extent, std::int64_t columns)
      : columns_(columns),
        grain_(std::max(grain_for(extent.columns), ceil_div(extent.rows, kMaxChunks))),
        chunks_(ceil_div(extent.rows, grain_)),
        partial_(context, chunks_ * columns_) {}

  std::int64_t grain() const { return grain_; }

  /// The chunk's sums, set to zero.
  float* start(const Chunk& chunk) const {
    float* sums = partial_.data() + chunk.index * columns_;
    std::fill_n(sums, columns_, 0.0F);
    return sums;
  }

  /// Adds the totals to an optional F32 vector.
  void add_into(const Tensor& sums) const {
    if (!sums.defined() || chunks_ == 0) return;
    for (std::int64_t chunk = 1; chunk < chunks_; ++chunk) {
      add_to(partial_.data(), partial_.data() + chunk * columns_, columns_);
    }
    add_to(sums.data<float>(), partial_.data(), columns_);
  }

 private:
  static constexpr std::int64_t kMaxChunks = 64;  ///< Bounds the memory, and the work left to one thread.

  std::int64_t columns_;
  std::int64_t grain_;
  std::int64_t chunks_;
  Scratch<float> partial_;
};

/// Threads that write whole multiples of this many FP32 elements share no cache line.
inline constexpr std::int64_t kThreadSpacing = 128;

/// One FP32 row for each worker, on cache lines of its own.
class WorkerRows {
 public:
  WorkerRows(const Context& context, std::int64_t columns)
      : stride_(round_up(columns, kThreadSpacing)), memory_(context, context.threads * stride_) {}

  float* of(const Chunk& chunk) const { return memory_.data() + chunk.worker * stride_; }

 private:
  std::int64_t stride_;
  Scratch<float> memory_;
};

FP8TRAIN_CPU_END
