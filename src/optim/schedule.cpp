#include "optim/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace fp8train {
namespace {

double ratio(std::int64_t part, std::int64_t total) {
  return std::min(static_cast<double>(part) / static_cast<double>(std::max<std::int64_t>(total, 1)), 1.0);
}

/// From 1 down to 0.
double half_cosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

double deepspeed_factor(const ScheduleOptions& schedule, std::int64_t updates) {
  // DeepSpeed's counter starts at -1 and moves after each update, so the first two updates have the same rate.
  const std::int64_t t = std::max<std::int64_t>(updates - 1, 0);
  const std::int64_t warmup = std::max<std::int64_t>(schedule.warmup_steps, 2);
  const std::int64_t decay = schedule.total_steps - warmup;
  if (t < warmup) {
    const double risen =
        schedule.warmup_type == WarmupType::Log ? std::log(t + 1) / std::log(warmup) : ratio(t, warmup);
    return std::lerp(schedule.warmup_min_ratio, 1.0, risen);
  }
  if (schedule.type == ScheduleType::WarmupDecay)
    return std::lerp(schedule.warmup_min_ratio, 1.0, ratio(std::max<std::int64_t>(schedule.total_steps - t, 0), decay));
  if (schedule.type == ScheduleType::WarmupCosine)
    return std::lerp(schedule.cos_min_ratio, 1.0, half_cosine(ratio(t + 1 - warmup, decay)));
  return 1;
}

}  // namespace

double schedule_factor(const ScheduleOptions& schedule, std::int64_t updates) {
  if (is_deepspeed_schedule(schedule.type)) return deepspeed_factor(schedule, updates);
  if (schedule.type != ScheduleType::Constant && updates < schedule.warmup_steps) {
    return ratio(updates, schedule.warmup_steps);
  }
  const double progress = ratio(updates - schedule.warmup_steps, schedule.total_steps - schedule.warmup_steps);
  switch (schedule.type) {
    case ScheduleType::Linear:
      return 1 - progress;
    case ScheduleType::Cosine:
      return half_cosine(progress);
    case ScheduleType::Step:
      return std::pow(schedule.gamma, updates / schedule.steps_per_epoch);
    default:
      break;
  }
  return 1;
}

}  // namespace fp8train
