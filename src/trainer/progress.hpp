// What the trainer adds to a checkpoint. docs/cli.md has the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "fp8train/engine.hpp"

namespace fp8train::job {

/// How far a run has got, over all ranks and all the processes that have worked on it.
struct Progress {
  std::int64_t step = 0;
  std::int64_t skipped_steps = 0;
  std::int64_t num_tokens = 0;
  double seconds = 0;  ///< Spent in steps.
};

/// Rises when a release makes other examples of the same rows, so that a checkpoint's fingerprint may no longer match.
inline constexpr std::int64_t kDataRules = 2;

/// What tells one run from another. With these, the step alone gives the position in the data.
struct RunIdentity {
  std::string config;      ///< As YAML.
  std::string model_keys;  ///< As Task::model_keys() gives them.
  std::string data_fingerprint;
  std::int64_t global_batch_size = 0;
  std::string date;    ///< When it began, as YYYY-MM-DD, since a chat template may put that into the data.
  std::string commit;  ///< Of a model on the hub, whose branch may have moved since.
  std::int64_t data_rules = kDataRules;
};

struct SavedRun {
  RunIdentity identity;
  Progress progress;
};

Attachments to_attachments(const SavedRun& run);

/// Throws DamagedCheckpointError, or another InputError if the trainer did not write the checkpoint, or a newer one
/// did.
SavedRun read_saved_run(const std::filesystem::path& checkpoint);

}  // namespace fp8train::job
