#include "zero/unit_store.hpp"

#include <algorithm>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "core/device_memory.hpp"
#include "kernels/common/config.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

/// Stands for "all ranks" where a key takes a rank.
constexpr std::uint64_t kAllRanks = std::uint64_t{1} << 32;

/// Enough for a typical unit, which is a transformer's block. Embeddings and heads then go in a few pieces.
std::int64_t piece_blocks(const ModelPlan& plan) {
  constexpr std::int64_t kMostPieces = 8;
  std::vector<std::int64_t> sizes(std::max(plan.units, 1));
  for (const PlannedParameter& planned : plan.parameters)
    sizes[planned.unit] += ceil_div(planned.parameter.numel(), kShardGranule);
  std::ranges::sort(sizes);
  const std::int64_t median = sizes[sizes.size() / 2];
  return std::max(median + median / 4, sizes.back() / kMostPieces) + 1;
}

}  // namespace

UnitStore::UnitStore(const Placement& placement, const ModelPlan& plan, std::uint64_t seed)
    : context_{.placement = placement, .seed = seed, .keys = {{placement.device, 1}, {placement.device, 1}}},
      calls_(plan.units),
      fetching_ranks_(placement.shards_weights() ? placement.ranks : make_single_process()),
      order_(*fetching_ranks_, plan.registration_order),
      refreshes_(plan.units),
      updated_(plan.units) {
  context_.placement.piece_blocks = piece_blocks(plan);
  Pool& host = (placement.offloads() ? placement.link->host() : placement.device).memory().pool();
  const Pool::Purpose purpose(placement.device.memory().pool(), MemoryUse::State);
  const Pool::Purpose on_host(host, MemoryUse::State);
  amaxes_ = Tensor::zeros(placement.device, {Unit::count_amaxes(plan.parameters, placement.policy)}, DType::F32);
  std::vector<std::vector<PlannedParameter>> members(plan.units);
  for (const PlannedParameter& planned : plan.parameters) members[planned.unit].push_back(planned);

  std::int64_t first_amax = 0;
  for (const std::vector<PlannedParameter>& parameters : members) {
    const std::int64_t end_amax = first_amax + Unit::count_amaxes(parameters, placement.policy);
    Unit& unit = units_.emplace_back(context_, parameters, amaxes_.slice(first_amax, end_amax));
    first_amax = end_amax;
    for (FlatBuffers& buffers : unit.buffers()) {
      buffers_.push_back(&buffers);
      for (const int index : buffers.gradient.measured())
        measured_.push_back(static_cast<int>(trained_names_.size()) + index);
      for (const WorkingWeight* weight : buffers.weights) trained_names_.push_back(weight->name());
    }
  }
  for (const PlannedParameter& planned : plan.parameters)
    weights_.push_back(static_cast<WorkingWeight*>(planned.parameter.impl().weight.lock().get()));
  squares_ = DeviceArray<double>(placement.device, std::ssize(measured_));
  std::int64_t first_square = 0;
  for (FlatBuffers* buffers : buffers_) {
    const std::int64_t end = first_square + std::ssize(buffers->gradient.measured());
    buffers->gradient.measure_into(squares_.slice(std::exchange(first_square, end), end));
  }
  if (placement.offloads()) host.release_idle_segments();  // Those of frozen weights' masters.
  reload();
}

// ---- Working weights

void UnitStore::acquire(const UnitUse& use, Tape::Mode mode) {
  drop(std::exchange(last_unit_, kNoUnit));
  // A block that will be recomputed is calling a module of another unit, which its recorded call does not show.
  if (mode == Tape::Mode::Forget && calls_[use.unit].holding == 0) order_.mark_backward_unpredictable();
  fetch(use);
  ++calls_[use.unit].holding;
}

void UnitStore::release(int unit, bool backward_reads) {
  if (--calls_[unit].holding > 0) return;
  backend_of(placement().device).split_capture_region();
  placement().link->finish_stores();
  if (backward_reads) order_.push_backward({.unit = unit, .first_complete = first_complete()});
  drop(backward_reads ? std::exchange(last_unit_, unit) : unit);
}

void UnitStore::reacquire(const UnitUse& use, bool backward_reads) {
  const bool is_outermost = ++calls_[use.unit].holding == 1;
  drop(std::exchange(last_unit_, kNoUnit));
  if (backward_reads) {
    if (is_outermost) order_.pop_backward();
    fetch(use);
    for (const WeightUse& weight : use.weights) weights_[weight.parameter]->refresh_transpose();
  }
  if (!is_outermost || calls_[use.unit].awaiting_backward > 1) return;
  for (FlatBuffers& buffers : units_[use.unit].buffers()) buffers.gradient.prefetch();
}

void UnitStore::fetch(const UnitUse& use) {
  switch (placement().weight_source()) {
    case WeightSource::Kept:
      update_through(use.unit);
      return refreshes_[use.unit].finish();
    case WeightSource::Master: {
      // A cast overlaps with nothing, so it is not prefetched, and covers only what this call reads.
      Fetch casts;
      for (const auto& [parameter, form] : use.weights) weights_[parameter]->start_fetch(form, casts);
      return casts.finish();
    }
    case WeightSource::Host:
    case WeightSource::Ranks:
      if (calls_[use.unit].fetched) return;
      order_.request(use.unit);
      (placement().shards_weights() ? fetch_in_order(use.unit) : fetch_from_host(use.unit)).finish();
      calls_[use.unit].fetched = true;
  }
}

Fetch UnitStore::fetch_from_host(int unit) {
  while (order_.next({unit, 0}).unit != unit) continue;  // Nobody else needs a turn that was predicted wrongly.
  update_through(unit);
  if (!units_[unit].is_resident()) prefetch_from_host(unit);  // All its copies start before the first is waited for.
  Fetch fetch = units_[unit].start_fetch();
  // A final norm would hide nothing of the head's way.
  std::size_t skipped = 0;
  while (order_.upcoming(skipped) != kNoUnit && units_[order_.upcoming(skipped)].is_resident()) ++skipped;
  prefetch_from_host(order_.upcoming(skipped));
  return fetch;
}

void UnitStore::prefetch_from_host(int unit) {
  if (loading_ != kNoUnit && loading_ != unit) units_[loading_].cancel_prefetch();
  loading_ = unit;
  if (unit == kNoUnit) return;
  update_through(unit);
  units_[unit].prefetch();
}

Fetch UnitStore::fetch_in_order(int wanted) {
  std::optional<Fetch> result;
  while (!result || order_.others_are_waiting()) {
    const FetchOrder::Turn turn = order_.next({wanted, unreduced_ ? first_complete() : unit_count()});
    if (!prefetch_ && turn.unit != kNoUnit) prefetch_ = units_[turn.unit].start_fetch();
    Fetch current = std::exchange(prefetch_, std::nullopt).value_or(Fetch());
    if (order_.upcoming() != kNoUnit) prefetch_ = units_[order_.upcoming()].start_fetch();
    if (placement().offloads()) prefetch_from_host(order_.upcoming(1));  // Its all-gather starts at the next turn.
    reduce_down_to(turn.first_complete);
    if (turn.unit == wanted) {
      result = std::move(current);
    } else {
      current.wait();  // Or else a rank that only serves the others could pile up their units.
    }
  }
  return std::move(*result);
}

void UnitStore::drop(int unit) {
  if (unit == kNoUnit || calls_[unit].holding > 0) return;
  units_[unit].drop();
  calls_[unit].fetched = false;
}

void UnitStore::settle() {
  finish_update();
  order_.end_forward();
  if (placement().shards_weights()) fetch_in_order(kNoUnit);
}

// ---- Gradients

void UnitStore::begin_backward(RandomKey key, bool last) {
  finish_update();
  order_.begin_backward();
  context_.keys.contribution.set(key.with(placement().ranks->rank()));
  if (!placement().has_peers()) return;
  context_.keys.reduction.set(key.with(kAllRanks));
  if (reduced_ && !placement().shards_gradients()) {
    for (FlatBuffers* buffers : buffers_) buffers->gradient.reopen();
  }
  reduced_ = last || placement().shards_gradients();
  if (reduced_) unreduced_ = unit_count();
}

void UnitStore::widen_gradients() {
  for (FlatBuffers* buffers : buffers_) buffers->gradient.widen();
}

void UnitStore::finish_backward(int unit) {
  release(unit, /*backward_reads=*/false);
  if (--calls_[unit].awaiting_backward > 0) return;
  store_gradients(unit);
  // Among all-gathers, a reduce-scatter has to wait for its turn.
  if (!placement().shards_weights()) reduce_down_to(first_complete());
}

void UnitStore::reduce_gradients(int unit) {
  store_gradients(unit);
  reduce_down_to(unit);
}

void UnitStore::end_backward() {
  // A layer whose forward() was called directly has no call on the tape to finish its unit.
  for (int unit = 0; unit < unit_count(); ++unit) store_gradients(unit);
  settle();
  finish_reductions();
  order_.clear();
}

int UnitStore::first_complete() const {
  int first = unit_count();
  while (first > 0 && calls_[first - 1].awaiting_backward == 0) --first;
  return first;
}

void UnitStore::store_gradients(int unit) {
  const std::string* name = units_[unit].store_gradients();
  if (name != nullptr && unreduced_ && unit >= *unreduced_) {
    fail<UsageError>(
        "the gradient of {} came after the ranks had reduced it; call its module rather than forward(), and register "
        "it in each recomputed block that uses it",
        *name);
  }
  if (!unreduced_) offload_gradients(unit);  // Or else after its reduce-scatter.
}

void UnitStore::offload_gradients(int unit) {
  for (FlatBuffers& buffers : units_[unit].buffers()) buffers.gradient.offload();
}

void UnitStore::reduce_down_to(int unit) {
  while (unreduced_.value_or(0) > unit) {
    const int next = --*unreduced_;
    for (FlatBuffers& buffers : units_[next].buffers()) buffers.gradient.start_reduce_scatter();
    advance_in_flight();
    reducing_ = next;
  }
}

void UnitStore::advance_in_flight() {
  int arriving = std::exchange(reducing_, kNoUnit);
  if (placement().ranks->subgroups().has_relays()) std::swap(arriving, relayed_);
  if (relayed_ != kNoUnit) {
    for (FlatBuffers& buffers : units_[relayed_].buffers()) buffers.gradient.relay_reduce_scatter();
  }
  if (arriving == kNoUnit) return;
  for (FlatBuffers& buffers : units_[arriving].buffers()) buffers.gradient.finish_reduce_scatter();
  offload_gradients(arriving);
}

void UnitStore::finish_reductions() {
  reduce_down_to(0);
  while (reducing_ != kNoUnit || relayed_ != kNoUnit) advance_in_flight();
  unreduced_.reset();
}

// ---- The step

const DeviceArray<double>& UnitStore::measure_gradients() {
  settle();
  if (placement().has_peers() && !reduced_) unreduced_ = unit_count();
  finish_reductions();
  for (FlatBuffers* buffers : buffers_) buffers->gradient.measure();
  return squares_;
}

std::vector<double> UnitStore::squares_by_parameter(std::span<const double> measurements) const {
  std::vector<double> squares(trained_names_.size());
  for (std::size_t i = 0; i < measurements.size(); ++i) squares[measured_[i]] = measurements[i];
  return squares;
}

// A sharded update is not deferred: its collectives would then depend on the order in which each rank uses the units.
void UnitStore::update(const std::vector<UnitUpdate>& launches) {
  begin_new_weights();
  if (placement().offloads() && !placement().shards_optimizer()) {
    updated_ = 0;
    for (WorkingWeight* weight : weights_) weight->await_update();
    return updates_.start(launches);
  }
  updates_.start(launches);
  updates_.run_through(unit_count() - 1);
  refresh_all();
}

void UnitStore::update_through(int unit) {
  for (; updated_ <= unit; ++updated_) {
    updates_.run_through(updated_);
    units_[updated_].start_refresh().finish();
  }
}

void UnitStore::finish_update() {
  update_through(unit_count() - 1);
  placement().link->finish_stores();
}

void UnitStore::begin_new_weights() {
  drop(std::exchange(last_unit_, kNoUnit));
  prefetch_from_host(kNoUnit);
  clear_values(amaxes_);
}

// Nothing waits for a refresh's all-gather until its unit is acquired, so they overlap with the next forward pass.
void UnitStore::refresh_all() {
  if (placement().shards_optimizer()) placement().ranks->all_reduce_max(amaxes_);
  for (int unit = 0; unit < unit_count(); ++unit) {
    refreshes_[unit].wait();  // For one that nothing has used, since kept weights are written in place.
    placement().link->finish_stores();
    refreshes_[unit] = units_[unit].start_refresh();
  }
}

void UnitStore::await_transfers() {
  settle();
  for (FlatBuffers* buffers : buffers_) buffers->gradient.await_replicas();
}

void UnitStore::clear_step() {
  calls_.assign(calls_.size(), {});
  order_.clear();
  prefetch_.reset();
  prefetch_from_host(kNoUnit);
  unreduced_.reset();
  last_unit_ = reducing_ = relayed_ = kNoUnit;
  reduced_ = false;
  for (FlatBuffers* buffers : buffers_) buffers->gradient.clear();
  for (WorkingWeight* weight : weights_) {
    weight->drop_gradient();
    weight->drop();
  }
}

// ---- Between steps

std::vector<ParameterState> UnitStore::states() {
  finish_update();
  std::vector<ParameterState> states;
  for (const FlatBuffers* buffers : buffers_) {
    const FlatLayout& layout = buffers->shard->layout();
    for (int index = 0; index < layout.size(); ++index) {
      ParameterState& state = states.emplace_back(buffers->shard->state(index));
      state.name = buffers->weights[index]->name();
      state.copied_rows = buffers->weights[index]->parameter().impl().copied_rows.get();
      state.owned = layout.share_of(index, layout.part(placement().own_part()));
    }
  }
  return states;
}

void UnitStore::reload() {
  begin_new_weights();
  for (const FlatBuffers* buffers : buffers_) buffers->shard->measure_amaxes();
  refresh_all();
}

void UnitStore::read(const Parameter& parameter, std::span<float> values, std::int64_t first) {
  settle();
  const auto weight = std::ranges::find(weights_, parameter.impl().weight.lock().get());
  if (weight == weights_.end())
    fail<UsageError>("a parameter of shape {} is not part of this Engine's model", describe(parameter.shape()));
  (*weight)->read(values, first);
}

std::int64_t UnitStore::bytes() const {
  std::int64_t total = 0;
  for (const FlatBuffers* buffers : buffers_) total += buffers->shard->bytes() + buffers->gradient.bytes();
  for (const WorkingWeight* weight : weights_) total += weight->bytes();
  return total;
}

}  // namespace fp8train
