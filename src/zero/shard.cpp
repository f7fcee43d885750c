#include "zero/shard.hpp"

#include "backend/backend.hpp"
#include "zero/state_tensor.hpp"

namespace fp8train {

Shard::Shard(FlatLayout layout, WeightAmaxes amaxes, const Options& options)
    : layout_(std::move(layout)),
      amaxes_(std::move(amaxes)),
      partition_(options.partition),
      range_(layout_.part(partition_)),
      segments_(amaxes_.measured.device(), layout_.segments(range_)),
      decays_(options.decays) {
  const Device& device = amaxes_.measured.device();
  master_ = zero_state(device, range_.size(), options.format.master);
  if (!options.trainable) return;
  first_moment_ = zero_state(device, range_.size(), options.format.first_moment);
  second_moment_ = zero_state(device, range_.size(), options.format.second_moment);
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
  if (amaxes_.measured.numel() == 0) return;
  backend_of(master_).run(op::MasterAmax{.master = master_, .segments = segments_, .amaxes = amaxes_.measured});
}

void Shard::cast_weight(int parameter, const Tensor& out) const {
  const BlockRange blocks = held(parameter);
  // A pre-trained weight starts on a 16-bit value, where rounding to nearest would hold it until the master had moved
  // by half a gap. The key is the same at every step, so a working weight is a function of its master alone.
  op::CastWeight cast{.master = on_device(master(parameter, blocks), out.device()),
                      .first_element = blocks.size() == 0 ? 0 : blocks.begin * kShardGranule,
                      .out = out,
                      .key = RandomKey{layout_[parameter].key}};
  if (out.scaling() != Scaling::None) {
    cast.amaxes = amaxes_.agreed.slice(layout_.first_amax(parameter), layout_.first_amax(parameter + 1));
  }
  if (blocks.size() > 0 || cast.amaxes.defined()) backend_of(out).run(cast);
}

op::AdamShard Shard::update_with(const Tensor& gradient) const {
  return {.master = master_,
          .gradient = on_device(gradient, master_.device()),
          .first_moment = first_moment_,
          .second_moment = second_moment_,
          .segments = segments_,
          .decay = decays_,
          .amaxes = amaxes_.measured};
}

std::int64_t Shard::bytes() const {
  return stored_bytes(master_) + stored_bytes(first_moment_) + stored_bytes(second_moment_) +
         stored_bytes(amaxes_.measured);
}

}  // namespace fp8train
