// How long a run is, and what happens at which step.
#pragma once

#include <cstdint>

#include "config/config.hpp"
#include "fp8train/sampler.hpp"

namespace fp8train::job {

/// Steps count from 1.
struct Plan {
  std::int64_t steps_per_epoch = 0;
  std::int64_t total_steps = 0;
  std::int64_t warmup_steps = 0;
  std::int64_t logging_steps = 0;
  std::int64_t eval_steps = 0;
  std::int64_t save_steps = 0;  ///< 0 for no checkpoints.

  bool logs(std::int64_t step, bool skipped) const {
    return logging_steps > 0 && (step % logging_steps == 0 || step == total_steps || skipped);
  }
  /// The last step is left out: its evaluation waits until the model is saved.
  bool evaluates_midway(std::int64_t step) const {
    return eval_steps > 0 && step % eval_steps == 0 && step < total_steps;
  }
};

SamplerOptions sampler_options(const Config& config);

Plan make_plan(const Config& config, std::int64_t steps_per_epoch);

/// The config's options, with the plan's lengths in the schedule.
EngineOptions engine_options(const Config& config, const Plan& plan);

/// One sentence for each setting that the run's length makes pointless.
std::vector<std::string> plan_warnings(const Config& config, const Plan& plan);

}  // namespace fp8train::job
