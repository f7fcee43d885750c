#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "fp8train/config.hpp"
#include "fp8train/engine.hpp"

namespace fp8train {

/// What an evaluation found.
struct EvaluationReport {
  std::int64_t step = 0;           ///< The steps before it.
  double loss = 0;                 ///< The mean over all targets of the validation data.
  std::optional<double> accuracy;  ///< From 0 to 1, for `task: mnist`. For `task: dpo`, the reward accuracy.
};

/// How a job reports its progress. Any may be empty. All but the last are called on rank 0 alone. Each text
/// is one line, and safe to print.
struct Callbacks {
  std::function<void(const std::string&)> on_info;             ///< Such as of a download or a checkpoint.
  std::function<void(const std::string&)> on_warning;          ///< Such as of dropped examples or a skipped step.
  std::function<void(const StepReport&)> on_step;              ///< After every step, logged or not.
  std::function<void(const EvaluationReport&)> on_evaluation;  ///< After every evaluation.
  /// Asked on every rank after every step. If any says yes, all save a checkpoint and stop.
  std::function<bool()> should_stop;
};

/// How train() ended.
struct TrainResult {
  bool finished = false;              ///< The model is in `output_dir`. Otherwise it was stopped, and a checkpoint is.
  std::int64_t steps = 0;             ///< Those before a resume included.
  std::vector<std::string> warnings;  ///< On rank 0, all that were for Callbacks::on_warning, even if it is not set.
};

/// Collective: runs a job, or what is left of it, as the program `fp8train` does, but installs no signal handler.
/// What is wrong with the config or its files throws InputError before any step, and before a file is replaced.
TrainResult train(const Config& config, const Callbacks& callbacks = {});

}  // namespace fp8train
