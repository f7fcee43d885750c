#include "trainer/plan.hpp"

#include <cmath>

#include "core/check.hpp"
#include "trainer/format.hpp"
#include "trainer/memory/savings.hpp"

namespace fp8train::trainer {
namespace {

/// Rounds up, as transformers does, but not for the sake of a rounding error: 0.07 × 100 is 7.
std::int64_t share_of(double share, std::int64_t steps) {
  constexpr double kJustBelowOne = 1 - 1e-14;
  return static_cast<std::int64_t>(std::ceil(share * static_cast<double>(steps) * kJustBelowOne));
}

}  // namespace

SamplerOptions sampler_options(const RunConfig& config) {
  return {.batch_size = config.per_device_train_batch_size,
          .gradient_accumulation_steps = config.engine.gradient_accumulation_steps,
          .shuffle = config.shuffle,
          .seed = config.engine.seed};
}

RunPlan make_plan(const RunConfig& config, std::int64_t steps_per_epoch) {
  const ScheduleOptions& schedule = config.engine.schedule;
  const StepShares& shares = config.step_shares;
  const std::int64_t total = config.max_steps.value_or(share_of(config.num_train_epochs, steps_per_epoch));
  const auto steps = [total](std::int64_t count, double share) { return share > 0 ? share_of(share, total) : count; };
  RunPlan plan = {.steps_per_epoch = steps_per_epoch,
                  .total_steps = total,
                  .logging_steps = steps(config.logging_steps, shares.logging),
                  .eval_steps = config.eval_steps ? steps(*config.eval_steps, shares.eval) : steps_per_epoch,
                  .save_steps = steps(config.save_steps, shares.save)};
  plan.evaluates_start = config.eval_on_start.value_or(plan.eval_steps > 0);
  if (schedule.type != ScheduleType::Constant)
    plan.warmup_steps = steps(schedule.warmup_steps, schedule.warmup_steps > 0 ? shares.warmup : config.warmup_ratio);
  return plan;
}

EngineOptions engine_options(const RunConfig& config, const RunPlan& plan) {
  EngineOptions options = Savings::asked_by(config.memory).applied_to(config.engine);
  options.schedule.warmup_steps = plan.warmup_steps;
  options.schedule.total_steps = config.lr_decay_steps.value_or(plan.total_steps);
  options.schedule.steps_per_epoch = plan.steps_per_epoch;
  return options;
}

std::vector<std::string> plan_warnings(const RunConfig& config, const RunPlan& plan) {
  const ScheduleOptions& schedule = config.engine.schedule;
  std::vector<std::string> warnings;
  if (plan.warmup_steps >= plan.total_steps)
    warnings.push_back(fmt::format("{} covers all {} steps, so the rate never reaches learning_rate",
                                   config.where(schedule.warmup_steps > 0 ? "warmup_steps" : "warmup_ratio"),
                                   plan.total_steps));
  if (schedule.type == ScheduleType::Step && (schedule.gamma == 1 || plan.total_steps <= plan.steps_per_epoch))
    warnings.push_back(fmt::format("{} step never lowers the rate: {}", config.where("lr_scheduler_type"),
                                   schedule.gamma == 1 ? "lr_gamma is 1" : "the run ends with its first epoch"));
  const std::int64_t midway = plan.eval_steps > 0 ? (plan.total_steps - 1) / plan.eval_steps : 0;
  const auto warn_of_evaluations = [&](std::string_view key) {
    warnings.push_back(fmt::format("{} has no effect: the run has {} before its last step; lower eval_steps",
                                   config.where(key), counted(midway, "evaluation")));
  };
  if (config.load_best_model_at_end && midway == 0) warn_of_evaluations("load_best_model_at_end");
  if (config.early_stopping_patience >= midway) warn_of_evaluations("early_stopping_patience");
  return warnings;
}

}  // namespace fp8train::trainer
