// A run's memory plan, which it makes before it reads weights.
#pragma once

#include "trainer/memory/room.hpp"
#include "trainer/memory/simulation.hpp"

namespace fp8train::trainer {

struct RunMemory {
  MemoryPlan training;
  /// If runs_saved_model(): in the serving precision, or else, for want of room, in that of training.
  MemoryPlan saved_model;
  Precision saved_precision = Precision::FP32;
};

/// Whether a run ends by loading its result.
bool runs_saved_model(const RunConfig& config, const DataInfo& data);

/// What a job would take in this room, whether it fits or not.
RunMemory plan_memory(Simulation& simulation, const Task& task, const Room& room, Observer& observer);

/// Collective: all ranks get the same plan, and the observer hears what it has turned on. Throws OutOfMemoryError, with
/// what would help, if the job cannot fit.
RunMemory plan_run_memory(const RunConfig& config, const Runtime& runtime, Task& task, const Room& room,
                          Observer& observer);

/// Collective, once the model is loaded: pins the rest of the plan's host memory, so that no step can fail to.
void pin_planned_memory(const Runtime& runtime, const MemoryPlan& plan);

}  // namespace fp8train::trainer
