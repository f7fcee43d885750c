// How a Matmul is cut up to suit the caches, and the scratch memory that follows from it. matmul.cpp has the loops.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/matmul/fixed_point.hpp"
#include "kernels/cpu/matmul/pack.hpp"
#include "kernels/operations.hpp"

FP8TRAIN_CPU_BEGIN

// The narrowest group of the deepest slice takes about half of L2: 576 KiB on CPUs with AVX-512, which have 1 MiB or
// more, and 256 KiB on those with AVX2. NEON has the tile of AVX2, and takes its sizes too.
#if defined(FP8TRAIN_CPU_AVX512)
inline constexpr std::int64_t kMostSliceWords = 1536;
inline constexpr std::int64_t kGroupStep = 96;
inline constexpr std::int64_t kStripRows = 48;
#elif defined(FP8TRAIN_CPU_AVX2) || defined(FP8TRAIN_CPU_NEON)
inline constexpr std::int64_t kMostSliceWords = 1024;
inline constexpr std::int64_t kGroupStep = 64;
inline constexpr std::int64_t kStripRows = 48;
#else
inline constexpr std::int64_t kMostSliceWords = 256;
inline constexpr std::int64_t kGroupStep = 96;
inline constexpr std::int64_t kStripRows = 48;
#endif
inline constexpr std::int64_t kTileSize = kTileRows * kTileColumns;
inline constexpr std::int64_t kGroupWords = 72 << 10;
inline constexpr std::int64_t kMostGroupColumns = 384;
inline constexpr std::int64_t kPackedWords = 1600 << 10;     ///< Of a, which should stay in L3.
inline constexpr std::int64_t kMostSlicedSums = 1600 << 10;  ///< Likewise.

static_assert(kStripRows % kTileRows == 0 && kStripRows % kFixedPointTileRows == 0 && kStripRows % kLanes == 0 &&
              kGroupStep % kTileColumns == 0);

/// The size of the fewest equal parts of `total` that are about `most` or less. It is a multiple of `step`.
inline std::int64_t part_size(std::int64_t total, std::int64_t most, std::int64_t step) {
  return std::max(round_up(ceil_div(total, std::max<std::int64_t>(ceil_div(total, most), 1)), step), step);
}

/// Into how many shares a block's rows are cut. A thread that keeps to its own rows reads what it packed itself, and
/// leaves the result where its part of the next operation finds it. That spares the link between cores that share no
/// cache, but each share packs all of b again.
inline std::int64_t row_shares(std::int64_t rows, int threads) {
  constexpr std::int64_t kLeastRows = 480;
  std::int64_t shares = std::clamp<std::int64_t>(rows / kLeastRows, 1, threads);
  while (threads % shares != 0) --shares;
  return shares;
}

struct Cuts {
  /// The output must not be empty.
  Cuts(const op::Matmul& op, int threads, IntegerUnits integers)
      : fixed_point(integers != IntegerUnits::None && op.allows_fixed_point()),
        packing(fixed_point ? Packing::Pair : packing_for(op.a.dtype())),
        band(fixed_point ? kFixedPointTileRows : kTileRows),
        depth(op.a_transposed ? rows_of(op.a) : columns_of(op.a)),
        slice(part_size(depth, kMostSliceWords * depth_per_word(packing), kDepthStep)),
        words(words_for(packing, slice)),
        line_words(words + (fixed_point ? kFixedPointTrailer : 0)),
        sliced(depth > slice),
        group(part_size(columns_of(op.out),
                        std::clamp(kGroupWords / words / kGroupStep * kGroupStep, kGroupStep, kMostGroupColumns),
                        kGroupStep)),
        block_rows(part_size(rows_of(op.out), kPackedWords / words, kStripRows)),
        block_columns(part_size(columns_of(op.out), sliced ? kMostSlicedSums / block_rows : columns_of(op.out), group)),
        left_stride(round_up(line_words, 16) | 16),
        left_size(block_rows * left_stride),
        right_size(threads * line_words * group),
        sums_size(sliced ? block_rows * block_columns : threads * kTileSize) {}

  bool fixed_point;
  Packing packing;
  std::int64_t band;  ///< The rows of a tile.
  std::int64_t depth;
  std::int64_t slice;
  std::int64_t words;       ///< Of a slice.
  std::int64_t line_words;  ///< With what follows them in a packed line.
  bool sliced;              ///< Whether there are several slices, between which a block's sums are kept.
  std::int64_t group;
  std::int64_t block_rows;
  std::int64_t block_columns;
  std::int64_t left_stride;  ///< An odd number of cache lines, which spreads a tile's rows over the sets of L1.
  // The scratch memory, in words.
  std::int64_t left_size;
  std::int64_t right_size;
  std::int64_t sums_size;
};

FP8TRAIN_CPU_END
