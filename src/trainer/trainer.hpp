// A training run from start to end.
#pragma once

#include <optional>

#include "config/config.hpp"
#include "trainer/checkpoints.hpp"
#include "trainer/memory/run_memory.hpp"
#include "trainer/observer.hpp"

namespace fp8train::trainer {

enum class Ending : std::uint8_t {
  Finished,
  /// An observer asked to stop, and there is a checkpoint of the last step.
  Stopped,
  /// output_dir held this run's finished model, and nothing was done.
  FinishedEarlier,
};

struct RunResult {
  Ending ending = Ending::Finished;
  RunProgress progress;
  std::int64_t peak_memory_bytes = 0;          ///< The highest of any rank.
  std::optional<EvaluationResult> evaluation;  ///< Of the model as it was saved.
  RunMemory memory;                            ///< The plan that it took, unless it had finished earlier.
};

/// Collective: runs a job, or what is left of it, and writes the model and its reports to output_dir.
/// Whatever is wrong with the config or its files throws InputError before any step, and before a file is replaced.
/// A job that cannot fit throws OutOfMemoryError before it reads weights. `room` takes the place of the free memory.
RunResult train(const RunConfig& config, Observer& observer, const std::optional<Room>& room = {});

}  // namespace fp8train::trainer
