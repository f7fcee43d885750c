// What a run checks, what it writes when, and on which rank.
#include "trainer/trainer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "backend/backend.hpp"
#include "comm/communicator.hpp"
#include "config/keys.hpp"
#include "core/check.hpp"
#include "engine/checkpoint/checkpoint.hpp"
#include "hub/load.hpp"
#include "text/chat/template.hpp"
#include "trainer/evaluation.hpp"
#include "trainer/format.hpp"
#include "trainer/loop.hpp"
#include "trainer/output_dir.hpp"
#include "trainer/resume.hpp"
#include "trainer/run_log.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::trainer {
namespace {

std::string describe_precision(const RunConfig& config, const ModelSummary& model) {
  if (config.engine.precision != Precision::FP8) return config::value_of(config, "precision");
  constexpr std::size_t kMostNamed = 8;
  const std::span<const std::string> others = model.other_layers;
  std::string left_out = fmt::format("{}", fmt::join(others.first(std::min(others.size(), kMostNamed)), ", "));
  if (others.size() > kMostNamed) left_out += fmt::format(" and {} more", others.size() - kMostNamed);
  return fmt::format("{} linear layers in FP8 at {} with {} scaling; left out: {}", model.fp8_layers.size(),
                     config::value_of(config, "fp8.opt_level"), config::value_of(config, "fp8.recipe"),
                     others.empty() ? "none" : left_out);
}

/// What a rank's share of the job took.
struct Footprint {
  std::int64_t state_bytes = 0;
  std::int64_t peak_memory_bytes = 0;
  std::int64_t sent_bytes = 0;
};

/// The rank with the most state, but the highest peak of any.
Footprint largest_footprint(const Runtime& runtime, const Footprint& mine) {
  const std::vector<Footprint> all = runtime.communicator()->all_gather_value("summing up the run", mine);
  Footprint largest = std::ranges::max(all, {}, &Footprint::state_bytes);
  largest.peak_memory_bytes = std::ranges::max(all, {}, &Footprint::peak_memory_bytes).peak_memory_bytes;
  return largest;
}

struct CheckpointDefect {
  FoundCheckpoint::Condition condition;
  std::string problem;
};

class Trainer {
 public:
  /// Checks the quick things first, so that a mistake in them costs no download.
  Trainer(const RunConfig& config, const Runtime& runtime, Observer& observer)
      : config_(config),
        runtime_(runtime),
        observer_(observer),
        log_(observer),
        task_options_(open_output_dir()),
        task_(open_task({config, runtime, observer, task_options_})),
        sampler_(runtime, data().training_rows, sampler_options(config)),
        plan_(make_plan(config, sampler_.steps_per_epoch())) {}

  RunResult run(const std::optional<Room>& room) try {
    const Decision decision = decide();
    if (decision.action == Decision::Action::AlreadyFinished)
      return {.ending = Ending::FinishedEarlier, .progress = decision.start.progress};

    const Attachments saved = read_attachments_of(decision);
    memory_ = plan_run_memory(config_, runtime_, task_, room ? *room : room_of_job(runtime_), observer_);
    Engine& engine = task_.model->load(memory_.training.savings.applied_to(engine_options(config_, plan_)));
    pin_planned_memory(runtime_, memory_.training);
    on_first_rank(runtime_, "checking the disk", [&] {
      output_->require_room(found_.holds_source_model ? bytes_with_checkpoint() : model().saved_bytes);
    });
    log_setup(engine.summary());
    task_.model->answer_sample_prompts();
    const Stopwatch unsaved_work;
    attachments_ = task_.objective->prepare({engine, sampler_, plan_.total_steps, saved});
    attachments_.insert(model().attachments.begin(), model().attachments.end());
    const Start start = load_checkpoint(engine, decision);

    RunSummary summary = {.device = runtime_.device().name(),
                          .world_size = runtime_.world_size(),
                          .model = engine.summary(),
                          .data = data()};
    if (train_and_save(engine, start, unsaved_work, summary)) return finish(summary);
    log_.flush(report::RunState::Stopped);
    return {.ending = Ending::Stopped, .progress = summary.progress, .memory = memory_};
  } catch (const std::exception& error) {
    log_.flush(report::RunState::Failed, error.what());
    throw;
  }

 private:
  const DataInfo& data() const { return task_.data->info(); }
  const ModelInfo& model() const { return task_.model->info(); }
  std::filesystem::path folder() const { return std::filesystem::absolute(config_.output_dir); }

  RunConfig resolved_config() const {
    RunConfig resolved = config_;
    if (model().max_length) resolved.max_length = model().max_length;
    resolved.save_dtype = model().save_dtype;
    resolved.output_dir = folder();
    return resolved;
  }

  RunIdentity identity() const {
    return {.config = config::to_yaml(resolved_config()),
            .model_keys = model().config_keys,
            .data_fingerprint = data().fingerprint,
            .global_batch_size = sampler_.step_size(),
            .date = *task_options_.date,
            .commit = model().commit,
            .data_commit = data().commit,
            .validation_fingerprint = data().validation_fingerprint};
  }

  void log_setup(const ModelSummary& summary) const {
    constexpr double kMillion = 1e6;
    const bool is_alone = runtime_.world_size() == 1;
    observer_.on_info(fmt::format("device: {}", backend_of(runtime_.device()).description()));
    if (!is_alone) {
      const Communicator& ranks = *runtime_.communicator();
      const int nodes = ranks.subgroups().node_count();
      observer_.on_info(fmt::format("ranks: {}{} at ZeRO stage {}, over {}", ranks.size(),
                                    nodes > 1 ? fmt::format(" on {} nodes", nodes) : "", config_.engine.zero_stage,
                                    ranks.description()));
    }
    observer_.on_info(fmt::format("model: {}, {:.2f}M parameters, {} of training state{}", model().description,
                                  static_cast<double>(summary.parameters) / kMillion, byte_size(summary.state_bytes),
                                  is_alone ? "" : " on this rank"));
    observer_.on_info("precision: " + describe_precision(config_, summary));
    observer_.on_info(fmt::format("data: {}; {}, {} per epoch", data().description, counted(plan_.total_steps, "step"),
                                  plan_.steps_per_epoch));
    for (const std::string& warning : plan_warnings(config_, plan_)) observer_.on_warning(warning);
  }

  // ---- Where to start. Rank 0 reads the folder and decides, and all ranks get its answers and errors.

  /// Returns the date and the model's commit as they were when the run began.
  TaskOptions open_output_dir() {
    constexpr std::string_view kPurpose = "opening output_dir";
    on_first_rank(runtime_, kPurpose, [&] {
      found_ = output_.emplace(config_).read_state(config_);
      if (!found_.checkpoints.empty()) return;
      if (const auto refusal = new_run_refusal(found_, config_)) throw InputError(*refusal);
    });
    const std::string lock = broadcast(runtime_, kPurpose, output_ ? output_->lock().id() : std::string());
    runtime_.communicator()->together(kPurpose, [&] {
      if (!FolderLock::is_seen_in(folder(), lock))
        fail<InputError>("{}: {} is not the folder that rank 0 writes to; choose one that all ranks share",
                         config_.where("output_dir"), folder().string());
    });
    const std::optional<RunIdentity> earlier = run_to_continue(found_, config_);
    return {
        .date = broadcast(runtime_, kPurpose, earlier ? earlier->date : ChatTemplate::current_date()),
        .commit = broadcast(runtime_, kPurpose, earlier && has_same_model(*earlier) ? earlier->commit : std::string()),
        .data_commit = broadcast(runtime_, kPurpose,
                                 earlier && has_same_data_set(*earlier) ? earlier->data_commit : std::string())};
  }

  bool has_same_model(const RunIdentity& earlier) const {
    const RunConfig before = config::saved_config(earlier.config);
    return before.model_name_or_path == config_.model_name_or_path && before.model_revision == config_.model_revision;
  }

  bool has_same_data_set(const RunIdentity& earlier) const {
    const RunConfig before = config::saved_config(earlier.config);
    return before.dataset_name == config_.dataset_name && before.dataset_revision == config_.dataset_revision;
  }

  Decision decide() {
    constexpr std::string_view kPurpose = "choosing a checkpoint";
    Decision decision;
    on_first_rank(runtime_, kPurpose, [&] {
      decision = decide_start(found_, resolved_config(), identity(), plan_.total_steps);
      for (const std::string& warning : decision.warnings)
        if (warned_.insert(warning).second) observer_.on_warning(warning);
      if (decision.action == Decision::Action::Refuse) throw InputError(decision.refusal);
    });
    return {.action = broadcast(runtime_, kPurpose, decision.action),
            .checkpoint = broadcast(runtime_, kPurpose, decision.checkpoint.string()),
            .start = broadcast(runtime_, kPurpose, decision.start)};
  }

  /// Of the checkpoint to resume from, if any. All those of one run describe the same model and reference.
  Attachments read_attachments_of(const Decision& decision) {
    Attachments saved;
    if (decision.action != Decision::Action::Resume) return saved;
    runtime_.communicator()->together("reading the checkpoint", [&] {
      saved = read_attachments(decision.checkpoint);
      task_.model->expect_checkpoint(saved, decision.checkpoint);
    });
    return saved;
  }

  /// Only loading a checkpoint verifies its weights. One that fails is recorded in found_, and the run decides again.
  Start load_checkpoint(Engine& engine, Decision decision) {
    while (decision.action == Decision::Action::Resume) {
      const std::optional<CheckpointDefect> defect = try_load(engine, decision.checkpoint);
      if (!defect) {
        observer_.on_info(fmt::format("resuming from {}", decision.checkpoint.string()));
        break;
      }
      found_.rule_out(decision.checkpoint, defect->condition, defect->problem);
      decision = decide();
    }
    return decision.start;
  }

  std::optional<CheckpointDefect> try_load(Engine& engine, const std::filesystem::path& checkpoint) try {
    const bool is_other = has_other_base(engine.load(checkpoint), model().attachments);
    if (!on_any_rank(runtime_, "comparing the base", is_other)) return std::nullopt;
    return CheckpointDefect{
        FoundCheckpoint::Condition::Unusable,
        fmt::format("cannot resume from {}: {} has other weights than those that the adapter was trained on",
                    checkpoint.string(), config_.model_name_or_path)};
  } catch (const DamagedCheckpointError& error) {
    return CheckpointDefect{FoundCheckpoint::Condition::Damaged, error.what()};
  }

  // ---- The steps

  /// Until here output_dir is as it was. Returns the step of the last evaluation that it has of this run.
  std::int64_t begin_writing(const Start& start, const ModelSummary& summary) {
    const std::int64_t steps = start.steps_in_folder;
    on_first_rank(runtime_, "preparing output_dir", [&] {
      const RunConfig resolved = resolved_config();
      clear_checkpoints_after(steps, folder(), observer_);
      check_room_for_checkpoints(
          resolved, {.checkpoints = checkpoints_after(start.progress.step), .model_bytes = model().saved_bytes},
          observer_);
      output_->begin(resolved);
      log_.open_files({.folder = folder(),
                       .metrics_file = output_->metrics_file(),
                       .step = start.progress.step,
                       .continues_folder = steps > 0,
                       .run = describe_run(resolved, plan_, runtime_, summary),
                       .fp8_layers = summary.fp8_layers,
                       .fp8 = config_.engine.fp8},
                      {.steps = steps, .evaluations = std::min(steps, plan_.total_steps - 1)});
    });
    return broadcast(runtime_, "preparing output_dir", log_.last_evaluated());
  }

  std::int64_t checkpoints_after(std::int64_t step) const {
    if (plan_.save_steps == 0 || step == plan_.total_steps) return 0;
    return (plan_.total_steps - 1) / plan_.save_steps - step / plan_.save_steps + 1;
  }

  /// Returns false if the run was stopped.
  bool train_and_save(Engine& engine, const Start& start, Stopwatch unsaved_work, RunSummary& summary) {
    const std::int64_t last_evaluated = begin_writing(start, summary.model);
    CheckpointWriter checkpoints(resolved_config(), identity(), attachments_, start.steps_in_folder, runtime_,
                                 observer_, unsaved_work);
    const LoopParts parts = {config_, plan_, runtime_, task_, engine, sampler_, checkpoints, log_, observer_};
    Loop loop(parts, start.progress);
    // The evaluation of another folder's checkpoint belongs to the log there.
    const bool finished = loop.run(start.steps_in_folder > 0 ? last_evaluated : start.progress.step);
    summary.progress = loop.progress();
    summary.sent_bytes_per_step = loop.sent_bytes();
    if (!finished) return false;

    save_result(parts, loop,
                {.replaces_model = on_any_rank(runtime_, "saving the model", found_.holds_model),
                 .replaces_source = on_any_rank(runtime_, "saving the model", found_.holds_source_model),
                 .bytes_with_checkpoint = bytes_with_checkpoint()});
    summary.model_step = loop.model_step();
    return true;
  }

  std::int64_t bytes_with_checkpoint() const {
    return model().saved_bytes + checkpoint_bytes(resolved_config(), model().saved_bytes);
  }

  // ---- The end

  /// As it is served, if the plan has found room for that.
  EngineOptions options_for_saved_model() {
    const Precision trained = config_.engine.precision;
    const auto in = [&](Precision precision) {
      return memory_.saved_model.savings.applied_to(evaluation_options(config_, precision));
    };
    if (model().serving_precision == trained) return in(trained);
    if (memory_.saved_precision == trained) {
      observer_.on_warning(
          "there is no room to run the saved model as it will be served, so it runs in FP8, where its loss may be "
          "several percent higher");
      return in(trained);
    }
    return in(task_.objective->prepare_for_saved_model(in(memory_.saved_precision)) ? memory_.saved_precision
                                                                                    : trained);
  }

  /// Null if it cannot be read, as when an adapter's base has moved during the run.
  Engine* load_saved_model() try {
    return &task_.model->load_saved(options_for_saved_model());
  } catch (const InputError& error) {
    observer_.on_warning(fmt::format("the result is saved, but cannot be loaded: {}", error.what()));
    return nullptr;
  } catch (const OutOfMemoryError& error) {
    if (runtime_.world_size() > 1) throw;  // The others may not have met it.
    observer_.on_warning(fmt::format("the result is saved, but cannot be loaded: {}", error.what()));
    return nullptr;
  }

  /// From here on the model is the one in the file, rounded as it will be served.
  RunResult finish(RunSummary summary) {
    Engine* saved = runs_saved_model(config_, data()) ? load_saved_model() : nullptr;
    if (saved != nullptr && data().validation_rows > 0) {
      summary.evaluation = evaluate(runtime_, task_, *saved, config_.per_device_train_batch_size, observer_);
      if (summary.model_step == summary.progress.step) log_.add_evaluation(summary.model_step, *summary.evaluation);
      require_finite(*summary.evaluation, "the saved model is of no use; try a lower learning_rate");
      if (const std::optional<double> initial = log_.initial_loss(); initial && summary.evaluation->loss > *initial)
        observer_.on_warning(fmt::format("the validation loss has risen from {:.4f} at step 0 to {:.4f}", *initial,
                                         summary.evaluation->loss));
    }
    const Footprint largest = largest_footprint(runtime_, {.state_bytes = summary.model.state_bytes,
                                                           .peak_memory_bytes = runtime_.device().peak_memory_bytes(),
                                                           .sent_bytes = summary.sent_bytes_per_step});
    summary.model.state_bytes = largest.state_bytes;
    summary.peak_memory_bytes = largest.peak_memory_bytes;
    summary.sent_bytes_per_step = largest.sent_bytes;
    log_.flush(report::RunState::Finished);
    try {
      if (output_) output_->write_summary(summary_json(config_, summary));
    } catch (const Error& error) {
      observer_.on_warning(fmt::format("{}; the model is saved all the same", error.what()));
    }
    if (saved != nullptr) task_.model->answer_sample_prompts();
    return {.progress = summary.progress,
            .peak_memory_bytes = summary.peak_memory_bytes,
            .evaluation = summary.evaluation,
            .memory = memory_};
  }

  const RunConfig& config_;
  const Runtime& runtime_;
  Observer& observer_;
  std::optional<OutputDir> output_;  ///< On rank 0 alone, as is what found_ says.
  FolderState found_;
  std::set<std::string> warned_;  ///< Warnings, which a second decision would repeat.
  RunLog log_;
  TaskOptions task_options_;
  Task task_;
  Sampler sampler_;
  RunPlan plan_;
  RunMemory memory_;
  Attachments attachments_;  ///< Of the model and the objective.
};

}  // namespace

RunResult train(const RunConfig& config, Observer& observer, const std::optional<Room>& room) try {
  const Runtime runtime = open_runtime(config.runtime, observer);
  const RunConfig fitted = fitted_to(runtime, config);
  for (const std::string& warning : config::config_warnings(fitted)) observer.on_warning(warning);
  return Trainer(fitted, runtime, observer).run(room);
} catch (const InputError& error) {
  throw InputError(config.locate(error.what()));
}

}  // namespace fp8train::trainer
