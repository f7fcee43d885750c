#include "zero/unit_store.hpp"

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "core/device_memory.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

/// Stands for "all ranks" where a key takes a rank.
constexpr std::uint64_t kAllRanks = std::uint64_t{1} << 32;

}  // namespace

UnitStore::UnitStore(const Placement& placement, const ModelPlan& plan, std::uint64_t seed)
    : context_{.placement = placement, .seed = seed, .keys = {{placement.device, 1}, {placement.device, 1}}},
      order_(*this, *placement.ranks, placement.shards_weights()),
      calls_(plan.units),
      step_(placement.optimizer_device, 1) {
  const Pool::Purpose purpose(placement.device.memory().pool(), MemoryUse::State);
  amaxes_ = WeightAmaxes::make(placement, Unit::count_amaxes(plan.parameters, placement.policy));
  std::vector<std::vector<PlannedParameter>> members(plan.units);
  for (const PlannedParameter& planned : plan.parameters) members[planned.unit].push_back(planned);

  std::int64_t first_amax = 0;
  for (int index = 0; index < plan.units; ++index) {
    const std::int64_t end_amax = first_amax + Unit::count_amaxes(members[index], placement.policy);
    const Unit& unit = *units_.emplace_back(std::make_unique<Unit>(
        context_, members[index], amaxes_.slice(first_amax, end_amax), [this, index] { order_.gather(index); }));
    first_amax = end_amax;
    for (const int parameter : unit.measured())
      measured_.push_back(static_cast<int>(trained_names_.size()) + parameter);
    for (ParameterState& state : unit.states()) trained_names_.push_back(std::move(state.name));
  }
  squares_ = DeviceArray<double>(placement.device, std::ssize(measured_));
  reload();
}

void UnitStore::acquire(int unit) { ++calls_[unit].holding; }

void UnitStore::release(int unit) {
  if (--calls_[unit].holding == 0) backend_of(placement().device).split_capture_region();
  if (!order_.is_prefetched(unit)) discard(unit);
}

void UnitStore::discard(int unit) {
  if (calls_[unit].holding == 0) units_[unit]->release();
}

void UnitStore::expect_backward(int unit) { ++calls_[unit].awaiting_backward; }

void UnitStore::finish_backward(int unit) {
  if (--calls_[unit].awaiting_backward > 0) return;
  store_gradients(unit);
  order_.advance();
}

void UnitStore::store_gradients(int unit) {
  const std::string* name = units_[unit]->store_gradients();
  if (name != nullptr && order_.is_reduced(unit)) {
    fail<UsageError>(
        "the gradient of {} came after the ranks had reduced it; call its module rather than forward(), and register "
        "it in each recomputed block that uses it",
        *name);
  }
}

void UnitStore::begin_backward(RandomKey key, bool last) {
  context_.keys.contribution.set(key.with(placement().ranks->rank()));
  if (!placement().has_peers()) return;
  context_.keys.reduction.set(key.with(kAllRanks));
  if (reduced_ && !placement().shards_gradients()) {
    for (const auto& unit : units_) unit->for_gradients(&GradientSum::reopen);
  }
  reduced_ = last || placement().shards_gradients();
  if (reduced_) order_.begin_reductions();
}

void UnitStore::widen_gradients() {
  for (const auto& unit : units_) unit->for_gradients(&GradientSum::widen);
}

void UnitStore::await_gradients() {
  for (const auto& unit : units_) unit->for_gradients(&GradientSum::await_replicas);
}

void UnitStore::end_backward() {
  // A layer whose forward() was called directly has no call on the tape to finish its unit.
  for (int unit = 0; unit < count(); ++unit) store_gradients(unit);
  finish_reductions();
}

void UnitStore::start_reduction(int unit) {
  units_[unit]->for_gradients(&GradientSum::start_reduction);
  Unit* earlier = std::exchange(reducing_, units_[unit].get());
  if (earlier != nullptr) earlier->for_gradients(&GradientSum::finish_reduction);
}

void UnitStore::finish_reductions() {
  order_.settle();
  if (reducing_ != nullptr) std::exchange(reducing_, nullptr)->for_gradients(&GradientSum::finish_reduction);
}

const DeviceArray<double>& UnitStore::measure_gradients() {
  calls_.assign(calls_.size(), {});  // Any since the last backward pass have come to nothing.
  if (placement().has_peers() && !reduced_) order_.begin_reductions();
  finish_reductions();

  std::int64_t first = 0;
  for (const auto& unit : units_) {
    const std::int64_t end = first + std::ssize(unit->measured());
    unit->measure_gradients(squares_.slice(first, end));
    first = end;
  }
  return squares_;
}

void UnitStore::update(const AdamStep& step) {
  step_.set(step);
  amaxes_.clear();
  for (const auto& unit : units_) unit->update(step_);
  refresh_working_weights();
}

void UnitStore::reload() {
  amaxes_.clear();
  for (const auto& unit : units_) unit->measure_amaxes();
  refresh_working_weights();
}

// Nothing waits for a gather until its unit is used, so they overlap with the next forward pass.
void UnitStore::refresh_working_weights() {
  amaxes_.agree(*placement().ranks, placement().shards_optimizer());
  for (const auto& unit : units_) {
    unit->release();
    if (placement().policy.keeps_working_weights) unit->start_gather();
  }
}

void UnitStore::clear_step() {
  calls_.assign(calls_.size(), {});
  order_.reset();
  reducing_ = nullptr;
  reduced_ = false;
  for (const auto& unit : units_) {
    for (const auto& weight : unit->weights()) weight->take_gradient();
    unit->for_gradients(&GradientSum::clear);
    unit->release();
  }
}

std::vector<ParameterState> UnitStore::states() const {
  std::vector<ParameterState> all;
  for (const auto& unit : units_) {
    for (ParameterState& state : unit->states()) all.push_back(std::move(state));
  }
  return all;
}

void UnitStore::read(const Parameter& parameter, std::span<float> values, std::int64_t first) {
  settle();
  const std::shared_ptr<Weight> wanted = parameter.impl().weight.lock();
  for (const auto& unit : units_) {
    for (const auto& weight : unit->weights()) {
      if (weight == wanted) return weight->read(values, first);
    }
  }
  fail<UsageError>("a parameter of shape {} is not part of this Engine's model", describe(parameter.shape()));
}

std::int64_t UnitStore::bytes() const {
  std::int64_t total = 0;
  for (const auto& unit : units_) total += unit->bytes();
  return total;
}

}  // namespace fp8train
