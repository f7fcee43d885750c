// What would make a job fit, where `auto` cannot.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trainer/memory/room.hpp"
#include "trainer/memory/simulation.hpp"

namespace fp8train::trainer {

/// A change of keys, and the plan with it and those before it.
struct Suggestion {
  std::string change;  ///< "--zero_stage 3"
  MemoryPlan memory;
};

/// For a job whose plan is `plan`. They end with the first that fits in `room.target`, if any does.
std::vector<Suggestion> find_suggestions(RunConfig config, const PlannedJob& job, Task& task, const MemoryPlan& plan,
                                         const Room& room);

}  // namespace fp8train::trainer
