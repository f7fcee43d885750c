// Convert, Amax and Quantize.
#include <algorithm>
#include <atomic>
#include <cmath>

#include "kernels/common/formats.hpp"
#include "kernels/common/scales.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/matmul/pack.hpp"
#include "kernels/scale_grid.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

void add_stats(CastStats& total, const CastStats& part) {
  raise_amax(total.amax, part.amax);
  std::atomic_ref(total.elements).fetch_add(part.elements, std::memory_order_relaxed);
  std::atomic_ref(total.saturated).fetch_add(part.saturated, std::memory_order_relaxed);
  std::atomic_ref(total.underflowed).fetch_add(part.underflowed, std::memory_order_relaxed);
}

/// Writes one output of a Quantize.
class Quantizer {
 public:
  Quantizer(const Tensor& out, const Tensor& amax, bool counts)
      : out_(out),
        columns_(extent_of(out).columns),
        scales_(out.scales().data<float>()),
        grid_(out),
        per_tensor_(out.scaling() == Scaling::PerTensor),
        block_(per_tensor_ ? kStripSize : block_of(out.scaling()).columns),
        counts_(counts),
        format_max_(out.dtype() == DType::E4M3 ? format::E4M3::kMax : format::E5M2::kMax),
        rounds_to_zero_((out.dtype() == DType::E4M3 ? format::E4M3::kMinSubnormal : format::E5M2::kMinSubnormal) / 2) {
    if (!per_tensor_) return;
    tensor_amax_ = *amax.data<float>();
    tensor_scale_ = tensor_scale(tensor_amax_, format_max_);
    *scales_ = tensor_scale_.scale;
  }

  /// Casts up to a strip, from the start of a block at (row, column). With one scale for the tensor, any start will do.
  void write(std::int64_t row, std::int64_t column, std::int64_t count, const float* values, CastStats& stats) const {
    for (std::int64_t i = 0; i < count; i += block_)
      write_block(row, column + i, std::min(block_, count - i), values + i, stats);
  }

 private:
  void write_block(std::int64_t row, std::int64_t column, std::int64_t count, const float* values,
                   CastStats& stats) const {
    Scale scale = tensor_scale_;
    if (!per_tensor_) {
      scale = block_scale(amax_of(values, count), format_max_);
      scales_[grid_.index(row, column)] = scale.scale;
    }
    out_.write(row * columns_ + column, count, values, scale.inverse);
    if (counts_) observe(values, count, scale.inverse, stats);
  }

  void observe(const float* values, std::int64_t count, float inverse, CastStats& stats) const {
    Magnitude largest = 0;
    std::int32_t underflowed = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const Magnitude size = magnitude(values[i]);
      largest = larger(largest, size);
      underflowed += (size > 0) & (from_magnitude(size) * inverse <= rounds_to_zero_);
    }
    std::int32_t saturated = 0;
    if (per_tensor_ && largest > magnitude(tensor_amax_)) {
      for (std::int64_t i = 0; i < count; ++i) saturated += std::fabs(values[i]) > tensor_amax_;
    }
    stats.amax = fold_amax(stats.amax, from_magnitude(largest));
    stats.elements += count;
    stats.saturated += saturated;
    stats.underflowed += underflowed;
  }

  Elements out_;
  std::int64_t columns_;
  float* scales_;
  ScaleGrid grid_;
  bool per_tensor_;
  std::int64_t block_;
  bool counts_;
  float format_max_;
  float rounds_to_zero_;
  float tensor_amax_ = 0;
  Scale tensor_scale_;
};

void quantize_rows(const Context& context, const op::Quantize& op, CastStats* total) {
  const Elements in(op.in);
  const Quantizer quantizer(op.out, op.amax, total != nullptr);
  const bool per_tensor = op.out.scaling() == Scaling::PerTensor;
  const Extent extent = per_tensor ? Extent{.rows = 1, .columns = op.in.numel()} : extent_of(op.in);
  const std::int64_t width = per_tensor ? kStripSize : kFp8BlockSize;
  const std::int64_t per_row = ceil_div(extent.columns, width);

  parallel_for(context, extent.rows * per_row, grain_for(width), [&](const Chunk& chunk) {
    CastStats stats{};
    Strip<> buffer;
    for (std::int64_t index = chunk.begin; index < chunk.end; ++index) {
      const Piece piece = piece_at(index, extent, width);
      quantizer.write(piece.row, piece.column, piece.count, in.view(piece.first, piece.count, buffer.data), stats);
    }
    if (total != nullptr) add_stats(*total, stats);
  });
}

/// A panel is a block of rows, and few enough columns that its transpose stays in the L1 cache.
constexpr std::int64_t kPanelColumns = 32;

void quantize_columns(const Context& context, const op::Quantize& op, CastStats* total) {
  const Elements in(op.in);
  const Quantizer quantizer(op.transposed, op.amax, total != nullptr);
  const Extent extent = extent_of(op.in);
  const std::int64_t padded_rows = extent_of(op.transposed).columns;
  const Extent bands{.rows = ceil_div(padded_rows, kFp8BlockSize), .columns = extent.columns};
  const std::int64_t panels = bands.rows * ceil_div(extent.columns, kPanelColumns);

  parallel_for(context, panels, grain_for(kFp8BlockSize * kPanelColumns), [&](const Chunk& chunk) {
    CastStats stats{};
    alignas(64) float panel[kFp8BlockSize][kPanelColumns];
    alignas(64) float blocks[kPanelColumns][kFp8BlockSize];
    for (std::int64_t index = chunk.begin; index < chunk.end; ++index) {
      const Piece piece = piece_at(index, bands, kPanelColumns);
      const std::int64_t top = piece.row * kFp8BlockSize;
      const std::int64_t padded_height = std::min(kFp8BlockSize, padded_rows - top);
      const std::int64_t height = std::clamp(extent.rows - top, std::int64_t{0}, padded_height);
      stats.elements -= (padded_height - height) * piece.count;
      for (std::int64_t row = 0; row < height; ++row) {
        in.read((top + row) * extent.columns + piece.column, piece.count, panel[row]);
      }
      pack_left(Packing::Single, {.data = panel, .dtype = DType::F32, .stride = kPanelColumns, .transposed = true},
                {0, piece.count}, {0, height}, {blocks[0], kFp8BlockSize});
      for (std::int64_t column = 0; column < piece.count; ++column) {
        std::fill(blocks[column] + height, blocks[column] + padded_height, 0.0F);
        quantizer.write(piece.column + column, top, padded_height, blocks[column], stats);
      }
    }
    if (total != nullptr) add_stats(*total, stats);
  });
}

}  // namespace

void run(const Context& context, const op::Convert& op) {
  const Elements in(op.in);
  const Elements out(op.out);
  const auto convert = [&](std::int64_t first, std::int64_t count, float scale) {
    Strip<> values;
    in.read(first, count, values.data, scale);
    out.write(first, count, values.data);
  };

  const Scaling scaling = op.in.scaling();
  const float* scales = data_if_defined<float>(op.in.scales());
  if (!has_blocks(scaling)) {
    const float scale = scaling == Scaling::None ? 1.0F : *scales;
    for_each_strip(context, op.in.numel(),
                   [&](std::int64_t first, std::int64_t count) { convert(first, count, scale); });
    return;
  }
  const ScaleGrid grid(op.in);
  for_each_piece(context, extent_of(op.in), block_of(scaling).columns, [&](const Piece& piece) {
    convert(piece.first, piece.count, scales[grid.index(piece.row, piece.column)]);
  });
}

void run(const Context& context, const op::Amax& op) {
  const Elements in(op.in);
  float& amax = *op.amax.data<float>();
  amax = 0;
  parallel_for(context, op.in.numel(), grain_for(1),
               [&](const Chunk& chunk) { raise_amax(amax, in.amax(chunk.begin, chunk.end - chunk.begin)); });
}

void run(const Context& context, const op::Quantize& op) {
  CastStats* stats = op.stats.defined() ? op.stats.data() : nullptr;
  if (op.out.defined()) quantize_rows(context, op, stats);
  if (op.transposed.defined()) quantize_columns(context, op, op.out.defined() ? nullptr : stats);
}

FP8TRAIN_CPU_END
