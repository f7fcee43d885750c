#include "zero/unit.hpp"

#include <algorithm>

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

Unit::Unit(const Context& context, std::span<const PlannedParameter> parameters, const Tensor& amaxes)
    : context_(context) {
  std::vector<PlannedParameter> matrices;
  std::vector<PlannedParameter> vectors;
  for (const PlannedParameter& planned : parameters) {
    if (is_frozen(planned)) {
      add_frozen(planned);
    } else {
      (is_matrix(planned.parameter) ? matrices : vectors).push_back(planned);
    }
  }
  add_trained(matrices, amaxes, context.placement.policy.matrices);
  add_trained(vectors, amaxes.slice(0, 0), {});
}

std::vector<WorkingWeight*> Unit::add_weights(std::span<const PlannedParameter> parameters,
                                              const std::shared_ptr<Shard>& shard) {
  std::vector<WorkingWeight*> added;
  for (int index = 0; index < std::ssize(parameters); ++index) {
    const auto& weight =
        weights_.emplace_back(std::make_shared<WorkingWeight>(context_.placement, parameters[index], shard, index));
    parameters[index].parameter.impl().weight = weight;
    added.push_back(weight.get());
  }
  // Each rank reads only its own part, so only one may meet a fault in the files.
  context_.placement.ranks->together("loading weights", [&] {
    for (WorkingWeight* weight : added) weight->initialize(context_.seed);
  });
  return added;
}

// In a shard of its own, so that its master is freed at once.
void Unit::add_frozen(const PlannedParameter& planned) {
  const Placement& placement = context_.placement;
  const FlatParameter parameter = flat(planned, placement.policy);
  const Tensor amaxes = Tensor::zeros(placement.device, {amax_count(parameter)}, DType::F32);
  const Shard::Options options{.home = placement.parameter_home,
                               .trainable = false,
                               .partition = placement.shards_weights() ? placement.own_part() : Partition()};
  const auto shard = std::make_shared<Shard>(placement, FlatLayout({parameter}), amaxes, options);
  WorkingWeight& weight = *add_weights({&planned, 1}, shard).front();
  shard->measure_amaxes();
  if (placement.shards_weights()) placement.ranks->all_reduce_max(amaxes);
  weight.freeze();
}

void Unit::add_trained(std::span<const PlannedParameter> parameters, const Tensor& amaxes, const StateFormat& format) {
  if (parameters.empty()) return;
  const Placement& placement = context_.placement;
  std::vector<FlatParameter> flats;
  for (const PlannedParameter& planned : parameters) flats.push_back(flat(planned, placement.policy));
  const FlatLayout layout(std::move(flats));
  const Partition partition = placement.shards_optimizer() ? placement.own_part() : Partition();
  const bool are_matrices = is_matrix(parameters.front().parameter);
  const auto home = [&](const Device& of_matrices) { return are_matrices ? of_matrices : placement.device; };
  const auto shard = std::make_shared<Shard>(
      placement, layout, amaxes,
      Shard::Options{.home = home(placement.optimizer_home), .format = format, .partition = partition});
  buffers_.push_back({.shard = shard,
                      .gradient = GradientSum(layout, format, home(placement.parameter_home), placement, context_.keys),
                      .weights = add_weights(parameters, shard),
                      .are_matrices = are_matrices});
  FlatBuffers& added = buffers_.back();
  if (!added.gradient.takes_direct_sums()) return;
  for (WorkingWeight* weight : added.weights) weight->bypass_scratch(added.gradient);
}

Fetch Unit::gathering(Fetch fetch) const {
  if (!fetch.pieces.empty()) fetch.transfer = context_.placement.ranks->all_gather_tensors(fetch.pieces);
  return fetch;
}

Fetch Unit::start_refresh() {
  Fetch fetch;
  for (const auto& weight : weights_) weight->start_refresh(fetch);
  fetch = gathering(std::move(fetch));
  if (fetch.transfer && context_.placement.weight_source() == WeightSource::Kept) return fetch;
  fetch.finish();
  for (const auto& weight : weights_) weight->offload();
  return {};
}

Fetch Unit::start_fetch() {
  Fetch fetch;
  for (const auto& weight : weights_) weight->start_fetch(fetch);
  return gathering(std::move(fetch));
}

bool Unit::is_resident() const {
  return std::ranges::all_of(weights_, [](const auto& weight) { return weight->is_resident(); });
}

void Unit::prefetch() {
  for (const auto& weight : weights_) weight->prefetch();
}

void Unit::cancel_prefetch() {
  for (const auto& weight : weights_) weight->cancel_prefetch();
}

void Unit::drop() {
  for (const auto& weight : weights_) weight->drop();
}

const std::string* Unit::store_gradients() {
  const std::string* name = nullptr;
  for (FlatBuffers& buffers : buffers_) {
    for (WorkingWeight* weight : buffers.weights) {
      if (weight->store_gradient(buffers.gradient)) name = &weight->name();
    }
  }
  return name;
}

}  // namespace fp8train
