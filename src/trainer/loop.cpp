#include "trainer/loop.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <utility>

#include "core/check.hpp"
#include "trainer/evaluation.hpp"
#include "trainer/format.hpp"
#include "trainer/output_dir.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::trainer {
namespace {

/// What a rank asks for after a step. All take the maximum over the ranks.
enum class Next : std::uint8_t { Train, Save, Stop };

}  // namespace

Loop::Loop(const LoopParts& parts, const RunProgress& start) : parts_(parts), progress_(start), logged_(start) {
  if (parts_.config.load_best_model_at_end) parts_.checkpoints.pin(progress_.best.step);
}

bool Loop::run(std::int64_t last_logged) try {
  const RunPlan& plan = parts_.plan;
  if (progress_.step > 0) {
    evaluate_if_due(/*is_logged=*/last_logged >= progress_.step);  // Its checkpoint came before it.
  } else if (plan.evaluates_start && parts_.task.data->info().validation_rows > 0) {
    parts_.log.add_evaluation(0, evaluate());
  }
  parts_.observer.on_start();
  while (progress_.step < plan.total_steps && !progress_.stopped_early) {
    const StepReport report = take_step();
    record(report);
    const Next mine = parts_.observer.should_stop()     ? Next::Stop
                      : parts_.checkpoints.is_overdue() ? Next::Save
                                                        : Next::Train;
    const Next next = std::ranges::max(parts_.runtime.communicator()->all_gather_value("asking whether to stop", mine));
    // Saving comes first, since an evaluation may outlast the notice that a scheduler gives.
    if (next == Next::Stop) {
      save_before_exit();
      if (!report.skipped) parts_.checkpoints.remove_older();
      return false;
    }
    if (progress_.step < plan.total_steps) save_if_due(report, next == Next::Save);
    evaluate_if_due(/*is_logged=*/false);
  }
  return true;
} catch (const std::exception& error) {
  // Saving is collective, and the other ranks may be anywhere in their step.
  if (parts_.runtime.world_size() == 1 && !is_updating_) save_after_failure(error);
  throw;
}

StepReport Loop::take_step() {
  const auto start = std::chrono::steady_clock::now();
  const Selection step = parts_.sampler.step(progress_.step);
  const BatchSize size = parts_.task.data->measure(Split::Train, step);
  for (const Selection& mine : parts_.sampler.micro_batches(progress_.step)) {
    const Score score = parts_.task.objective->score(Split::Train, mine, step);
    parts_.engine.backward(score.loss, {.step_targets = size.targets});
    step_metrics_.push_back(score.metrics);
  }
  is_updating_ = true;
  StepReport report = parts_.engine.step();
  is_updating_ = false;
  ++progress_.step;
  progress_.skipped_steps += report.skipped ? 1 : 0;
  progress_.num_tokens += size.tokens;
  progress_.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  sent_bytes_ = report.sent_bytes;
  return report;
}

void Loop::record(const StepReport& report) {
  const RunPlan& plan = parts_.plan;
  const std::int64_t console_steps = parts_.config.console_steps.value_or(plan.logging_steps);
  Metrics sums;
  for (const auto& metrics : std::exchange(step_metrics_, {})) add_metrics(metrics, sums);
  const StepRecord record = {
      .report = report,
      .metrics = mean_over_ranks(parts_.runtime, sums, report.targets),
      .total_steps = plan.total_steps,
      .epoch = static_cast<double>(report.step) / static_cast<double>(plan.steps_per_epoch),
      .num_tokens = progress_.num_tokens,
      .seconds = progress_.seconds,
      .tokens_per_second =
          static_cast<double>(progress_.num_tokens - logged_.num_tokens) / (progress_.seconds - logged_.seconds),
      .unit = parts_.config.task.unit,
      .logged = plan.logs(report.step, report.skipped),
      .printed = console_steps > 0 && (report.step % console_steps == 0 || report.step == plan.total_steps),
      .memory_bytes = parts_.runtime.device().peak_memory_bytes()};
  if (record.logged) logged_ = progress_;
  parts_.log.add_step(record);
}

void Loop::save_if_due(const StepReport& report, bool is_overdue) {
  const RunPlan& plan = parts_.plan;
  if (plan.save_steps == 0) return;
  const bool is_planned = progress_.step % plan.save_steps == 0;
  // An evaluation may need more memory than any step, and a process that is killed for that saves nothing.
  const bool is_risky =
      !has_evaluated_ && plan.evaluates_midway(progress_.step) && parts_.task.data->info().validation_rows > 0;
  if (!is_planned && !is_overdue && !is_risky) return;
  // A skipped step may be the sign of diverged weights, which must not displace the last good ones.
  if (try_to_save(is_planned ? Retention::Kept : Retention::Interim) && !report.skipped)
    parts_.checkpoints.remove_older();
}

bool Loop::try_to_save(Retention retention) try {
  parts_.log.flush(report::RunState::Running);
  parts_.checkpoints.save(parts_.engine, progress_, retention);
  return true;
} catch (const Error& error) {
  parts_.observer.on_warning(fmt::format("{}; the run goes on without this checkpoint", error.what()));
  if (dynamic_cast<const DiskFullError*>(&error) != nullptr) parts_.checkpoints.make_room();
  return false;
}

void Loop::save_before_exit() {
  parts_.checkpoints.retry_on_full_disk([&] {
    parts_.log.flush(report::RunState::Running);
    parts_.checkpoints.save(parts_.engine, progress_, Retention::Kept);
  });
}

void Loop::save_after_failure(const std::exception& cause) try {
  const bool has_waited = dynamic_cast<const DiskFullError*>(&cause) != nullptr;
  if (has_waited || loaded_step_ || progress_.step == progress_.skipped_steps) return;
  parts_.engine.zero_grad();
  save_before_exit();
} catch (const Error& error) {
  parts_.observer.on_warning(fmt::format("the weights of step {} are lost: {}", progress_.step, error.what()));
}

EvaluationResult Loop::evaluate() {
  return trainer::evaluate(parts_.runtime, parts_.task, parts_.engine, parts_.config.per_device_train_batch_size,
                           parts_.observer);
}

void Loop::evaluate_if_due(bool is_logged) {
  const RunConfig& config = parts_.config;
  const std::int64_t step = progress_.step;
  const bool is_last = step == parts_.plan.total_steps;
  const bool is_due = parts_.plan.evaluates_midway(step) || (is_last && config.load_best_model_at_end);
  const bool is_first_candidate = std::exchange(progress_.best.is_forgotten, false) && config.load_best_model_at_end;
  if ((!is_due && !is_first_candidate) || parts_.task.data->info().validation_rows == 0) return;

  const bool compares = config.load_best_model_at_end || config.early_stopping_patience;
  const bool must_compare = compares && progress_.best.last_step < step;
  std::optional<EvaluationResult> result;
  if (must_compare || !is_logged) {
    result = evaluate();
    has_evaluated_ = true;
  }
  if (must_compare) compare(result->loss);
  const BestEvaluation& best = progress_.best;
  progress_.stopped_early = !is_last && config.early_stopping_patience && best.later >= *config.early_stopping_patience;

  // The line of weights that become the result is that of the saved file.
  const bool is_result =
      (is_last || progress_.stopped_early) && (!config.load_best_model_at_end || best.step == step || best.step == 0);
  if (is_due && !is_logged && !is_result) parts_.log.add_evaluation(step, *result);
  if (progress_.stopped_early)
    parts_.observer.on_info(fmt::format("stopping early, at step {}: no lower validation loss in {}", step,
                                        counted(best.later, "evaluation")));
}

void Loop::compare(double loss) {
  BestEvaluation& best = progress_.best;
  best.last_step = progress_.step;
  if (!std::isfinite(loss) || (best.step > 0 && loss >= best.loss)) {
    ++best.later;
    return;
  }
  best.later = 0;
  const BestEvaluation earlier = best;
  best.step = progress_.step;
  best.loss = loss;
  if (!parts_.config.load_best_model_at_end) return;
  // The last step's weights stay in the Engine, and save_result() decides on their checkpoint.
  const bool is_safe = progress_.step == parts_.plan.total_steps || parts_.checkpoints.saved_step() == progress_.step ||
                       try_to_save(Retention::Interim);
  if (!is_safe) best = earlier;
  parts_.checkpoints.pin(best.step);
  if (is_safe && progress_.step < parts_.plan.total_steps) parts_.checkpoints.remove_older();
}

void Loop::load_best_model() {
  const BestEvaluation& best = progress_.best;
  if (!parts_.config.load_best_model_at_end || best.step == 0 || best.step == progress_.step) return;
  try {
    parts_.engine.load(checkpoint_folder(parts_.config.output_dir, best.step));
    loaded_step_ = best.step;
    parts_.observer.on_info(
        fmt::format("the best model is that of step {}, with validation loss {:.4f}", best.step, best.loss));
  } catch (const InputError& error) {
    parts_.observer.on_warning(fmt::format("{}; so the result is the last model and not the best", error.what()));
  }
}

namespace {

constexpr std::string_view kSavingResult = "saving the model";

/// The model matters more, so the checkpoint must leave room for it.
void save_last_checkpoint(const LoopParts& parts, Loop& loop, std::int64_t needed, Retention retention) {
  const std::filesystem::path folder = std::filesystem::absolute(parts.config.output_dir);
  if (broadcast(parts.runtime, kSavingResult, free_bytes(folder).value_or(needed) >= needed ? 1 : 0) != 0) {
    loop.try_to_save(retention);
  } else {
    parts.observer.on_warning(
        fmt::format("the last step gets no checkpoint: with the model it needs {} on the disk of {}", byte_size(needed),
                    folder.string()));
  }
}

/// Once the model has replaced its own source, only a checkpoint keeps the same command from training it again.
void save_checkpoint_in_place(const LoopParts& parts, Loop& loop) try {
  loop.save_before_exit();
} catch (const Error& error) {
  const std::filesystem::path beside = parts.config.output_dir / "trained";
  if (on_any_rank(parts.runtime, kSavingResult, holds_model(beside))) throw;
  parts.task.model->save(beside);
  fail<Error>("{}; so the model in output_dir stays, and the trained one is in {}", error.what(), beside.string());
}

/// On the run's first micro-batch, which needs less memory than a step did.
bool has_finite_training_loss(const LoopParts& parts) {
  const Engine::Evaluation evaluation(parts.engine);
  const Selection rows = parts.sampler.micro_batches(0).front();
  const double loss = parts.task.objective->score(Split::Train, rows, parts.sampler.step(0)).loss.mean();
  return !on_any_rank(parts.runtime, kSavingResult, !std::isfinite(loss));
}

bool has_finite_validation_loss(const LoopParts& parts) {
  return std::isfinite(
      evaluate(parts.runtime, parts.task, parts.engine, parts.config.per_device_train_batch_size, parts.observer).loss);
}

/// Finite weights may still have diverged, and must then neither pass for a result nor take the place of a good model.
void require_usable_weights(const LoopParts& parts, Loop& loop, bool evaluates) {
  bool is_on_all_ranks = parts.runtime.world_size() == 1;
  try {
    if (evaluates ? has_finite_validation_loss(parts) : has_finite_training_loss(parts)) return;
    is_on_all_ranks = true;
    fail<DivergenceError>(
        "the {} loss is not finite after the last step, so these weights are only in its checkpoint; try a lower "
        "learning_rate",
        evaluates ? "validation" : "training");
  } catch (const std::exception& error) {
    if (is_on_all_ranks) loop.save_after_failure(error);
    throw;
  }
}

void save_model(const LoopParts& parts, Loop& loop) try {
  parts.observer.on_progress("saving", 0, 1);
  parts.checkpoints.retry_on_full_disk([&] { parts.task.model->save(parts.config.output_dir); });
} catch (const Error& error) {
  loop.save_after_failure(error);
  throw;
}

}  // namespace

void save_result(const LoopParts& parts, Loop& loop, const ResultOptions& options) {
  if (loop.progress().skipped_steps == loop.progress().step)
    fail<DivergenceError>("every step was skipped, so the model has learned nothing and is not saved");

  const auto has_checkpoint = [&] { return parts.checkpoints.saved_step() == loop.progress().step; };
  const bool keeps_checkpoint =
      parts.plan.save_steps > 0 || options.replaces_source || (has_checkpoint() && !parts.checkpoints.is_interim());
  // A process may be killed for the memory that an evaluation takes, so the weights must be on the disk before one.
  const bool wants_evaluation = options.replaces_model && parts.task.data->info().validation_rows > 0;
  if (options.replaces_source) {
    save_checkpoint_in_place(parts, loop);
  } else if (keeps_checkpoint || wants_evaluation) {
    save_last_checkpoint(parts, loop, options.bytes_with_checkpoint,
                         keeps_checkpoint ? Retention::Kept : Retention::Interim);
  }
  loop.load_best_model();
  require_usable_weights(parts, loop, wants_evaluation && has_checkpoint());
  save_model(parts, loop);
  if (keeps_checkpoint) {
    parts.checkpoints.remove_older();
  } else {
    parts.checkpoints.remove_interim();
  }
}

}  // namespace fp8train::trainer
