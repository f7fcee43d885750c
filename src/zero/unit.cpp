#include "zero/unit.hpp"

#include "backend/backend.hpp"
#include "nn/name_pattern.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

bool is_frozen(const PlannedParameter& planned) { return planned.parameter.impl().frozen; }

FlatParameter flat(const PlannedParameter& planned, const StoragePolicy& policy) {
  const WeightAmax fp8_amax = policy.fp8_weight_scaling == Scaling::Tile ? WeightAmax::PerTile : WeightAmax::PerTensor;
  return {.shape = planned.parameter.shape(),
          .key = hash_name(planned.name),
          .amax = planned.needs_fp8 ? fp8_amax : WeightAmax::None};
}

}  // namespace

std::int64_t Unit::count_amaxes(std::span<const PlannedParameter> parameters, const StoragePolicy& policy) {
  std::int64_t count = 0;
  for (const PlannedParameter& planned : parameters)
    count += is_frozen(planned) ? 0 : amax_count(flat(planned, policy));
  return count;
}

Unit::Unit(const Context& context, std::span<const PlannedParameter> parameters, const WeightAmaxes& amaxes,
           std::function<void()> ask_for_gather)
    : context_(context), ask_for_gather_(std::move(ask_for_gather)) {
  std::vector<PlannedParameter> matrices;
  std::vector<PlannedParameter> vectors;
  for (const PlannedParameter& planned : parameters) {
    if (is_frozen(planned)) {
      add_frozen(planned);
    } else {
      (is_matrix(planned.parameter) ? matrices : vectors).push_back(planned);
    }
  }
  add_trained(matrices, amaxes, {.format = context.placement.policy.matrices, .decays = true});
  add_trained(vectors, amaxes.slice(0, 0), {});
}

std::vector<ManagedWeight*> Unit::add_weights(std::span<const PlannedParameter> parameters,
                                              const std::shared_ptr<Shard>& shard) {
  std::vector<ManagedWeight*> added;
  for (int index = 0; index < std::ssize(parameters); ++index) {
    const auto& weight = weights_.emplace_back(std::make_shared<ManagedWeight>(
        context_.placement, parameters[index], shard, index, [this] { await_weights(); }));
    parameters[index].parameter.impl().weight = weight;
    added.push_back(weight.get());
  }
  // Each rank reads only its own part, so only one may meet a fault in the files.
  context_.placement.ranks->together("loading weights", [&] {
    for (ManagedWeight* weight : added) weight->initialize(context_.seed);
  });
  return added;
}

// In a shard of its own, so that its master is freed at once.
void Unit::add_frozen(const PlannedParameter& planned) {
  const Placement& placement = context_.placement;
  const FlatParameter parameter = flat(planned, placement.policy);
  const WeightAmaxes amaxes = WeightAmaxes::make(placement, amax_count(parameter));
  const Shard::Options options{.trainable = false,
                               .partition = placement.shards_weights() ? placement.own_part() : Partition()};
  const auto shard = std::make_shared<Shard>(FlatLayout({parameter}), amaxes, options);
  ManagedWeight& weight = *add_weights({&planned, 1}, shard).front();
  shard->measure_amaxes();
  amaxes.agree(*placement.ranks, placement.shards_weights());
  weight.freeze();
}

void Unit::add_trained(std::span<const PlannedParameter> parameters, const WeightAmaxes& amaxes,
                       Shard::Options options) {
  if (parameters.empty()) return;
  const Placement& placement = context_.placement;
  std::vector<FlatParameter> flats;
  for (const PlannedParameter& planned : parameters) flats.push_back(flat(planned, placement.policy));
  const FlatLayout layout(std::move(flats));
  if (placement.shards_optimizer()) options.partition = placement.own_part();
  const auto shard = std::make_shared<Shard>(layout, amaxes, options);
  groups_.emplace_back(new Group{.shard = shard,
                                 .gradient = GradientSum(layout, options.format, placement, context_.keys),
                                 .weights = add_weights(parameters, shard)});
  Group& group = *groups_.back();
  if (!group.gradient.takes_direct_sums()) return;
  for (int index = 0; index < layout.size(); ++index) {
    group.weights[index]->bypass_scratch([&group, index] { return group.gradient.direct_sum(index); });
  }
}

void Unit::start_gather() {
  await_arrival();  // Of the last gather, if nothing has used it: kept weights are written in place.
  std::vector<Message> pieces;
  for (const auto& weight : weights_) weight->cast(pieces);
  if (!pieces.empty()) arrival_ = context_.placement.ranks->gather(pieces);
}

void Unit::await_arrival() {
  if (arrival_) std::exchange(arrival_, nullptr)->wait();
}

void Unit::await_weights() {
  if (context_.placement.shards_weights() && !asked_) ask_for_gather_();
  asked_ = true;
  await_arrival();
}

void Unit::release() {
  for (const auto& weight : weights_) weight->release();
  if (!context_.placement.shards_weights()) return;
  asked_ = false;
  await_arrival();  // Or else a rank that only serves the others could pile up their units.
}

const std::string* Unit::store_gradients() {
  const std::string* name = nullptr;
  for (const auto& group : groups_) {
    for (int index = 0; index < std::ssize(group->weights); ++index) {
      const Tensor gradient = group->weights[index]->take_gradient();
      if (!gradient.defined()) continue;
      group->gradient.add(index, gradient);
      name = &group->weights[index]->name();
    }
  }
  return name;
}

void Unit::for_gradients(void (GradientSum::*member)()) {
  for (const auto& group : groups_) (group->gradient.*member)();
}

void Unit::measure_gradients(const DeviceArray<double>& squares) {
  std::int64_t first = 0;
  for (const auto& group : groups_) {
    const std::int64_t end = first + std::ssize(group->gradient.measured());
    group->gradient.measure(squares.slice(first, end));
    first = end;
  }
}

std::vector<int> Unit::measured() const {
  std::vector<int> indices;
  int first = 0;
  for (const auto& group : groups_) {
    for (const int index : group->gradient.measured()) indices.push_back(first + index);
    first += group->shard->layout().size();
  }
  return indices;
}

void Unit::measure_amaxes() const {
  for (const auto& group : groups_) group->shard->measure_amaxes();
}

void Unit::update(const DeviceArray<AdamStep>& step) {
  if (groups_.empty()) return;
  const auto update_of = [](const Group& group) { return group.shard->update_with(group.gradient.sum()); };
  op::AdamW adamw{.shard = update_of(*groups_.front()), .step = step};
  if (groups_.size() > 1) adamw.vectors = update_of(*groups_.back());
  backend_of(context_.placement.optimizer_device).run(adamw);
}

std::vector<ParameterState> Unit::states() const {
  std::vector<ParameterState> states;
  for (const auto& group : groups_) {
    const FlatLayout& layout = group->shard->layout();
    for (int index = 0; index < layout.size(); ++index) {
      ParameterState& state = states.emplace_back(group->shard->state(index));
      state.name = group->weights[index]->name();
      state.owned = layout.share_of(index, layout.part(context_.placement.own_part()));
    }
  }
  return states;
}

std::int64_t Unit::bytes() const {
  std::int64_t total = 0;
  for (const auto& group : groups_) total += group->shard->bytes() + group->gradient.bytes();
  for (const auto& weight : weights_) total += weight->bytes();
  return total;
}

}  // namespace fp8train
