#include "train/resume.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/check.hpp"
#include "engine/checkpoint/damage.hpp"
#include "engine/checkpoint/folder.hpp"
#include "models/base_fingerprint.hpp"
#include "models/config.hpp"
#include "text/chat_template.hpp"
#include "train/checkpoints.hpp"
#include "train/ranks.hpp"

namespace fp8train::job {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPurpose = "choosing a checkpoint";
constexpr std::string_view kHowToStartOver = "to start over, choose another output_dir or pass --overwrite_output_dir";
constexpr std::string_view kHowToInsist =
    "to start over, choose another output_dir or pass --overwrite_output_dir --resume_from_checkpoint false";

/// The only obstacle that overwrite_output_dir removes by itself. Others may pass, and must not cost the checkpoints.
class OtherRunError : public InputError {
 public:
  using InputError::InputError;
};

bool is_directly_in(const fs::path& folder, const fs::path& parent) {
  std::error_code ignored;
  return fs::equivalent(folder / "..", parent, ignored);
}

std::int64_t batch_of_rank(const Config& config) {
  return config.per_device_train_batch_size * config.engine.gradient_accumulation_steps;
}

std::optional<std::string> saved_date(const Config& config, const OutputDir& output) {
  const Resume& resume = config.resume_from_checkpoint;
  if (!resume.enabled || (!resume.path && config.overwrite_output_dir && output.finished_run())) return std::nullopt;
  std::vector<NumberedFolder> folders = list_checkpoints(output.path());
  if (resume.path) folders.insert(folders.begin(), {.path = *resume.path});
  for (const NumberedFolder& folder : folders) {
    try {
      return read_saved_run(folder.path).identity.date;
    } catch (const InputError&) {
      continue;  // A Resumption reports it.
    }
  }
  return std::nullopt;
}

}  // namespace

std::string date_of_run(const Config& config, const Runtime& runtime, const OutputDir* output) {
  std::string date;
  on_first_rank(runtime, kPurpose, [&] { date = saved_date(config, *output).value_or(ChatTemplate::current_date()); });
  return runtime.communicator()->all_gather(kPurpose, date).front();
}

Resumption::Resumption(Config config, RunIdentity identity, std::int64_t total_steps, const Runtime& runtime,
                       const OutputDir* output, Observer& observer)
    : config_(std::move(config)),
      identity_(std::move(identity)),
      total_steps_(total_steps),
      runtime_(runtime),
      output_(output),
      observer_(observer) {
  on_first_rank(runtime, kPurpose, [&] { choose(); });
  finished_ = of_first_rank(runtime, kPurpose, finished_);
}

void Resumption::choose() {
  const Resume& resume = config_.resume_from_checkpoint;
  if (!resume.enabled) return output_->require_leave_to_replace();
  if (resume.path) return choose_named(saved_by_this_command().value_or(*resume.path));

  const std::optional<Progress> finished = output_->finished_run();
  if (finished && config_.overwrite_output_dir) return;
  choose_newest();
  if (candidates_.empty()) return require_leave_to_start_over();
  require_no_longer_run();
  if (finished && finished->step == total_steps_) finished_ = finished;
}

// A scheduler repeats the command, which would otherwise go back to the named checkpoint every time.
std::optional<fs::path> Resumption::saved_by_this_command() const {
  if (output_->finished_run()) return std::nullopt;
  for (const NumberedFolder& folder : list_checkpoints(output_->path())) {
    try {
      const Config before = saved_config(read_saved_run(folder.path).identity.config);
      const bool is_same = before.resume_from_checkpoint.path == config_.resume_from_checkpoint.path &&
                           before.max_steps == config_.max_steps && before.num_train_epochs == config_.num_train_epochs;
      return is_same ? std::optional(folder.path) : std::nullopt;
    } catch (const DamagedCheckpointError&) {
      continue;
    } catch (const InputError& error) {
      if (is_checkpoint(folder.path)) fail<InputError>("{}; {}", error.what(), kHowToInsist);
    }
  }
  return std::nullopt;
}

void Resumption::choose_named(const fs::path& folder) {
  Start start;
  try {
    start.progress = admit(folder);
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", config_.where("resume_from_checkpoint"), error.what());
  }
  if (is_directly_in(folder, output_->path())) {
    require_no_longer_run();
    start.steps_in_folder = start.progress.step;
  } else {
    output_->require_leave_to_replace();
  }
  candidates_.push_back({.folder = folder, .start = start});
}

void Resumption::choose_newest() {
  for (const NumberedFolder& folder : list_checkpoints(output_->path())) {
    try {
      const Progress progress = admit(folder.path);
      candidates_.push_back({.folder = folder.path, .start = {.progress = progress, .steps_in_folder = progress.step}});
    } catch (const DamagedCheckpointError& error) {
      observer_.on_warning(error.what());
      found_damage_ = true;
    } catch (const OtherRunError& error) {
      if (!candidates_.empty()) return;  // The newest decides.
      if (!config_.overwrite_output_dir) fail<InputError>("{}; {}", error.what(), kHowToStartOver);
      return observer_.on_warning(fmt::format("{}; starting over", error.what()));
    } catch (const InputError& error) {
      obstacle_ = error.what();
      return;
    }
  }
}

Progress Resumption::admit(const fs::path& folder) const {
  const SavedRun saved = read_saved_run(folder);
  std::vector<std::string> changes = changes_that_forbid_resuming(saved.identity.config, config_);
  if (saved.identity.global_batch_size != identity_.global_batch_size)
    changes.push_back(
        fmt::format("per_device_train_batch_size x gradient_accumulation_steps x ranks was {} and is now {}",
                    saved.identity.global_batch_size, identity_.global_batch_size));
  // A changed key, such as model_name_or_path or max_length, is the better name for what it does to these two.
  if (changes.empty()) {
    for (const std::string& change : changed_keys(saved.identity.model_keys, identity_.model_keys))
      changes.push_back("in the model's config.json, " + change);
  }
  if (changes.empty() && saved.identity.data_fingerprint != identity_.data_fingerprint)
    changes.push_back(fmt::format("{} gives other examples than it did",
                                  config_.task == TaskKind::Mnist ? "data_dir" : "train_file"));
  if (saved.progress.step > total_steps_)
    changes.push_back(fmt::format("{} ends the run before it, at step {}",
                                  config_.max_steps ? "max_steps" : "num_train_epochs", total_steps_));
  if (changes.empty()) return saved.progress;

  const std::string message = fmt::format("cannot resume from {}: {}", folder.string(), fmt::join(changes, ", and "));
  if (changes.size() == 1 && saved.identity.global_batch_size != identity_.global_batch_size &&
      batch_of_rank(saved_config(saved.identity.config)) == batch_of_rank(config_))
    throw InputError(message);  // The same config on other ranks, as when mpirun was forgotten.
  throw OtherRunError(message);
}

void Resumption::require_no_longer_run() const {
  const std::optional<Progress> finished = output_->finished_run();
  if (finished && finished->step > total_steps_ && !config_.overwrite_output_dir)
    fail<InputError>(
        "{}: {} already holds a model of {} steps, and this run ends at step {}; choose another folder, or pass "
        "--overwrite_output_dir to replace it",
        config_.where("output_dir"), output_->path().string(), finished->step, total_steps_);
}

void Resumption::require_leave_to_start_over() const {
  if (obstacle_) fail<InputError>("{}; {}", *obstacle_, kHowToInsist);
  if (found_damage_ && !config_.overwrite_output_dir)
    fail<InputError>("no checkpoint in {} is whole; {}", output_->path().string(), kHowToStartOver);
  output_->require_leave_to_replace();
}

Start Resumption::load(Engine& engine, const Attachments& of_task) {
  for (std::size_t index = 0;; ++index) {
    const Candidate mine = index < candidates_.size() ? candidates_[index] : Candidate{};
    const std::string folder = runtime_.communicator()->all_gather(kPurpose, mine.folder.string()).front();
    if (folder.empty()) break;
    Attachments saved;
    try {
      saved = engine.load(folder);
    } catch (const DamagedCheckpointError& error) {
      if (config_.resume_from_checkpoint.path) throw;
      observer_.on_warning(error.what());
      found_damage_ = true;
      continue;
    }
    on_first_rank(runtime_, kPurpose, [&] {
      if (has_other_base(saved, of_task))
        fail<InputError>("cannot resume from {}: {} has other weights than those that the adapter was trained on; {}",
                         folder, config_.model_name_or_path, kHowToInsist);
    });
    observer_.on_info(fmt::format("resuming from {}", folder));
    return of_first_rank(runtime_, kPurpose, mine.start);
  }
  on_first_rank(runtime_, kPurpose, [&] { require_leave_to_start_over(); });
  return {};
}

}  // namespace fp8train::job
