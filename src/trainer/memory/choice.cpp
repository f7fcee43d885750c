#include "trainer/memory/choice.hpp"

#include <algorithm>
#include <optional>
#include <vector>

namespace fp8train::trainer {
namespace {

/// If no savings meet the limit, those that lower the peak by less than this share are left off.
constexpr double kNegligibleShare = 0.01;

class Candidates {
 public:
  Candidates(std::span<const Savings> allowed, const std::function<MemoryPlan(Savings)>& plan_with)
      : allowed_(allowed), plan_with_(plan_with) {}

  /// It has no saving that it could do without.
  std::optional<MemoryPlan> cheapest_within(const Limits& limits) {
    std::vector<MemoryPlan> fitting;
    for (const Savings savings : allowed_) {
      if (std::ranges::any_of(fitting, [&](const MemoryPlan& fewer) { return savings.includes(fewer.savings); }))
        continue;
      if (const MemoryPlan plan = plan_of(savings); fits(plan, limits)) fitting.push_back(plan);
    }
    if (fitting.empty()) return std::nullopt;
    return std::ranges::min(fitting, {}, &MemoryPlan::step_seconds);
  }

  /// Of those so far.
  std::int64_t least_peak() const {
    return std::ranges::min(plans_, {}, &MemoryPlan::peak_memory_bytes).peak_memory_bytes;
  }

 private:
  MemoryPlan plan_of(Savings savings) {
    const auto known = std::ranges::find(plans_, savings, &MemoryPlan::savings);
    return known != plans_.end() ? *known : plans_.emplace_back(plan_with_(savings));
  }

  std::span<const Savings> allowed_;
  const std::function<MemoryPlan(Savings)>& plan_with_;
  std::vector<MemoryPlan> plans_;
};

}  // namespace

MemoryPlan choose_savings(std::span<const Savings> allowed, const std::function<MemoryPlan(Savings)>& plan_with,
                          const Room& room) {
  Candidates candidates(allowed, plan_with);
  if (const auto plan = candidates.cheapest_within(room.target)) return *plan;

  // The reserves have to give: first the host's, where the plan is exact, and then the device's.
  const std::int64_t least = candidates.least_peak();
  const auto near_least = static_cast<std::int64_t>((1 + kNegligibleShare) * static_cast<double>(least));
  const std::int64_t device =
      std::max(room.target.device_bytes, std::clamp(room.hard_limit.device_bytes, least, near_least));
  for (const Limits& limits :
       {Limits{std::min(device, room.hard_limit.device_bytes), room.hard_limit.host_bytes}, room.hard_limit}) {
    if (const auto plan = candidates.cheapest_within(limits)) return *plan;
  }
  return candidates.cheapest_within({.device_bytes = least > room.hard_limit.device_bytes ? near_least : device})
      .value_or(MemoryPlan());
}

MemoryPlan plan_training(Simulation& simulation, const Room& room, Observer& observer) {
  const std::vector<Savings> allowed = Savings::allowed_by(simulation.config().memory, simulation.job().device.gpu);
  std::int64_t tried = 0;
  const auto plan_with = [&](Savings savings) {
    observer.on_progress("planning the memory", tried++, std::ssize(allowed));
    return simulation.training(savings);
  };
  return choose_savings(allowed, plan_with, room);
}

}  // namespace fp8train::trainer
