// How long a run is, and what happens at which step.
#pragma once

#include <cstdint>

#include "config/config.hpp"
#include "fp8train/sampler.hpp"

namespace fp8train::trainer {

/// Steps count from 1.
struct RunPlan {
  std::int64_t steps_per_epoch = 0;
  std::int64_t total_steps = 0;
  std::int64_t warmup_steps = 0;
  std::int64_t logging_steps = 0;
  std::int64_t eval_steps = 0;
  std::int64_t save_steps = 0;  ///< 0 for no checkpoints.
  bool evaluates_start = false;

  bool logs(std::int64_t step, bool skipped) const {
    return logging_steps > 0 && (step % logging_steps == 0 || step == total_steps || skipped);
  }
  /// The last step is left out: its evaluation waits until the model is saved.
  bool evaluates_midway(std::int64_t step) const {
    return eval_steps > 0 && step % eval_steps == 0 && step < total_steps;
  }
};

SamplerOptions sampler_options(const RunConfig& config);

RunPlan make_plan(const RunConfig& config, std::int64_t steps_per_epoch);

/// The config's options, with the plan's lengths in the schedule, and the savings that are set to true.
EngineOptions engine_options(const RunConfig& config, const RunPlan& plan);

/// One sentence for each setting that the run's length makes pointless.
std::vector<std::string> plan_warnings(const RunConfig& config, const RunPlan& plan);

}  // namespace fp8train::trainer
