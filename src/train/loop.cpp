#include "train/loop.hpp"

#include <chrono>

#include "core/check.hpp"
#include "train/evaluation.hpp"
#include "train/ranks.hpp"

namespace fp8train::job {

Loop::Loop(LoopParts parts, const Progress& start) : parts_(std::move(parts)), progress_(start), logged_(start) {}

bool Loop::run() {
  const Plan& plan = parts_.plan;
  parts_.observer.on_start();
  while (progress_.step < plan.total_steps) {
    record(take_step());
    const bool stops = on_any_rank(parts_.runtime, "asking whether to stop", parts_.observer.should_stop());
    // Saving comes first, since an evaluation may outlast the notice that a scheduler gives.
    const std::int64_t save_steps = parts_.config.save_steps;
    if (stops || (save_steps > 0 && progress_.step % save_steps == 0)) save();
    if (stops) return false;
    if (plan.evaluates_midway(progress_.step)) evaluate();
  }
  return true;
}

StepReport Loop::take_step() {
  const auto start = std::chrono::steady_clock::now();
  const Selection step = parts_.sampler.step(progress_.step);
  const BatchSize size = parts_.task.measure(step);
  for (const Selection& mine : parts_.sampler.micro_batches(progress_.step))
    parts_.engine.backward(parts_.task.training_loss(mine, step), {.step_targets = size.targets});
  StepReport report = parts_.engine.step();
  ++progress_.step;
  progress_.skipped_steps += report.skipped ? 1 : 0;
  progress_.num_tokens += size.tokens;
  progress_.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  sent_bytes_ = report.sent_bytes;
  return report;
}

void Loop::record(const StepReport& report) {
  const Plan& plan = parts_.plan;
  const std::int64_t console_steps = parts_.config.console_steps.value_or(plan.logging_steps);
  const StepRecord record = {
      .report = report,
      .total_steps = plan.total_steps,
      .epoch = static_cast<double>(report.step) / static_cast<double>(plan.steps_per_epoch),
      .num_tokens = progress_.num_tokens,
      .seconds = progress_.seconds,
      .tokens_per_second =
          static_cast<double>(progress_.num_tokens - logged_.num_tokens) / (progress_.seconds - logged_.seconds),
      .unit = token_unit(parts_.config),
      .logged = plan.logs(report.step, report.skipped),
      .printed = console_steps > 0 && (report.step % console_steps == 0 || report.step == plan.total_steps),
      .memory_bytes = parts_.runtime.device().peak_memory_bytes()};
  if (record.logged) {
    if (parts_.metrics != nullptr) parts_.metrics->add(record);
    logged_ = progress_;
  }
  if (parts_.report != nullptr) parts_.report->add_step(report);
  Observer& observer = parts_.observer;
  if (report.skipped) observer.on_warning(fmt::format("skipped step {}: {}", report.step, report.skip_reason));
  for (const std::string& warning : report.warnings) observer.on_warning(warning);
  observer.on_step(record);
}

void Loop::save() {
  if (parts_.metrics != nullptr) parts_.metrics->sync();
  parts_.checkpoints.save(parts_.runtime, parts_.engine, progress_, parts_.task.attachments(), parts_.observer);
  if (parts_.report != nullptr) parts_.report->write(report::RunState::Running);
}

std::optional<EvaluationResult> Loop::evaluate() {
  if (parts_.task.validation_size() == 0) return std::nullopt;
  const EvaluationResult result = job::evaluate(parts_.runtime, parts_.task, parts_.engine,
                                                parts_.config.per_device_train_batch_size, parts_.observer);
  if (parts_.metrics != nullptr) parts_.metrics->add(progress_.step, result);
  parts_.observer.on_evaluation(progress_.step, result);
  return result;
}

}  // namespace fp8train::job
