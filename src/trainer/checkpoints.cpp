#include "trainer/checkpoints.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/check.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "trainer/format.hpp"
#include "trainer/output_dir.hpp"
#include "zero/storage_policy.hpp"

namespace fp8train::trainer {
namespace {

constexpr const char* kStateFile = "trainer_state.json";
constexpr const char* kConfigFile = "resolved_config.yaml";
constexpr std::int64_t kVersion = 1;

std::int64_t count_in(const JsonFields& fields, std::string_view key) {
  const auto count = fields.get<std::int64_t>(key);
  if (count < 0) fields.reject(key, "must not be negative");
  return count;
}

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";

Attachments to_attachments(const SavedRun& run) {
  Json state = {{"version", kVersion},
                {"step", run.progress.step},
                {"skipped_steps", run.progress.skipped_steps},
                {"num_tokens", run.progress.num_tokens},
                {"train_seconds", run.progress.seconds},
                {"date", run.identity.date},
                {"commit", run.identity.commit},
                {"data_commit", run.identity.data_commit},
                {"data_rules", run.identity.data_rules},
                {"model_config", parse_json(run.identity.model_keys, kStateFile)},
                {"data_fingerprint", run.identity.data_fingerprint},
                {"global_batch_size", run.identity.global_batch_size}};
  if (const BestEvaluation& best = run.progress.best; best.last_step > 0) {
    state["best"] = {{"step", best.step},
                     {"eval_loss", best.loss},
                     {"later_evaluations", best.later},
                     {"last_step", best.last_step},
                     {"data_fingerprint", run.identity.validation_fingerprint}};
  }
  return {{kStateFile, state.dump(2) + '\n'}, {kConfigFile, run.identity.config}};
}

std::string name_of(std::int64_t step) { return fmt::format("{}{}", kPrefix, step); }

/// 0 for any name that name_of() does not give.
std::int64_t step_in(std::string_view name) {
  std::int64_t step = 0;
  if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
  return step > 0 && name == name_of(step) ? step : 0;
}

/// A link leads to a checkpoint that belongs elsewhere.
bool is_ours(const fs::path& folder) {
  std::error_code ignored;
  return !fs::is_symlink(folder, ignored) && is_checkpoint(folder);
}

fs::path set_aside(const fs::path& folder) {
  fs::path aside = folder.string() + ".unused";
  for (int count = 2; is_taken(aside); ++count) aside = fmt::format("{}.unused{}", folder.string(), count);
  rename_path(folder, aside);
  return aside;
}

}  // namespace

SavedRun read_saved_run(const std::filesystem::path& checkpoint) {
  const Attachments attachments = read_attachments(checkpoint);
  for (const char* name : {kStateFile, kConfigFile}) {
    if (!attachments.contains(name))
      fail<InputError>("{} has no {}, so another program saved it", checkpoint.string(), name);
  }
  const std::string where = checkpoint / kStateFile;
  const Json json = parse_json(attachments.at(kStateFile), where);
  const JsonFields state(json, where);
  if (const auto version = state.get<std::int64_t>("version"); version != kVersion)
    fail<InputError>("{} has version {}, but this fp8train reads {}; use a newer one", where, version, kVersion);
  SavedRun run = {.identity = {.config = attachments.at(kConfigFile),
                               .model_keys = state.object("model_config").json().dump(),
                               .data_fingerprint = state.get<std::string>("data_fingerprint"),
                               .global_batch_size = count_in(state, "global_batch_size"),
                               .date = state.get<std::string>("date"),
                               .commit = state.get_or<std::string>("commit", ""),
                               .data_commit = state.get_or<std::string>("data_commit", ""),
                               .data_rules = state.get_or<std::int64_t>("data_rules", 1)},
                  .progress = {.step = count_in(state, "step"),
                               .skipped_steps = count_in(state, "skipped_steps"),
                               .num_tokens = count_in(state, "num_tokens"),
                               .seconds = state.get<double>("train_seconds")}};
  if (!json.contains("best")) return run;
  const JsonFields best = state.object("best");
  run.identity.validation_fingerprint = best.get<std::string>("data_fingerprint");
  run.progress.best = {.step = count_in(best, "step"),
                       .loss = best.get<double>("eval_loss"),
                       .later = count_in(best, "later_evaluations"),
                       .last_step = count_in(best, "last_step")};
  return run;
}

fs::path checkpoint_folder(const fs::path& output_dir, std::int64_t step) { return output_dir / name_of(step); }

std::vector<NumberedFolder> list_checkpoints(const fs::path& output_dir) {
  std::vector<NumberedFolder> folders;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(output_dir, error)) {
    if (const std::int64_t step = step_in(entry.path().filename().string()); step > 0)
      folders.push_back({.step = step, .path = entry.path()});
  }
  if (error) fail<InputError>("cannot list {}: {}", output_dir.string(), error.message());
  std::ranges::sort(folders, std::greater(), &NumberedFolder::step);
  return folders;
}

void clear_checkpoints_after(std::int64_t step, const fs::path& output_dir, Observer& observer) {
  std::vector<NumberedFolder> folders = list_checkpoints(output_dir);
  std::erase_if(folders, [&](const NumberedFolder& folder) { return folder.step <= step; });
  for (const NumberedFolder& folder : folders) {
    if (step == 0 && is_ours(folder.path)) {
      remove_checkpoint(folder.path);
      observer.on_info(fmt::format("removed {}, as overwrite_output_dir allows", folder.path.string()));
    } else {
      observer.on_warning(fmt::format("renamed {} to {}, since this run has yet to reach that step",
                                      folder.path.string(), set_aside(folder.path).filename().string()));
    }
  }
}

std::int64_t checkpoint_bytes(const RunConfig& config, std::int64_t model_bytes) {
  const StateFormat format = storage_policy(config.engine).matrices;
  return model_bytes / size_of(config.save_dtype.value_or(DType::F32)) *
         (size_of(format.master) + size_of(format.first_moment) + size_of(format.second_moment));
}

// Only a warning, since room may be made in time.
void check_room_for_checkpoints(const RunConfig& config, const PendingSaves& pending, Observer& observer) {
  const std::optional<std::int64_t> room = free_bytes(config.output_dir);
  if (pending.checkpoints == 0 || !room) return;
  const std::int64_t each = checkpoint_bytes(config, pending.model_bytes);
  const std::int64_t present = std::ssize(list_checkpoints(config.output_dir));
  // The oldest goes only once the newest is complete, and at the end the model too.
  const std::int64_t more = config.save_total_limit == 0
                                ? pending.checkpoints
                                : std::min(pending.checkpoints, config.save_total_limit + 1 - present) +
                                      (config.load_best_model_at_end ? 1 : 0);
  const double needed =
      static_cast<double>(more) * static_cast<double>(each) + static_cast<double>(pending.model_bytes);
  if (needed <= static_cast<double>(*room)) return;
  observer.on_warning(fmt::format(
      "the disk of {} has {} free, which is too little for the model and checkpoints of about {} each; make room, or "
      "keep fewer with save_total_limit",
      config.output_dir.string(), byte_size(*room), byte_size(each)));
}

std::optional<Seconds> time_until_next_save(const RunConfig& config, Seconds attempt_took, bool attempt_failed) {
  constexpr Seconds kMinute{60};
  constexpr int kTrainingPerSaving = 10;
  if (!attempt_failed && config.save_minutes == 0) return std::nullopt;
  return std::max(attempt_failed ? kMinute : config.save_minutes * kMinute, kTrainingPerSaving * attempt_took);
}

CheckpointWriter::CheckpointWriter(RunConfig config, RunIdentity identity, const Attachments& attachments,
                                   std::int64_t saved_step, const Runtime& runtime, Observer& observer,
                                   Stopwatch unsaved_work)
    : config_(std::move(config)),
      identity_(std::move(identity)),
      attachments_(attachments),
      runtime_(runtime),
      observer_(observer),
      saved_step_(saved_step),
      since_attempt_(unsaved_work),
      pause_(time_until_next_save(config_, {}, /*attempt_failed=*/false)) {}

void CheckpointWriter::save(const Engine& engine, const RunProgress& progress, Retention retention) {
  if (progress.step != saved_step_) {
    const fs::path folder = checkpoint_folder(config_.output_dir, progress.step);
    Attachments attachments = attachments_;
    attachments.merge(to_attachments({.identity = identity_, .progress = progress}));
    observer_.on_progress("saving a checkpoint", 0, 1);
    const auto restart_clock = [this, attempt = Stopwatch()](bool failed) {
      pause_ = time_until_next_save(config_, attempt.elapsed(), failed);
      since_attempt_ = {};
    };
    try {
      engine.save(folder, attachments);
    } catch (const Error&) {
      restart_clock(/*failed=*/true);
      throw;
    }
    restart_clock(/*failed=*/false);
    saved_step_ = progress.step;
    observer_.on_info(fmt::format("saved {}", folder.string()));
  }
  std::erase(interim_steps_, saved_step_);
  if (retention == Retention::Interim) interim_steps_.push_back(saved_step_);
}

void CheckpointWriter::remove_older() {
  const auto is_needless = [this](std::int64_t step) { return step < saved_step_ && step != pinned_step_; };
  for (const std::int64_t step : interim_steps_)
    if (is_needless(step)) remove(step);
  std::erase_if(interim_steps_, is_needless);
  if (config_.save_total_limit > 0) keep_newest(config_.save_total_limit);
}

void CheckpointWriter::remove_interim() {
  for (const std::int64_t step : std::exchange(interim_steps_, {})) remove(step);
  remove_older();
}

void CheckpointWriter::make_room() {
  if (config_.save_total_limit > 0) keep_newest(std::max<std::int64_t>(config_.save_total_limit - 1, 1));
}

// It counts its pauses and not the time, so that all ranks give up together.
void CheckpointWriter::retry_on_full_disk(const std::function<void()>& save) {
  constexpr std::chrono::seconds kLongestPause{30};
  constexpr std::chrono::minutes kTimeout{10};
  for (std::chrono::seconds waited{0}, pause{1};; waited += pause, pause = std::min(2 * pause, kLongestPause)) {
    try {
      return save();
    } catch (const DiskFullError& error) {
      if (waited >= kTimeout) throw;
      if (waited.count() == 0) {
        observer_.on_warning(fmt::format("{}; make room on that disk: the run keeps trying for {} minutes",
                                         error.what(), kTimeout.count()));
        make_room();
      }
      observer_.wait(pause);
    }
  }
}

void CheckpointWriter::keep_newest(std::int64_t count) const try {
  if (runtime_.rank() != 0) return;
  for (const NumberedFolder& old : list_checkpoints(config_.output_dir)) {
    // One that is there only as the best takes no other's place.
    const bool is_extra = old.step == pinned_step_ && std::ranges::count(interim_steps_, old.step) > 0;
    if (old.step > saved_step_ || !is_ours(old.path) || is_extra) continue;
    if (--count < 0 && old.step != pinned_step_) remove(old.step);
  }
} catch (const Error& error) {
  observer_.on_warning(error.what());
}

void CheckpointWriter::remove(std::int64_t step) const try {
  if (runtime_.rank() == 0) remove_checkpoint(checkpoint_folder(config_.output_dir, step));
} catch (const Error& error) {
  observer_.on_warning(error.what());  // One checkpoint too many is no reason to stop training.
}

}  // namespace fp8train::trainer
