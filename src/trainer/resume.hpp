// Where a run starts: at its first step, from a checkpoint, or not at all. These functions are pure: they touch no
// file and no other rank.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "trainer/checkpoints.hpp"

namespace fp8train::trainer {

struct FoundCheckpoint {
  enum class Condition : std::uint8_t {
    Intact,    ///< As far as is known. Only loading it verifies the weights.
    Damaged,   ///< So an older one is the best there is.
    Unusable,  ///< It may be intact, but is unreadable, of a newer format or of another base model.
    Foreign,   ///< Another program's.
  };

  std::filesystem::path folder;
  Condition condition = Condition::Intact;
  std::string problem;  ///< Unless it is intact.
  SavedRun run;         ///< If it is.
  bool is_in_output_dir = true;
  bool began_from_output_dir = false;  ///< Its run took its first weights from there.
};

/// What a run finds in output_dir.
struct FolderState {
  std::filesystem::path path;
  std::vector<FoundCheckpoint> checkpoints;  ///< Newest first.
  std::optional<FoundCheckpoint> named;      ///< By resume_from_checkpoint.
  std::optional<RunProgress> finished;       ///< Of the run whose model and summary are there.
  bool holds_model = false;
  bool holds_source_model = false;                  ///< That model is the one which this run would start from.
  std::optional<std::filesystem::path> model_file;  ///< One that saving a model would replace or remove.

  /// Records what loading a checkpoint has shown.
  void rule_out(const std::filesystem::path& checkpoint, FoundCheckpoint::Condition condition,
                const std::string& problem);
};

struct Start {
  RunProgress progress;
  /// How many steps of the reports and checkpoints in output_dir are this run's own.
  std::int64_t steps_in_folder = 0;
};

struct Decision {
  enum class Action : std::uint8_t { Begin, Resume, AlreadyFinished, Refuse };

  Action action = Action::Begin;
  std::filesystem::path checkpoint;  ///< To resume from.
  Start start;
  std::string refusal;
  std::vector<std::string> warnings;  ///< Of checkpoints that were passed over.
};

/// `config` is resolved, and `identity` and `total_steps` are those of its run.
Decision decide_start(const FolderState& folder, const RunConfig& config, const RunIdentity& identity,
                      std::int64_t total_steps);

/// Why a run may not write a new history into the folder, if it may not. It needs neither the data nor the model.
std::optional<std::string> new_run_refusal(const FolderState& folder, const RunConfig& config);

/// The run that `config` would continue, if any, as far as that can be told without the data.
std::optional<RunIdentity> run_to_continue(const FolderState& folder, const RunConfig& config);

}  // namespace fp8train::trainer
