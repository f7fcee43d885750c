// Packing works on squares of kLanes × kLanes words. Each is loaded along the stored rows, and transposed in registers
// if the destination runs the other way. So one stored copy of a tensor serves all three matmuls of a linear layer.
#include "kernels/cpu/matmul/pack.hpp"

#include "kernels/cpu/matmul/transpose.hpp"
#include "kernels/cpu/simd.hpp"
#include "kernels/scale_grid.hpp"

#ifdef FP8TRAIN_CPU_AVX
#include "kernels/cpu/matmul/pairs.hpp"
#endif

FP8TRAIN_CPU_BEGIN
namespace {

/// Where the numbers of a word lie in the stored matrix.
enum class Word { Single, PairInRow, PairInColumn };

constexpr std::int64_t square_rows(Word word) { return word == Word::PairInColumn ? 2 * kLanes : kLanes; }
constexpr std::int64_t square_columns(Word word) { return word == Word::PairInRow ? 2 * kLanes : kLanes; }

/// A block in the stored matrix's own directions, and where its words go.
struct Job {
  Operand operand;
  Range rows;
  Range columns;
  bool transpose;
  WordMatrix to;
  std::int64_t panel_width;  ///< After this many columns `to` goes on in the next panel,
  std::int64_t panel_size;   ///< this many words further.
  Prefetcher ahead;          ///< Advanced once for each square.
};

/// Stored rows from `rows` on count as zeros.
template <DType D, Word W>
FP8TRAIN_INLINE void load_square(const Stored<D>* from, std::int64_t stride, std::int64_t rows, Square& square) {
  static constexpr Stored<D> kZeros[kDepthStep] = {};
  const auto row = [&](std::int64_t i) __attribute__((always_inline)) { return i < rows ? from + i * stride : kZeros; };
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < kLanes; ++i) {
    if constexpr (W == Word::Single) square[i] = load<D>(row(i));
#ifdef FP8TRAIN_CPU_AVX
    if constexpr (W == Word::PairInRow) square[i] = load_pairs<D>(row(i));
    if constexpr (W == Word::PairInColumn) square[i] = load_pairs<D>(row(2 * i), row(2 * i + 1));
#endif
  }
}

static_assert(kMxBlockSize % kDepthStep == 0);

/// A square lies within one tile, and each of its rows within one block.
template <Word W>
FP8TRAIN_INLINE void scale_square(const Job& job, const ScaleGrid& grid, std::int64_t row, std::int64_t column,
                                  Square& square) {
  const float* scales = job.operand.scales + grid.index(row, column);
  const std::int64_t last = job.operand.scaling == Scaling::Tile ? 0 : job.rows.end - 1 - row;
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < kLanes; ++i) {
    const float scale = scales[std::min(i, last) * grid.across()];
    if constexpr (W == Word::Single) square[i] *= scale;
#ifdef FP8TRAIN_CPU_AVX
    if constexpr (W != Word::Single) square[i] = scale_pairs(square[i], scale);
#endif
  }
}

/// A square at the edge of a block, of which only these rows and columns exist.
template <DType D, Word W>
[[gnu::noinline]] void load_edge(const Stored<D>* from, std::int64_t stride, std::int64_t rows, std::int64_t columns,
                                 Square& square) {
  Stored<D> padded[kDepthStep * kDepthStep];
  if (columns < square_columns(W)) {
    for (std::int64_t row = 0; row < rows; ++row) {
      std::fill_n(padded + row * kDepthStep, kDepthStep, Stored<D>{});
      std::copy_n(from + row * stride, columns, padded + row * kDepthStep);
    }
    from = padded;
    stride = kDepthStep;
  }
  load_square<D, W>(from, stride, rows, square);
}

/// Walks along the columns of a destination, a square at a time.
struct ColumnCursor {
  std::int64_t offset = 0;
  std::int64_t in_panel = 0;

  FP8TRAIN_INLINE void advance(const Job& job) {
    offset += kLanes;
    in_panel += kLanes;
    if (in_panel < job.panel_width) return;
    offset += job.panel_size - job.panel_width;
    in_panel = 0;
  }
};

template <DType D, Word W, bool Transpose>
void pack_squares(const Job job) {  // NOLINT(performance-unnecessary-value-param): no store can alias a copy.
  constexpr std::int64_t kRows = square_rows(W);
  constexpr std::int64_t kColumns = square_columns(W);
  const auto* const data = static_cast<const Stored<D>*>(job.operand.data);
  const std::int64_t stride = job.operand.stride;
  const bool scaled = size_of(D) == 1 && has_blocks(job.operand.scaling);
  const ScaleGrid grid(job.operand.scaling, stride);
  Prefetcher ahead = job.ahead;
  ColumnCursor cursor;
  float* to_row = job.to.data;

  for (std::int64_t row = job.rows.begin; row < job.rows.end; row += kRows) {
    if constexpr (Transpose) to_row = job.to.data;
    if constexpr (!Transpose) cursor = {};
    for (std::int64_t column = job.columns.begin; column < job.columns.end; column += kColumns) {
      ahead.advance();
      const Stored<D>* from = data + row * stride + column;
      Square square;
      if (row + kRows <= job.rows.end && column + kColumns <= job.columns.end) [[likely]] {
        load_square<D, W>(from, stride, kRows, square);
      } else {
        Square edge;  // Its address is taken, which would keep `square` out of registers.
        load_edge<D, W>(from, stride, job.rows.part(row, kRows).size(), job.columns.part(column, kColumns).size(),
                        edge);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) square[i] = edge[i];
      }
      if (scaled) scale_square<W>(job, grid, row, column, square);
      if constexpr (Transpose) transpose(square);
      float* to = to_row + cursor.offset;
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i, to += job.to.stride) store(to, square[i]);

      if constexpr (Transpose) to_row += kLanes * job.to.stride;
      if constexpr (!Transpose) cursor.advance(job);
    }
    if constexpr (Transpose) cursor.advance(job);
    if constexpr (!Transpose) to_row += kLanes * job.to.stride;
  }
}

template <Word W, DType... Dtypes>
void pack_words(const Job& job) {
  with_dtype<Dtypes...>(job.operand.dtype, [&]<DType D>() {
    job.transpose ? pack_squares<D, W, true>(job) : pack_squares<D, W, false>(job);
  });
}

template <DType... Dtypes>
void pack_pairs(const Job& job) {
  job.operand.transposed ? pack_words<Word::PairInColumn, Dtypes...>(job) : pack_words<Word::PairInRow, Dtypes...>(job);
}

void pack([[maybe_unused]] Packing packing, const Job& job) {
  using enum DType;
#if defined(FP8TRAIN_CPU_AVX512_BF16)
  if (packing == Packing::Pair) return pack_pairs<F32, BF16, E4M3, E5M2>(job);
  pack_words<Word::Single, F32, F16>(job);
#elif defined(FP8TRAIN_CPU_AVX)
  if (packing == Packing::Pair) return pack_pairs<BF16, E4M3, E5M2>(job);
  pack_words<Word::Single, F32, BF16, F16, E4M3, E5M2>(job);
#else
  pack_words<Word::Single, F32, BF16, F16, E4M3, E5M2>(job);
#endif
}

}  // namespace

void pack_left(Packing packing, const Operand& operand, Range lines, Range depth, const WordMatrix& to,
               Range next_lines) {
  const std::int64_t squares = ceil_div(lines.size(), kLanes) * words_for(packing, depth.size()) / kLanes;
  pack(packing, {.operand = operand,
                 .rows = operand.transposed ? depth : lines,
                 .columns = operand.transposed ? lines : depth,
                 .transpose = operand.transposed,
                 .to = to,
                 .panel_width = to.stride,
                 .panel_size = to.stride,
                 .ahead = prefetcher_for(operand, next_lines, depth, squares)});
}

void pack_right(Packing packing, const Operand& operand, Range lines, Range depth, const Panels& to) {
  const std::int64_t panel_size = to.words * to.width;
  if (round_up(lines.size(), kLanes) % to.width != 0) std::fill_n(to[lines.size() / to.width].data, panel_size, 0.0F);
  // A right operand is often a weight that comes from main memory. Stay at least a row of squares ahead.
  const Range later_lines{lines.begin + (operand.transposed ? 0 : kLanes), lines.end};
  const Range later_depth{depth.begin + (operand.transposed ? kLanes : 0), depth.end};
  const std::int64_t squares = ceil_div(later_lines.size(), kLanes) * words_for(packing, later_depth.size()) / kLanes;
  pack(packing, {.operand = operand,
                 .rows = operand.transposed ? depth : lines,
                 .columns = operand.transposed ? lines : depth,
                 .transpose = !operand.transposed,
                 .to = to[0],
                 .panel_width = to.width,
                 .panel_size = panel_size,
                 .ahead = prefetcher_for(operand, later_lines, later_depth, squares)});
}

Prefetcher prefetcher_for(const Operand& operand, Range lines, Range depth, std::int64_t calls) {
  if (lines.size() <= 0 || depth.size() <= 0) return {};
  const Range rows = operand.transposed ? depth : lines;
  const Range columns = operand.transposed ? lines : depth;
  const std::int64_t bytes = size_of(operand.dtype);
  return {static_cast<const std::byte*>(operand.data) + (rows.begin * operand.stride + columns.begin) * bytes,
          rows.size(), columns.size() * bytes, operand.stride * bytes, calls};
}

FP8TRAIN_CPU_END
