#include "zero/shard.hpp"

#include "backend/backend.hpp"
#include "core/tensor_impl.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {

std::int64_t amax_count(const FlatParameter& parameter) {
  if (parameter.amax != WeightAmax::PerTile) return parameter.amax == WeightAmax::PerTensor ? 1 : 0;
  return ceil_div(parameter.shape[0], kFp8BlockSize) * ceil_div(parameter.shape[1], kFp8BlockSize);
}

FlatLayout::FlatLayout(std::vector<FlatParameter> parameters) : parameters_(std::move(parameters)) {
  for (const FlatParameter& parameter : parameters_) {
    first_blocks_.push_back(first_blocks_.back() + ceil_div(numel_of(parameter.shape), kShardGranule));
    first_amaxes_.push_back(first_amaxes_.back() + amax_count(parameter));
  }
}

BlockRange FlatLayout::part(Partition partition) const {
  const std::int64_t share = ceil_div(blocks().size(), partition.count);
  return blocks().within({share * partition.index, share * (partition.index + 1)});
}

BlockRange FlatLayout::share_of(int parameter, BlockRange range) const {
  return blocks_of(parameter).within(range).from(first_blocks_[parameter]);
}

std::vector<Segment> FlatLayout::segments(BlockRange range) const {
  std::vector<Segment> segments;
  for (int parameter = 0; parameter < size(); ++parameter) {
    const BlockRange share = share_of(parameter, range);
    if (share.size() == 0) continue;
    const auto& [shape, key, amax] = parameters_[parameter];
    const std::int64_t first_element = share.begin * kShardGranule;
    segments.push_back({.first_block = first_blocks_[parameter] + share.begin - range.begin,
                        .blocks = share.size(),
                        .first_element = first_element,
                        .elements = std::min(share.size() * kShardGranule, numel_of(shape) - first_element),
                        .columns = shape.empty() ? 1 : shape.back(),
                        .parameter = key,
                        .amax = amax,
                        .first_amax = first_amaxes_[parameter]});
  }
  return segments;
}

Shard::Shard(const Placement& placement, FlatLayout layout, Tensor amaxes, const Options& options)
    : placement_(placement),
      layout_(std::move(layout)),
      amaxes_(std::move(amaxes)),
      partition_(options.partition),
      range_(layout_.part(partition_)),
      master_(zero_state(options.home, range_.size(), options.format.master)) {
  if (!options.trainable) return;
  first_moment_ = zero_state(options.home, range_.size(), options.format.first_moment);
  second_moment_ = zero_state(options.home, range_.size(), options.format.second_moment);
}

Tensor Shard::view(const Tensor& state, int parameter, BlockRange blocks) const {
  if (blocks.size() == 0) return blocks_of(state, {});
  return blocks_of(state, blocks.from(range_.begin - layout_.blocks_of(parameter).begin));
}

ParameterState Shard::state(int parameter) const {
  const BlockRange blocks = held(parameter);
  return {.shape = layout_[parameter].shape,
          .held = blocks,
          .master = view(master_, parameter, blocks),
          .first_moment = view(first_moment_, parameter, blocks),
          .second_moment = view(second_moment_, parameter, blocks)};
}

void Shard::measure_amaxes() const {
  if (amaxes_.numel() == 0) return;
  PiecewiseLoad master(placement_, master_);
  while (!master.done()) {
    const PiecewiseLoad::Piece piece = master.next();
    const std::int64_t first = range_.begin + piece.first_block;
    const std::vector<Segment> segments = layout_.segments({first, first + piece.state.numel() / kShardGranule});
    backend_of(amaxes_).run(
        op::MasterAmax{.master = piece.state, .segments = {placement_.device, segments}, .amaxes = amaxes_});
  }
}

op::CastWeight Shard::cast_of(int parameter, const Tensor& out) const {
  // A pre-trained weight starts on a 16-bit value, where rounding to nearest would hold it until the master had moved
  // by half a gap. The key is the same at every step, so a working weight is a function of its master alone.
  op::CastWeight cast{.out = out, .key = RandomKey{layout_[parameter].key}};
  if (out.scaling() != Scaling::None)
    cast.amaxes = amaxes_.slice(layout_.first_amax(parameter), layout_.first_amax(parameter + 1));
  return cast;
}

void Shard::cast_weight(int parameter, PiecewiseLoad master, const Tensor& out) const {
  const BlockRange blocks = held(parameter);
  op::CastWeight cast = cast_of(parameter, out);
  if (blocks.size() == 0 && !cast.amaxes.defined()) return;
  while (!master.done()) {
    const PiecewiseLoad::Piece piece = master.next();
    cast.master = piece.state;
    cast.first_element = blocks.size() == 0 ? 0 : (blocks.begin + piece.first_block) * kShardGranule;
    backend_of(out).run(cast);
  }
}

op::AdamShard Shard::adam_state(BlockRange blocks) const {
  const BlockRange here = blocks.from(range_.begin);
  return {.master = blocks_of(master_, here),
          .first_moment = blocks_of(first_moment_, here),
          .second_moment = blocks_of(second_moment_, here),
          .segments = {placement_.device, layout_.segments(blocks)},
          .amaxes = amaxes_};
}

std::int64_t Shard::bytes() const {
  return stored_bytes(master_) + stored_bytes(first_moment_) + stored_bytes(second_moment_) + stored_bytes(amaxes_);
}

}  // namespace fp8train
