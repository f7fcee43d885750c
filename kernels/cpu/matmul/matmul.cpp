// The threads first decode and pack a together. Then each packs a group of b's columns,
// which stays in its L2, and runs the rows of a past it:
//
//     for each block of the output, and each slice of the depth:
//       in parallel:                    pack a [block's rows, slice]
//       in parallel, for each group:    pack b [slice, group] into panels
//         for each band of rows:        sums += a × each panel; after the last slice scale, add the bias and store
//
// A task is only a strip of a few bands, so a thread that finishes early takes over the end of another's group.
// With many rows, each thread or team of threads has a share of them, and goes through all groups.
// An element's order of summation follows from the slices alone.
#include <algorithm>
#include <utility>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/matmul/cuts.hpp"
#include "kernels/cpu/matmul/epilogue.hpp"
#include "kernels/cpu/matmul/few_rows.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

constexpr std::int64_t kLeastSharedWork = 1 << 19;  ///< Multiply-adds that take as long as waking the threads.

Operand operand_of(const Tensor& tensor, bool transposed) {
  return {.data = tensor.data(),
          .dtype = tensor.dtype(),
          .stride = columns_of(tensor),
          .transposed = transposed,
          .scaling = tensor.scaling(),
          .scales = tensor.scales().defined() ? tensor.scales().data<float>() : nullptr};
}

/// One slice of the depth, for part of the output.
struct Block {
  Range rows;
  Range columns;
  Range depth;
};

class Multiplier {
 public:
  Multiplier(const Context& context, const op::Matmul& op)
      : context_(context),
        a_(operand_of(op.a, op.a_transposed)),
        b_(operand_of(op.b, op.b_transposed)),
        out_(epilogue_of(op)),
        rounding_(op.is_gradient ? FixedPointRounding::KeepSum : FixedPointRounding::Nearest),
        cuts_(op, context.threads, context.integers),
        all_{{0, rows_of(op.out)}, {0, columns_of(op.out)}, {0, cuts_.depth}},
        left_(context, cuts_.left_size),
        right_(context, cuts_.right_size),
        sums_(context, cuts_.sums_size),
        packed_groups_(context, context.threads) {}

  void run() const {
    for (std::int64_t row = 0; row < all_.rows.end; row += cuts_.block_rows) {
      for (std::int64_t column = 0; column < all_.columns.end; column += cuts_.block_columns) {
        Block block{all_.rows.part(row, cuts_.block_rows), all_.columns.part(column, cuts_.block_columns), {0, 0}};
        do {
          block.depth = all_.depth.part(block.depth.end, cuts_.slice);
          pack_rows(block);
          multiply_block(block);
        } while (block.depth.end < all_.depth.end);
      }
    }
  }

 private:
  /// What a worker's part of `right_` holds, on a cache line of its own.
  struct alignas(64) PackedGroup {
    std::int64_t first_column;
  };

  WordMatrix left() const { return {left_.data(), cuts_.left_stride}; }

  /// In pieces whose stored rows are at least a cache line long.
  void pack_rows(const Block& block) const {
    const std::int64_t height = a_.transposed ? kLineBytes : kLanes;
    parallel_for(context_, block.rows.size(), height * grain_for(height * cuts_.slice), [&](const Chunk& chunk) {
      for (std::int64_t row = chunk.begin; row < chunk.end; row += height) {
        const Range lines = block.rows.part(block.rows.begin + row, height);
        pack_left(cuts_.packing, a_, lines, block.depth, left().from(row, 0), block.rows.part(lines.end, height));
        if constexpr (kHasFixedPoint) {
          if (cuts_.fixed_point) left_to_fixed_point(left().from(row, 0), lines.size(), block.depth.size(), rounding_);
        }
      }
    });
  }

  void multiply_block(const Block& block) const {
    std::fill_n(packed_groups_.data(), context_.threads, PackedGroup{-1});
    const std::int64_t shares = row_shares(block.rows.size(), context_.threads);
    const std::int64_t share_rows = round_up(ceil_div(block.rows.size(), shares), cuts_.band);
    const std::int64_t groups = ceil_div(block.columns.size(), cuts_.group);
    const std::int64_t strips = ceil_div(share_rows, kStripRows);
    const std::int64_t grain = ceil_div(kLeastSharedWork, kStripRows * cuts_.group * cuts_.slice);
    parallel_for(context_, shares * groups * strips, grain, [&](const Chunk& chunk) {
      for (std::int64_t task = chunk.begin; task < chunk.end; ++task) {
        const Range share = block.rows.part(block.rows.begin + task / strips / groups * share_rows, share_rows);
        const Range rows = share.part(share.begin + task % strips * kStripRows, kStripRows);
        const Range columns =
            block.columns.part(block.columns.begin + task / strips % groups * cuts_.group, cuts_.group);
        if (rows.size() > 0) multiply_strip(block, share, rows, columns, chunk.worker);
      }
    });
  }

  Panels packed_group(Range columns, Range depth, int worker) const {
    const Panels panels{right_.data() + worker * cuts_.line_words * cuts_.group, cuts_.line_words, kTileColumns};
    if (std::exchange(packed_groups_[worker].first_column, columns.begin) == columns.begin) return panels;
    pack_right(cuts_.packing, b_, columns, depth, panels);
    if constexpr (kHasFixedPoint) {
      for (std::int64_t i = 0; cuts_.fixed_point && i * kTileColumns < columns.size(); ++i) {
        right_to_fixed_point(panels[i], depth.size());
      }
    }
    return panels;
  }

  /// A group's last strips each ask for a part of the next group, which is often a weight in main memory.
  Prefetcher next_group_for(const Block& block, Range share, Range rows, Range columns, std::int64_t calls) const {
    constexpr std::int64_t kMostParts = 16;
    const std::int64_t parts = std::min(kMostParts, ceil_div(share.size(), kStripRows));
    const std::int64_t part = parts - ceil_div(share.end - rows.begin, kStripRows);
    if (part < 0) return {};
    const Range next = block.columns.part(columns.end, cuts_.group);
    const auto cut = [&](Range all) {
      return Range{all.begin + all.size() * part / parts, all.begin + all.size() * (part + 1) / parts};
    };
    return b_.transposed ? prefetcher_for(b_, next, cut(block.depth), calls)
                         : prefetcher_for(b_, cut(next), block.depth, calls);
  }

  WordMatrix sums_of(const Block& block, Range band, Range panel, int worker) const {
    if (!cuts_.sliced) return {sums_.data() + worker * kTileSize, kTileColumns};
    const std::int64_t first = (panel.begin - block.columns.begin) * cuts_.block_rows;
    return WordMatrix{sums_.data() + first, kTileColumns}.from(band.begin - block.rows.begin, 0);
  }

  void multiply_tile(const PackedMatmul& tile) const {
    if (tile.depth == 0) return void(std::fill_n(tile.sums.data, kTileSize, 0.0F));
    if constexpr (kHasFixedPoint) {
      if (cuts_.fixed_point) return multiply_fixed_point(tile, context_.integers);
    }
    multiply(tile);
  }

  void multiply_strip(const Block& block, Range share, Range rows, Range columns, int worker) const {
    const bool last = block.depth.end == all_.depth.end;
    const Panels right = packed_group(columns, block.depth, worker);
    const std::int64_t panels = ceil_div(columns.size(), kTileColumns);
    Prefetcher next_group = next_group_for(block, share, rows, columns, panels * ceil_div(rows.size(), cuts_.band));
    for (std::int64_t row = rows.begin; row < rows.end; row += cuts_.band) {
      const Range band = rows.part(row, cuts_.band);
      for (std::int64_t index = 0; index < panels; ++index) {
        const Range panel = columns.part(columns.begin + index * kTileColumns, kTileColumns);
        const PackedMatmul tile{.packing = cuts_.packing,
                                .rows = band.size(),
                                .columns = kTileColumns,
                                .depth = block.depth.size(),
                                .left = left().from(row - block.rows.begin, 0),
                                .right = right[index],
                                .sums = sums_of(block, band, panel, worker),
                                .accumulate = block.depth.begin > 0};
        next_group.advance();
        if (tile.accumulate) prefetch_for_writing(tile.sums.data, band.size() * kTileColumns * size_of(DType::F32));
        if (last) out_.prefetch_tile(band, panel);
        multiply_tile(tile);
        if (last) with_plain_dtype(out_.dtype, [&]<DType D>() { store_sums<D>(out_, tile.sums, band, panel); });
      }
    }
  }

  const Context& context_;
  Operand a_;
  Operand b_;
  Epilogue out_;
  FixedPointRounding rounding_;
  Cuts cuts_;
  Block all_;
  Scratch<float> left_;
  Scratch<float> right_;
  Scratch<float> sums_;  ///< If sliced, [panels, block's rows, tile's columns]; otherwise a tile for each worker.
  Scratch<PackedGroup> packed_groups_;
};

}  // namespace

void run(const Context& context, const op::Matmul& op) {
  if (op.out.numel() == 0) return;
  has_few_rows(op) ? multiply_few_rows(context, op) : Multiplier(context, op).run();
}

std::int64_t scratch_bytes(const op::Matmul& op, int threads, IntegerUnits integers) {
  if (op.out.numel() == 0) return 0;
  if (has_few_rows(op)) return few_rows_scratch(op) * size_of(DType::F32);
  const Cuts cuts(op, threads, integers);
  return (cuts.left_size + cuts.right_size + cuts.sums_size) * size_of(DType::F32);
}

FP8TRAIN_CPU_END
