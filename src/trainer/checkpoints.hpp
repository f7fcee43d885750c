// A run's checkpoint-STEP folders: what the trainer adds to the Engine's files, when they are written, and which stay.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "comm/waiting.hpp"
#include "config/config.hpp"
#include "fp8train/engine.hpp"
#include "fp8train/runtime.hpp"
#include "trainer/observer.hpp"

namespace fp8train::trainer {

/// The evaluation with the lowest loss so far, if the run compares them. That of step 0 is never among them.
struct BestEvaluation {
  std::int64_t step = 0;  ///< 0 if there is none.
  double loss = 0;
  std::int64_t later = 0;      ///< The evaluations since.
  std::int64_t last_step = 0;  ///< Of the last one that was compared.
  bool is_forgotten = false;   ///< By a run that resumes, which then starts comparing with its first weights.
};

/// How far a run has got, over all ranks and all the processes that have worked on it.
struct RunProgress {
  std::int64_t step = 0;
  std::int64_t skipped_steps = 0;
  std::int64_t num_tokens = 0;
  double seconds = 0;  ///< Spent in steps.
  BestEvaluation best;
  bool stopped_early = false;  ///< By early_stopping_patience. Only a summary records it.
};

/// Rises when a release makes other examples of the same rows, so that a checkpoint's fingerprint may no longer match.
inline constexpr std::int64_t kDataRules = 2;

/// What tells one run from another. With these, the step alone gives the position in the data.
struct RunIdentity {
  std::string config;      ///< As YAML.
  std::string model_keys;  ///< As in ModelInfo::config_keys.
  std::string data_fingerprint;
  std::int64_t global_batch_size = 0;
  std::string date;         ///< When it began, as YYYY-MM-DD, since a chat template may put that into the data.
  std::string commit;       ///< Of a model on the hub, whose branch may have moved since.
  std::string data_commit;  ///< The same of a data set.
  std::int64_t data_rules = kDataRules;
  std::string validation_fingerprint;  ///< Only losses on the same data can be compared.
};

struct SavedRun {
  RunIdentity identity;
  RunProgress progress;
};

/// Throws DamagedCheckpointError, or another InputError if the trainer did not write the checkpoint, or a newer one
/// did.
SavedRun read_saved_run(const std::filesystem::path& checkpoint);

struct NumberedFolder {
  std::int64_t step = 0;
  std::filesystem::path path;
};

std::filesystem::path checkpoint_folder(const std::filesystem::path& output_dir, std::int64_t step);

/// Newest first. It goes by their names alone, so they may be damaged or another program's.
std::vector<NumberedFolder> list_checkpoints(const std::filesystem::path& output_dir);

/// Makes way for a run that starts after `step`. Later checkpoints get a name that no run looks at, but a run that
/// starts from nothing, which takes overwrite_output_dir, removes those that are ours.
void clear_checkpoints_after(std::int64_t step, const std::filesystem::path& output_dir, Observer& observer);

/// What a run has yet to save.
struct PendingSaves {
  std::int64_t checkpoints = 0;
  std::int64_t model_bytes = 0;  ///< The trained parameters in save_dtype.
};

/// About what one checkpoint takes. `config` is resolved, here and below.
std::int64_t checkpoint_bytes(const RunConfig& config, std::int64_t model_bytes);

/// Warns if the disk of output_dir lacks room for the most that the run will keep at once.
void check_room_for_checkpoints(const RunConfig& config, const PendingSaves& pending, Observer& observer);

/// How long a run may train after an attempt to save, before the clock asks for another. Nothing if it never does.
std::optional<Seconds> time_until_next_save(const RunConfig& config, Seconds attempt_took, bool attempt_failed);

/// What a checkpoint is for.
enum class Retention : std::uint8_t {
  Kept,     ///< Until save_total_limit newer ones exist.
  Interim,  ///< Only against a crash, so the next one replaces it.
};

/// Saves a run's checkpoints, and removes the old ones. The members that are not const are collective.
class CheckpointWriter {
 public:
  /// `attachments` are the task's, and `saved_step` is that of the newest checkpoint in output_dir, or 0. The clock
  /// runs from `unsaved_work`. What it is given by reference must outlive it.
  CheckpointWriter(RunConfig config, RunIdentity identity, const Attachments& attachments, std::int64_t saved_step,
                   const Runtime& runtime, Observer& observer, Stopwatch unsaved_work = {});

  std::int64_t saved_step() const { return saved_step_; }
  bool is_interim() const { return !interim_steps_.empty() && interim_steps_.back() == saved_step_; }
  /// Whether this rank's clock asks for a checkpoint.
  bool is_overdue() const { return pause_ && since_attempt_.elapsed() >= *pause_; }

  /// Does nothing if the step is saved already.
  void save(const Engine& engine, const RunProgress& progress, Retention retention);
  /// Keeps this step's checkpoint whatever save_total_limit says, in place of the one that was kept so. 0 keeps none.
  void pin(std::int64_t step) { pinned_step_ = step; }
  /// Removes the checkpoints that the newest one makes needless.
  void remove_older();
  /// The same, and all interim ones, even the newest and the pinned one: the weights that matter are safe elsewhere.
  void remove_interim();

  /// Repeats a collective `save` while the disk is full, for ten minutes. For when the weights are about to be lost.
  void retry_on_full_disk(const std::function<void()>& save);
  /// Removes the checkpoint that the next one would have displaced, unless it is the only one.
  void make_room();

 private:
  void keep_newest(std::int64_t count) const;
  void remove(std::int64_t step) const;

  RunConfig config_;
  RunIdentity identity_;
  const Attachments& attachments_;
  const Runtime& runtime_;
  Observer& observer_;
  std::int64_t saved_step_;
  std::int64_t pinned_step_ = 0;
  std::vector<std::int64_t> interim_steps_;
  Stopwatch since_attempt_;
  std::optional<Seconds> pause_;
};

}  // namespace fp8train::trainer
