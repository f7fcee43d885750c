#include "optim/adam.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "nn/name_pattern.hpp"
#include "nn/parameter_impl.hpp"
#include "optim/schedule.hpp"

namespace fp8train {
namespace {

/// As in PyTorch's clip_grad_norm_.
constexpr double kClipEpsilon = 1e-6;
constexpr int kMostFutileSkips = 20;

/// The first that matches, or groups.size().
int group_of(const std::string& parameter, std::span<const ParameterGroup> groups) {
  const auto matches = [&](const ParameterGroup& group) { return matches_name(group.match, parameter); };
  return static_cast<int>(std::ranges::find_if(groups, matches) - groups.begin());
}

/// A misspelt or shadowed pattern would leave parameters at the wrong rate unnoticed.
std::vector<ParameterGroup> checked_groups(const EngineOptions& options, const ModelPlan& plan) {
  std::vector<ParameterGroup> groups = options.groups;
  std::vector<std::string> trained;
  for (const PlannedParameter& planned : plan.parameters) {
    if (!planned.parameter.impl().frozen) trained.push_back(planned.name);
  }
  for (int index = 0; index < std::ssize(groups); ++index) {
    const ParameterGroup& group = groups[index];
    require_range(fmt::format("groups[{}].learning_rate_factor", index), group.learning_rate_factor, 0);
    require_range(fmt::format("groups[{}].weight_decay", index), group.weight_decay.value_or(0), 0);
    if (std::ranges::none_of(trained, [&](const auto& name) { return matches_name(group.match, name); })) {
      fail<InputError>("groups[{}].match: '{}' matches no trained parameter{}", index, group.match,
                       trained.empty() ? "" : fmt::format("; they have names like '{}'", trained.back()));
    }
    if (std::ranges::none_of(trained, [&](const auto& name) { return group_of(name, groups) == index; })) {
      fail<InputError>("groups[{}].match: earlier groups take all that '{}' matches; the first group that matches wins",
                       index, group.match);
    }
  }
  for (const PlannedParameter& planned : plan.parameters) {
    const double rate = planned.parameter.impl().least_learning_rate;
    if (options.learning_rate > 0 && rate > options.learning_rate)
      groups.push_back({.match = planned.name, .learning_rate_factor = rate / options.learning_rate});
  }
  groups.emplace_back();
  return groups;
}

/// Searches from the last parameter on, as the backward pass goes, so that it finds the cause rather than an effect.
std::string non_finite_gradient(std::span<const double> squares, std::span<const std::string> names) {
  for (std::size_t i = squares.size(); i-- > 0;) {
    if (!std::isfinite(squares[i])) return "the gradient of " + names[i];
  }
  return {};
}

}  // namespace

AdamStep adam_step(const EngineOptions& options, const UpdateInputs& inputs) {
  const double clip =
      options.max_grad_norm > 0 ? std::min(1.0, options.max_grad_norm / (inputs.grad_norm + kClipEpsilon)) : 1;
  const bool decoupled = options.optimizer == Optimizer::AdamW;
  const auto correction = [&](double beta) { return 1 - std::pow(beta, inputs.update); };
  const auto narrow = [](double value) { return static_cast<float>(value); };
  return {.gradient_factor = narrow(inputs.unscale * clip),
          .beta1 = narrow(options.adam_beta1),
          .one_minus_beta1 = narrow(1 - options.adam_beta1),
          .beta2 = narrow(options.adam_beta2),
          .one_minus_beta2 = narrow(1 - options.adam_beta2),
          .epsilon = narrow(options.adam_epsilon),
          .step_size = narrow(inputs.learning_rate / correction(options.adam_beta1)),
          .root_correction = narrow(1 / std::sqrt(correction(options.adam_beta2))),
          .weight_factor = narrow(decoupled ? 1 - inputs.learning_rate * inputs.weight_decay : 1),
          .gradient_decay = narrow(decoupled ? 0 : inputs.weight_decay),
          .key = RandomKey{options.seed}.with(StateRounding).with(inputs.update)};
}

ShardedAdam::ShardedAdam(const Placement& placement, const ModelPlan& plan, const EngineOptions& options)
    : options_(options),
      scaler_(options.loss_scaler, placement.policy.compute_dtype),
      groups_(checked_groups(options, plan)),
      store_(placement, plan, options.seed),
      steps_(placement.device, std::ssize(groups_)) {
  for (int unit = 0; unit < plan.units; ++unit) plan_launches(unit);
}

// No value depends on where a shard is cut, so groups need nothing of the kernel. Without any, a unit is one launch, or
// one for each piece if it is offloaded.
void ShardedAdam::plan_launches(int unit) {
  const Placement& placement = store_.placement();
  const auto with_patterns = std::span(groups_).first(groups_.size() - 1);
  for (const FlatBuffers& buffers : store_.units()[unit].buffers()) {
    const Shard& shard = *buffers.shard;
    const FlatLayout& layout = shard.layout();
    const auto group_at = [&](int index) { return group_of(buffers.weights[index]->name(), with_patterns); };
    for (int begin = 0, end = 0; begin < layout.size(); begin = end) {
      const int group = group_at(begin);
      while (end < layout.size() && group_at(end) == group) ++end;
      const BlockRange blocks = shard.range().within({layout.blocks_of(begin).begin, layout.blocks_of(end - 1).end});
      if (blocks.size() == 0) continue;
      const bool streams = buffers.are_matrices && placement.offloads();
      for (const BlockRange& piece : pieces_of(blocks, streams ? placement.piece_blocks : blocks.size())) {
        Slice slice{&buffers.gradient, piece.from(shard.range().begin), shard.adam_state(piece)};
        slice.state.decay = buffers.are_matrices;
        add_launch({.unit = unit, .group = group, .first = std::move(slice)});
      }
    }
  }
}

void ShardedAdam::add_launch(Launch launch) {
  Launch* last = launches_.empty() ? nullptr : &launches_.back();
  const bool are_vectors = !launch.first.state.decay;
  if (are_vectors && last != nullptr && last->unit == launch.unit && last->group == launch.group && !last->vectors) {
    last->vectors = std::move(launch.first);
  } else {
    launches_.push_back(std::move(launch));
  }
}

StepReport ShardedAdam::step(const MeasuredGradient& gradient) {
  StepReport report{.step = ++counters_.steps,
                    .grad_norm = std::numeric_limits<double>::quiet_NaN(),
                    .learning_rate = options_.learning_rate * schedule_factor(options_.schedule, counters_.updates),
                    .loss_scale = scaler_.scale(),
                    .skipped = true};
  const std::string non_finite = gradient.first_non_finite.empty()
                                     ? non_finite_gradient(gradient.squares, store_.trained_names())
                                     : gradient.first_non_finite;
  if (!non_finite.empty()) {
    report.skip_reason = non_finite + " is not finite";
    counters_.futile_skips += scaler_.can_shrink() ? 0 : 1;
    scaler_.update(/*overflowed=*/true);
  } else if (gradient.targets == 0) {
    report.skip_reason = "the step has no targets";
  } else {
    const double unscale = gradient.assumed_targets / (gradient.targets * scaler_.scale());
    report.skipped = false;
    report.grad_norm = std::sqrt(std::accumulate(gradient.squares.begin(), gradient.squares.end(), 0.0)) * unscale;
    update({.update = ++counters_.updates,
            .learning_rate = report.learning_rate,
            .unscale = unscale,
            .grad_norm = report.grad_norm});
    counters_.futile_skips = 0;
    scaler_.update(/*overflowed=*/false);
  }
  return report;
}

void ShardedAdam::update(const UpdateInputs& inputs) {
  for (int index = 0; index < std::ssize(groups_); ++index) {
    UpdateInputs of_group = inputs;
    of_group.learning_rate *= groups_[index].learning_rate_factor;
    of_group.weight_decay = groups_[index].weight_decay.value_or(options_.weight_decay);
    steps_.at(index).set(adam_step(options_, of_group));
  }

  const auto with_gradient = [](const Slice& slice) {
    op::AdamShard operands = slice.state;
    operands.gradient = blocks_of(slice.gradient->sum(), slice.blocks);
    return operands;
  };
  std::vector<UnitUpdate> updates;
  updates.reserve(launches_.size());
  for (const auto& [unit, group, first, vectors] : launches_) {
    updates.push_back({unit, {.shard = with_gradient(first), .step = steps_.at(group)}});
    if (vectors) updates.back().adamw.vectors = with_gradient(*vectors);
  }
  store_.update(updates);
}

void ShardedAdam::throw_if_diverged(const StepReport& report) const {
  if (counters_.futile_skips < kMostFutileSkips) return;
  fail<DivergenceError>(
      "training stopped at step {} after {} skipped steps in a row: {}. Try a lower learning_rate, "
      "bf16 in place of fp16, or fp8.exclude",
      counters_.steps, counters_.futile_skips, report.skip_reason);
}

void ShardedAdam::set_learning_rate(double rate) {
  store_.settle();
  const std::vector<double> rates = store_.placement().ranks->all_gather_value("setting the learning rate", rate);
  for (std::size_t rank = 0; rank < rates.size(); ++rank) {
    require_range("learning_rate", rates[rank], 0);
    if (rates[rank] != rates[0])
      fail<UsageError>("set_learning_rate: rank {} gave {}, but rank 0 gave {}", rank, rates[rank], rates[0]);
  }
  options_.learning_rate = rate;
}

}  // namespace fp8train
