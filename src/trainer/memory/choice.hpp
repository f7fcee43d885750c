// What `auto` comes to: the cheapest savings with which a job fits.
#pragma once

#include <functional>
#include <span>

#include "trainer/memory/room.hpp"
#include "trainer/memory/simulation.hpp"

namespace fp8train::trainer {

inline bool fits(const MemoryPlan& plan, const Limits& limits) {
  return plan.peak_memory_bytes <= limits.device_bytes && plan.host_memory_bytes <= limits.host_bytes;
}

/// The plan of the cheapest of `allowed` that fits in `room.target`, or else of the one that comes closest. Each set
/// must come before its supersets, and `plan_with` is asked for it once at most.
MemoryPlan choose_savings(std::span<const Savings> allowed, const std::function<MemoryPlan(Savings)>& plan_with,
                          const Room& room);

/// The same for training, among all that the config allows.
MemoryPlan plan_training(Simulation& simulation, const Room& room, Observer& observer);

}  // namespace fp8train::trainer
