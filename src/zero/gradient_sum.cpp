#include "zero/gradient_sum.hpp"

#include "backend/backend.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {

GradientSum::GradientSum(FlatLayout layout, const StateFormat& format, const Device& home, const Placement& placement,
                         const GradientKeys& keys)
    : layout_(std::move(layout)),
      placement_(placement),
      keys_(keys),
      communication_dtype_(format.communication),
      wide_dtype_(format.open_ended_gradient),
      owned_(layout_.part(placement.own_part())),
      owned_segments_(placement.device, layout_.segments(owned_)),
      buffer_(zero_state(home, (placement.shards_gradients() ? owned_ : layout_.blocks()).size(), format.gradient)),
      has_contribution_(layout_.size()),
      reduce_scatter_(layout_, placement, keys) {}

void GradientSum::prefetch() {
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  if (!loaded_.defined() && is_stored_) loaded_ = placement_.link->load(home());
}

const Tensor& GradientSum::loaded() {
  if (!is_offloaded()) return home();
  prefetch();
  if (loaded_.defined()) return loaded_.get();
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  loaded_ = Arrival(placement_.link->writable(home()));
  clear_values(loaded_.get());  // For the padding, and for parameters that get no gradient.
  return loaded_.get();
}

// It may be the step's last visit, which only step() will tell.
void GradientSum::offload() {
  if (!loaded_.defined()) return;
  sum_squares();
  placement_.link->finish_stores();
  placement_.link->store(loaded(), home());
  loaded_ = {};
  is_stored_ = true;
}

Tensor GradientSum::owned_part(const Tensor& sum) const {
  return placement_.shards_gradients() ? sum : blocks_of(sum, owned_);
}

const Tensor& GradientSum::contribution() {
  if (!placement_.shards_gradients()) return loaded();
  if (!contribution_.defined())
    contribution_ = empty_state(placement_.device, layout_.blocks().size(), communication_dtype_);
  return contribution_;
}

void GradientSum::add(int parameter, const Tensor& gradient, std::int64_t first_block) {
  if (gradient.numel() == 0) return;
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  const BlockRange all = layout_.blocks_of(parameter);
  const std::int64_t begin = all.begin + first_block;
  const std::int64_t end = begin + ceil_div(gradient.numel(), kStateBlockSize);
  backend_of(gradient).run(op::StoreState{.values = gradient.reshape({-1}),
                                          .state = blocks_of(contribution(), {begin, end}),
                                          .accumulate = has_contribution_[parameter],
                                          .key = keys_.contribution,
                                          .parameter = layout_[parameter].key,
                                          .first_block = first_block});
  if (end == all.end) has_contribution_[parameter] = true;
}

Weight::Scratch GradientSum::direct_sum(int parameter) {
  const Shape& shape = layout_[parameter].shape;
  const Tensor blocks = blocks_of(loaded(), layout_.blocks_of(parameter));
  const bool fresh = !has_contribution_[parameter];
  has_contribution_[parameter] = true;
  return {.sum = blocks.slice(0, numel_of(shape)).reshape(shape), .fresh = fresh};
}

void GradientSum::zero_the_missing() {
  for (int parameter = 0; parameter < layout_.size(); ++parameter) {
    if (!has_contribution_[parameter]) clear_values(blocks_of(contribution(), layout_.blocks_of(parameter)));
    has_contribution_[parameter] = true;
  }
}

Tensor GradientSum::in_communication_dtype(const Tensor& contribution) const {
  if (contribution.dtype() == communication_dtype_) return contribution;
  Tensor outgoing = empty_state(placement_.device, layout_.blocks().size(), communication_dtype_);
  backend_of(outgoing).run(op::SumStates{.parts = contribution.reshape({1, contribution.numel()}),
                                         .state = outgoing,
                                         .key = keys_.contribution,
                                         .parameter = key_of(layout_)});
  return outgoing;
}

void GradientSum::start_reduce_scatter() {
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  zero_the_missing();
  reduce_scatter_.start({.contribution = in_communication_dtype(contribution()),
                         .sum = owned_part(loaded()),
                         .accumulate = adds_to_sum_,
                         .replica = placement_.shards_optimizer() ? Tensor() : loaded()});
  if (!placement_.shards_gradients()) return;
  contribution_ = {};
  has_contribution_.assign(layout_.size(), false);
}

void GradientSum::finish_reduce_scatter() {
  reduce_scatter_.finish();
  adds_to_sum_ = placement_.shards_gradients();
}

// What this rank owns holds everyone's sum so far, and goes on as its contribution. The rest has been counted.
void GradientSum::reopen() {
  await_replicas();
  clear_values(blocks_of(loaded(), {0, owned_.begin}));
  clear_values(blocks_of(loaded(), {owned_.end, layout_.blocks().end}));
  offload();
}

void GradientSum::widen() {
  if (buffer_.dtype() == wide_dtype_ || buffer_.numel() == 0) return;
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  if (!wide_buffer_.defined())
    wide_buffer_ = empty_state(buffer_.device(), buffer_.numel() / kStateBlockSize, wide_dtype_);
  const Tensor wide = placement_.link->writable(wide_buffer_);
  backend_of(wide).run(op::SumStates{.parts = loaded().reshape({1, buffer_.numel()}), .state = wide});
  is_wide_ = true;
  if (is_offloaded()) loaded_ = Arrival(wide);
  offload();
}

void GradientSum::measure() {
  if (is_offloaded()) {
    if (!is_stored_) loaded();
    return offload();
  }
  if (!placement_.has_peers()) zero_the_missing();
  sum_squares();
}

void GradientSum::sum_squares() {
  backend_of(placement_.device)
      .run(op::SumSquares{.state = owned_part(loaded()), .segments = owned_segments_, .sums = squares_});
  await_replicas();
}

std::vector<int> GradientSum::measured() const {
  std::vector<int> parameters;
  for (int parameter = 0; parameter < layout_.size(); ++parameter) {
    if (layout_.share_of(parameter, owned_).size() > 0) parameters.push_back(parameter);
  }
  return parameters;
}

Tensor GradientSum::sum() const { return placement_.shards_optimizer() ? owned_part(home()) : home(); }

void GradientSum::clear() {
  has_contribution_.assign(layout_.size(), false);
  adds_to_sum_ = false;
  reduce_scatter_.clear();
  loaded_ = {};
  is_wide_ = is_stored_ = false;
}

std::int64_t GradientSum::bytes() const { return stored_bytes(buffer_) + stored_bytes(wide_buffer_); }

}  // namespace fp8train
