#include "zero/streamed_table.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/backend.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {

StreamedTable::StreamedTable(const Placement& placement, const Shard& shard, int index)
    : placement_(placement),
      shard_(&shard),
      index_(index),
      shape_(shard.layout()[index].shape),
      pieces_(
          pieces_of(shard.held(index), placement.piece_blocks, std::lcm(shape_[1], kShardGranule) / kShardGranule)) {}

std::int64_t StreamedTable::first_row(const BlockRange& piece) const { return piece.begin * kShardGranule / shape_[1]; }

Shape StreamedTable::shape_of(const BlockRange& piece) const {
  return {std::min(piece.end * kShardGranule / shape_[1], shape_[0]) - first_row(piece), shape_[1]};
}

PiecewiseLoad StreamedTable::start_load() const {
  return {placement_, shard_ != nullptr ? shard_->master(index_, shard_->held(index_)) : frozen_, pieces_};
}

Tensor StreamedTable::next_rows(PiecewiseLoad& load, const BlockRange& piece) const {
  const Tensor stored = load.next().state;
  const Shape shape = shape_of(piece);
  if (shard_ == nullptr) return stored.slice(0, numel_of(shape)).reshape(shape);
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  Tensor rows = Tensor::empty(placement_.device, shape, placement_.policy.compute_dtype);
  op::CastWeight cast = shard_->cast_of(index_, rows);
  cast.master = stored;
  cast.first_element = cast.first_of_out = piece.begin * kShardGranule;
  backend_of(rows).run(cast);
  return rows;
}

void StreamedTable::freeze() {
  HostLink& link = *placement_.link;
  const Tensor frozen =
      Tensor::empty(link.host(), {pieces_.back().end * kShardGranule}, placement_.policy.compute_dtype);
  PiecewiseLoad load = start_load();
  for (const BlockRange& piece : pieces_) {
    const Tensor rows = next_rows(load, piece);
    link.store(rows, blocks_of(frozen, piece).slice(0, rows.numel()));
    link.finish_stores();
  }
  frozen_ = frozen;
  shard_ = nullptr;
}

Tensor StreamedTable::read(std::int64_t first, std::int64_t end) const {
  return placement_.link->load(frozen_.slice(first, end)).get();
}

Tensor StreamedTable::look_up(const Tensor& indices) const {
  Shape shape = indices.shape();
  shape.push_back(shape_[1]);
  Tensor out = Tensor::empty(placement_.device, shape, placement_.policy.compute_dtype);
  PiecewiseLoad load = start_load();
  for (const BlockRange& piece : pieces_) {
    backend_of(out).run(
        op::GatherRows{.table = next_rows(load, piece), .indices = indices, .out = out, .first_row = first_row(piece)});
  }
  return out;
}

bool StreamedTable::store_gradient(GradientSum& sum) {
  const std::vector<Lookup> lookups = std::exchange(lookups_, {});
  if (lookups.empty()) return false;
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  const auto scatter = [&](const Tensor& table, std::int64_t first) {
    for (const auto& [rows_grad, indices] : lookups)
      backend_of(table).run(
          op::ScatterAddRows{.rows = rows_grad, .indices = indices, .table = table, .first_row = first});
  };
  if (sum.takes_direct_sums()) {
    scatter(sum.direct_sum(index_).sum, 0);  // An offloaded sum starts from zeros.
    return true;
  }
  for (const BlockRange& piece : pieces_) {
    const Tensor scratch = Tensor::zeros(placement_.device, shape_of(piece), DType::F32);
    scatter(scratch, first_row(piece));
    sum.add(index_, scratch, piece.begin);
  }
  return true;
}

}  // namespace fp8train
