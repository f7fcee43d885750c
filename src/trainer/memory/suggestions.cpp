#include "trainer/memory/suggestions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <utility>

#include "trainer/memory/choice.hpp"

namespace fp8train::trainer {
namespace {

// ---- Ways to save memory. Each takes one more step of its kind and returns it as overrides, or returns nothing.

using Change = std::optional<std::string>;

template <std::size_t Kind>
Change allow(RunConfig& config, const PlannedJob& /*job*/) {
  std::optional<bool>& value = config.memory.*kSavingKinds[Kind].key;
  if (value != false) return std::nullopt;
  value.reset();
  return fmt::format("--{} auto", kSavingKinds[Kind].name);
}

Change shard_more(RunConfig& config, const PlannedJob& job) {
  if (job.world_size == 1 || config.engine.zero_stage == 3) return std::nullopt;
  return fmt::format("--zero_stage {}", ++config.engine.zero_stage);
}

/// By the batch's least factor, so that a step takes the same examples.
Change split_batch(RunConfig& config, const PlannedJob& /*job*/) {
  std::int64_t& batch = config.per_device_train_batch_size;
  int& accumulation = config.engine.gradient_accumulation_steps;
  for (int factor = 2; factor <= batch && factor <= std::numeric_limits<int>::max() / accumulation; ++factor) {
    if (batch % factor != 0) continue;
    return fmt::format("--per_device_train_batch_size {} --gradient_accumulation_steps {}", batch /= factor,
                       accumulation *= factor);
  }
  return std::nullopt;
}

Change lower_precision(RunConfig& config, const PlannedJob& /*job*/) {
  EngineOptions& engine = config.engine;
  const bool was_fp8 = std::exchange(engine.precision, Precision::FP8) == Precision::FP8;
  if (was_fp8 && engine.opt_level == OptLevel::O4) return std::nullopt;
  engine.opt_level = was_fp8 && engine.opt_level == OptLevel::O2 ? OptLevel::O4 : OptLevel::O2;
  return fmt::format("--precision fp8 --fp8.opt_level O{}", static_cast<int>(engine.opt_level));
}

Change use_lora(RunConfig& config, const PlannedJob& /*job*/) {
  constexpr int kUsualRank = 16;
  if (config.lora_r > 0 || config.from_scratch || !config.task.is_language_model) return std::nullopt;
  return fmt::format("--lora_r {}", config.lora_r = kUsualRank);
}

/// First those that leave the training as it is, and among them the cheapest.
constexpr std::array kChanges = {shard_more, allow<0>,    allow<1>,        allow<2>,
                                 allow<3>,   split_batch, lower_precision, use_lora};

/// 1 for a plan that fits.
double excess_of(const MemoryPlan& plan, const Limits& limits) {
  const auto excess = [](std::int64_t bytes, std::int64_t limit) {
    return std::max(1.0, static_cast<double>(bytes) / static_cast<double>(std::max<std::int64_t>(limit, 1)));
  };
  return excess(plan.peak_memory_bytes, limits.device_bytes) * excess(plan.host_memory_bytes, limits.host_bytes);
}

/// While the device is too small even with all savings, there is no need to try fewer.
MemoryPlan quick_plan(Simulation simulation, const Room& room) {
  const MemoryPlan with_all =
      simulation.training(Savings::allowed_by(simulation.config().memory, simulation.job().device.gpu).back());
  Observer silent;
  return with_all.peak_memory_bytes > room.target.device_bytes ? with_all : plan_training(simulation, room, silent);
}

}  // namespace

std::vector<Suggestion> find_suggestions(RunConfig config, const PlannedJob& job, Task& task, const MemoryPlan& plan,
                                         const Room& room) {
  constexpr double kWorthwhile = 0.97;
  std::vector<Suggestion> suggestions;
  MemoryPlan best = plan;
  for (const auto next_change : kChanges) {
    RunConfig changed = config;
    while (!fits(best, room.target)) {
      const Change change = next_change(changed, job);
      if (!change) break;
      const MemoryPlan trial = quick_plan({changed, job, task}, room);
      if (!fits(trial, room.target) && excess_of(trial, room.target) > kWorthwhile * excess_of(best, room.target))
        continue;
      config = changed;
      best = suggestions.emplace_back(Suggestion{*change, trial}).memory;
    }
  }
  return suggestions;
}

}  // namespace fp8train::trainer
