#pragma once

#include <optional>

#include "config/config.hpp"
#include "trainer/observer.hpp"
#include "trainer/progress.hpp"

namespace fp8train::job {

enum class Ending : std::uint8_t {
  Finished,
  /// An observer asked to stop, and there is a checkpoint of the last step.
  Stopped,
  /// output_dir held this run's finished model, and nothing was done.
  FinishedEarlier,
};

struct RunResult {
  Ending ending = Ending::Finished;
  Progress progress;
  std::int64_t peak_memory_bytes = 0;          ///< Of the fullest rank.
  std::optional<EvaluationResult> evaluation;  ///< Of the model as it was saved.
};

/// Collective: runs a whole job, or what is left of it, and writes the model and its reports to output_dir.
/// Whatever is wrong with the config or its files throws InputError before any step, and before a file is replaced.
RunResult train(const Config& config, Observer& observer);

}  // namespace fp8train::job
