#include "zero/gradient_sum.hpp"

#include "backend/backend.hpp"

namespace fp8train {

GradientSum::GradientSum(FlatLayout layout, const StateFormat& format, const Placement& placement,
                         const GradientKeys& keys)
    : layout_(std::move(layout)),
      placement_(placement),
      keys_(keys),
      communication_dtype_(format.communication),
      wide_dtype_(format.open_ended_gradient),
      owned_(layout_.part(placement.own_part())),
      owned_segments_(placement.device, layout_.segments(owned_)),
      buffer_(zero_state(placement.device, (placement.shards_gradients() ? owned_ : layout_.blocks()).size(),
                         format.gradient)),
      has_contribution_(layout_.size()),
      reduce_scatter_(layout_, placement, keys) {
  sum_in(buffer_);
}

void GradientSum::sum_in(const Tensor& buffer) {
  if (!placement_.shards_gradients()) contribution_ = buffer;
  owned_sum_ = placement_.shards_gradients() ? buffer : blocks_of(buffer, owned_);
}

const Tensor& GradientSum::contribution() {
  if (!contribution_.defined())
    contribution_ = empty_state(placement_.device, layout_.blocks().size(), communication_dtype_);
  return contribution_;
}

void GradientSum::add(int parameter, const Tensor& gradient) {
  if (gradient.numel() == 0) return;
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  backend_of(gradient).run(op::StoreState{.values = gradient.reshape({-1}),
                                          .state = blocks_of(contribution(), layout_.blocks_of(parameter)),
                                          .accumulate = has_contribution_[parameter],
                                          .key = keys_.contribution,
                                          .parameter = layout_[parameter].key});
  has_contribution_[parameter] = true;
}

Weight::Scratch GradientSum::direct_sum(int parameter) {
  const Shape& shape = layout_[parameter].shape;
  const Tensor blocks = blocks_of(contribution_, layout_.blocks_of(parameter));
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
                         .sum = owned_sum_,
                         .accumulate = adds_to_sum_,
                         .replica = placement_.shards_optimizer() ? Tensor() : contribution_});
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
  clear_values(blocks_of(contribution_, {0, owned_.begin}));
  clear_values(blocks_of(contribution_, {owned_.end, layout_.blocks().end}));
}

void GradientSum::widen() {
  if (buffer_.dtype() == wide_dtype_ || buffer_.numel() == 0) return;
  const Pool::Purpose purpose(placement_.device.memory().pool(), MemoryUse::State);
  if (!wide_buffer_.defined())
    wide_buffer_ = empty_state(placement_.device, buffer_.numel() / kStateBlockSize, wide_dtype_);
  backend_of(buffer_).run(op::SumStates{.parts = buffer_.reshape({1, buffer_.numel()}), .state = wide_buffer_});
  sum_in(wide_buffer_);
}

void GradientSum::measure(const DeviceArray<double>& squares) {
  if (!placement_.has_peers()) zero_the_missing();
  backend_of(owned_sum_).run(op::SumSquares{.state = owned_sum_, .segments = owned_segments_, .sums = squares});
  await_replicas();
}

std::vector<int> GradientSum::measured() const {
  std::vector<int> parameters;
  for (int parameter = 0; parameter < layout_.size(); ++parameter) {
    if (layout_.share_of(parameter, owned_).size() > 0) parameters.push_back(parameter);
  }
  return parameters;
}

Tensor GradientSum::sum() const { return placement_.shards_optimizer() ? owned_sum_ : contribution_; }

void GradientSum::clear() {
  has_contribution_.assign(layout_.size(), false);
  adds_to_sum_ = false;
  reduce_scatter_.clear();
  if (wide_buffer_.defined()) sum_in(buffer_);
}

std::int64_t GradientSum::bytes() const { return stored_bytes(buffer_) + stored_bytes(wide_buffer_); }

}  // namespace fp8train
