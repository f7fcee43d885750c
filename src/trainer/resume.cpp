#include "trainer/resume.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "models/config.hpp"

namespace fp8train::trainer {
namespace {

using Action = Decision::Action;
using Condition = FoundCheckpoint::Condition;

constexpr std::string_view kHowToStartOver = "to start over, choose another output_dir or pass --overwrite_output_dir";
constexpr std::string_view kHowToForceStartOver =
    "to start over, choose another output_dir or pass --overwrite_output_dir --resume_from_checkpoint false";

struct Request {
  const FolderState& folder;
  const RunConfig& config;
  const RunIdentity& identity;
  std::int64_t total_steps;
};

template <class... Args>
Decision refuse(fmt::format_string<Args...> format, Args&&... args) {
  return {.action = Action::Refuse, .refusal = fmt::format(format, std::forward<Args>(args)...)};
}

/// A model that was trained in place is not the one that its run began from, so that run cannot be repeated.
bool repeats_finished_run(const FolderState& folder, const RunConfig& config) {
  return folder.finished && config.overwrite_output_dir && !folder.holds_source_model;
}

/// Whether the examples differ, but perhaps only because an earlier release made them.
bool may_be_same_rows(const SavedRun& saved, const Request& request) {
  return saved.identity.data_fingerprint != request.identity.data_fingerprint &&
         saved.identity.data_rules != request.identity.data_rules && request.config.task.is_language_model;
}

std::vector<std::string> differences(const SavedRun& saved, const Request& request) {
  const auto& [folder, config, identity, total_steps] = request;
  std::vector<std::string> changes = config::changes_that_forbid_resuming(saved.identity.config, config);
  if (saved.identity.global_batch_size != identity.global_batch_size)
    changes.push_back(
        fmt::format("per_device_train_batch_size x gradient_accumulation_steps x ranks was {} and is now {}",
                    saved.identity.global_batch_size, identity.global_batch_size));
  // A changed key, such as model_name_or_path or max_length, is the better name for what it does to these two.
  if (changes.empty()) {
    for (const std::string& change : changed_keys(saved.identity.model_keys, identity.model_keys))
      changes.push_back("in the model's config.json, " + change);
  }
  if (changes.empty() && saved.identity.data_fingerprint != identity.data_fingerprint &&
      !may_be_same_rows(saved, request))
    changes.push_back(
        config.dataset_name && config.task.is_language_model
            ? fmt::format("dataset_name gives other examples than it did{}",
                          saved.identity.data_commit.empty() ? "" : " at commit " + saved.identity.data_commit)
            : fmt::format("{} gives other examples than it did", config.task.data_key));
  if (saved.progress.step > total_steps)
    changes.push_back(fmt::format("{} ends the run before it, at step {}",
                                  config.max_steps ? "max_steps" : "num_train_epochs", total_steps));
  return changes;
}

std::string cannot_resume(const FoundCheckpoint& checkpoint, const std::vector<std::string>& changes) {
  return fmt::format("cannot resume from {}: {}", checkpoint.folder.string(), fmt::join(changes, ", and "));
}

std::string other_rules(const FoundCheckpoint& checkpoint) {
  return fmt::format(
      "train_file gives other examples than it did for {}, whose release read some kinds of rows differently",
      checkpoint.folder.string());
}

/// The same config on another number of ranks, as when mpirun was forgotten.
bool is_on_other_ranks(const SavedRun& saved, const Request& request) {
  const auto batch_of_rank = [](const RunConfig& config) {
    return config.per_device_train_batch_size * config.engine.gradient_accumulation_steps;
  };
  return saved.identity.global_batch_size != request.identity.global_batch_size &&
         batch_of_rank(config::saved_config(saved.identity.config)) == batch_of_rank(request.config);
}

Decision start_new_run(const Request& request) {
  if (const auto refusal = new_run_refusal(request.folder, request.config)) return refuse("{}", *refusal);
  return {.action = Action::Begin};
}

bool has_intact_checkpoint(const FolderState& folder, std::int64_t step) {
  return std::ranges::any_of(folder.checkpoints, [&](const FoundCheckpoint& found) {
    return found.condition == Condition::Intact && found.run.progress.step == step;
  });
}

/// Forgets the best evaluation of `checkpoint`, if the run cannot go on comparing with it.
Decision with_usable_best(Decision decision, const FoundCheckpoint& checkpoint, const Request& request) {
  const auto& [folder, config, identity, total_steps] = request;
  const std::int64_t step = checkpoint.run.progress.step;
  const BestEvaluation& best = checkpoint.run.progress.best;
  const bool has_same_data = checkpoint.run.identity.validation_fingerprint == identity.validation_fingerprint;
  const bool has_weights = checkpoint.is_in_output_dir && has_intact_checkpoint(folder, best.step);
  if (best.step == 0 || (has_same_data && (has_weights || !config.load_best_model_at_end))) return decision;

  const bool was_chosen = config::saved_config(checkpoint.run.identity.config).load_best_model_at_end;
  if (!has_weights && was_chosen && checkpoint.is_in_output_dir && folder.finished)
    return refuse(
        "{}: {} holds the best model, of step {}, whose checkpoint is gone; so that a worse one cannot replace it, go "
        "on "
        "in another folder, with --resume_from_checkpoint {}",
        config.where("output_dir"), folder.path.string(), best.step, checkpoint.folder.string());
  decision.start.progress.best = {.is_forgotten = true};
  // A checkpoint precedes its own evaluation. If that was better, the earlier best has rightly gone.
  const bool may_be_better = was_chosen && has_same_data && checkpoint.is_in_output_dir && best.last_step < step;
  if (!may_be_better)
    decision.warnings.push_back(
        fmt::format("evaluations before step {} are not compared: {}", step,
                    has_same_data ? "output_dir lacks the best checkpoint" : "the validation data has changed"));
  return decision;
}

/// Whether the folder holds the result that the run would reach from its newest checkpoint.
bool is_finished(const FoundCheckpoint& checkpoint, const Request& request) {
  const auto& [folder, config, identity, total_steps] = request;
  if (!folder.finished) return false;
  const auto patience = config::saved_config(checkpoint.run.identity.config).early_stopping_patience;
  return folder.finished->step == total_steps ||
         (folder.finished->stopped_early && patience == config.early_stopping_patience);
}

Decision resume_from(const FoundCheckpoint& checkpoint, const Request& request) {
  const auto& [folder, config, identity, total_steps] = request;
  const RunProgress& progress = checkpoint.run.progress;
  if (!checkpoint.is_in_output_dir) {
    if (const auto refusal = new_run_refusal(folder, config)) return refuse("{}", *refusal);
  } else if (folder.finished && folder.finished->step > total_steps && !config.overwrite_output_dir) {
    return refuse(
        "{}: {} already holds a model of {} steps, and this run ends at step {}; choose another folder, or pass "
        "--overwrite_output_dir to replace it",
        config.where("output_dir"), folder.path.string(), folder.finished->step, total_steps);
  }
  const Start start = {.progress = progress, .steps_in_folder = checkpoint.is_in_output_dir ? progress.step : 0};
  return with_usable_best({.action = Action::Resume, .checkpoint = checkpoint.folder, .start = start}, checkpoint,
                          request);
}

/// A scheduler repeats the command, which must not go back to the named checkpoint once it has saved its own.
const FoundCheckpoint& newest_of_this_command(const Request& request) {
  const auto& [folder, config, identity, total_steps] = request;
  if (folder.finished) return *folder.named;
  for (const FoundCheckpoint& checkpoint : folder.checkpoints) {
    if (checkpoint.condition == Condition::Unusable) return checkpoint;
    if (checkpoint.condition != Condition::Intact) continue;
    const RunConfig before = config::saved_config(checkpoint.run.identity.config);
    const bool is_same = before.resume_from_checkpoint.path == config.resume_from_checkpoint.path &&
                         before.max_steps == config.max_steps && before.num_train_epochs == config.num_train_epochs;
    return is_same ? checkpoint : *folder.named;
  }
  return *folder.named;
}

Decision resume_named(const Request& request) {
  const FoundCheckpoint& checkpoint = newest_of_this_command(request);
  const std::string where = request.config.where("resume_from_checkpoint");
  if (checkpoint.condition != Condition::Intact)
    return &checkpoint == &*request.folder.named ? refuse("{}: {}", where, checkpoint.problem)
                                                 : refuse("{}; {}", checkpoint.problem, kHowToForceStartOver);
  if (const auto changes = differences(checkpoint.run, request); !changes.empty())
    return refuse("{}: {}", where, cannot_resume(checkpoint, changes));
  Decision decision = resume_from(checkpoint, request);
  if (may_be_same_rows(checkpoint.run, request))
    decision.warnings.push_back(
        fmt::format("{}; going on from its step with today's examples", other_rules(checkpoint)));
  return decision;
}

Decision decide_for_finished_run(const FoundCheckpoint& checkpoint, const Request& request) {
  const auto& [folder, config, identity, total_steps] = request;
  const std::optional<DType> saved = config::saved_config(checkpoint.run.identity.config).save_dtype;
  if (!config.save_dtype || !saved || config.save_dtype == saved)
    return {.action = Action::AlreadyFinished, .start = {.progress = *folder.finished}};
  if (!config.task.is_language_model) return resume_from(checkpoint, request);  // `export` takes no other.
  return refuse(
      "{}: {} holds this run's model in {}; for another, run 'fp8train export --from {} --to FOLDER --dtype {}'",
      config.where("save_dtype"), folder.path.string(), to_string(*saved), checkpoint.folder.string(),
      to_string(*config.save_dtype));
}

/// Only another run's checkpoint gives way to overwrite_output_dir. Other obstacles may pass, and must not cost it.
Decision resume_newest(const FoundCheckpoint& checkpoint, const Request& request) {
  const auto& [folder, config, identity, total_steps] = request;
  if (checkpoint.condition != Condition::Intact) return refuse("{}; {}", checkpoint.problem, kHowToForceStartOver);
  const std::vector<std::string> changes = differences(checkpoint.run, request);
  if (changes.empty() && may_be_same_rows(checkpoint.run, request))
    return refuse("{}; if the file is the same, go on with --resume_from_checkpoint {}; {}", other_rules(checkpoint),
                  checkpoint.folder.string(), kHowToForceStartOver);
  if (changes.empty())
    return is_finished(checkpoint, request) ? decide_for_finished_run(checkpoint, request)
                                            : resume_from(checkpoint, request);
  const std::string problem = cannot_resume(checkpoint, changes);
  // An upgrade may change a default under an unchanged command.
  const bool is_of_other_release = checkpoint.run.identity.data_rules != identity.data_rules;
  if (is_of_other_release || (changes.size() == 1 && is_on_other_ranks(checkpoint.run, request)))
    return refuse("{}; {}", problem, kHowToForceStartOver);
  if (!config.overwrite_output_dir) return refuse("{}; {}", problem, kHowToStartOver);
  Decision decision = start_new_run(request);
  if (decision.action == Action::Begin) decision.warnings.push_back(problem + "; starting over");
  return decision;
}

}  // namespace

void FolderState::rule_out(const std::filesystem::path& checkpoint, Condition condition, const std::string& problem) {
  const auto note = [&](FoundCheckpoint& found) {
    if (found.folder != checkpoint) return;
    found.condition = condition;
    found.problem = problem;
  };
  std::ranges::for_each(checkpoints, note);
  if (named) note(*named);
}

Decision decide_start(const FolderState& folder, const RunConfig& config, const RunIdentity& identity,
                      std::int64_t total_steps) {
  const Request request = {folder, config, identity, total_steps};
  if (folder.named) return resume_named(request);
  if (!config.resume_from_checkpoint.enabled || folder.checkpoints.empty() || repeats_finished_run(folder, config))
    return start_new_run(request);

  const auto newest = std::ranges::find_if(
      folder.checkpoints, [](const FoundCheckpoint& checkpoint) { return checkpoint.condition != Condition::Damaged; });
  Decision decision = newest != folder.checkpoints.end() ? resume_newest(*newest, request)
                      : config.overwrite_output_dir
                          ? start_new_run(request)
                          : refuse("no checkpoint in {} is intact; {}", folder.path.string(), kHowToStartOver);
  for (auto damaged = newest; damaged != folder.checkpoints.begin();)
    decision.warnings.insert(decision.warnings.begin(), (--damaged)->problem);
  return decision;
}

std::optional<std::string> new_run_refusal(const FolderState& folder, const RunConfig& config) {
  const std::string where = config.where("output_dir");
  for (const FoundCheckpoint& checkpoint : folder.checkpoints) {
    const bool may_have_replaced_it = checkpoint.condition != Condition::Intact || checkpoint.began_from_output_dir;
    if (folder.holds_source_model && may_have_replaced_it)
      return fmt::format(
          "{}: {} is also model_name_or_path, and the run of {} may have put its result there already; choose "
          "another folder, or remove the checkpoints to train the model that is there now",
          where, folder.path.string(), checkpoint.folder.filename().string());
  }
  if (config.overwrite_output_dir) return std::nullopt;
  constexpr std::string_view kAdvice = "choose another folder, or pass --overwrite_output_dir";
  if (folder.holds_model)
    return fmt::format("{}: {} already holds a model; {} to replace it", where, folder.path.string(), kAdvice);
  if (folder.model_file)
    return fmt::format("{}: saving the model would replace or remove {}; {}", where, folder.model_file->string(),
                       kAdvice);
  if (folder.checkpoints.empty()) return std::nullopt;
  return fmt::format("{}: {} is there already; to continue from it, pass --resume_from_checkpoint auto; otherwise {}",
                     where, folder.checkpoints.front().folder.string(), kAdvice);
}

std::optional<RunIdentity> run_to_continue(const FolderState& folder, const RunConfig& config) {
  const auto is_intact = [](const FoundCheckpoint& checkpoint) { return checkpoint.condition == Condition::Intact; };
  if (folder.named && is_intact(*folder.named)) return folder.named->run.identity;
  if (!config.resume_from_checkpoint.enabled || (!folder.named && repeats_finished_run(folder, config)))
    return std::nullopt;
  const auto newest = std::ranges::find_if(folder.checkpoints, is_intact);
  return newest == folder.checkpoints.end() ? std::nullopt : std::optional(newest->run.identity);
}

}  // namespace fp8train::trainer
