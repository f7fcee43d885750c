#include "trainer/loop.hpp"

#include <algorithm>
#include <chrono>

#include "core/check.hpp"
#include "core/disk_full_error.hpp"
#include "trainer/evaluation.hpp"
#include "trainer/ranks.hpp"

namespace fp8train::job {
namespace {

/// What a rank would like to do after a step. All do the most that any asks for.
enum class Wish : std::uint8_t { Train, Save, Stop };

}  // namespace

Loop::Loop(const LoopParts& parts, const Progress& start) : parts_(parts), progress_(start), logged_(start) {}

bool Loop::run() try {
  const Plan& plan = parts_.plan;
  parts_.observer.on_start();
  while (progress_.step < plan.total_steps) {
    const StepReport report = take_step();
    record(report);
    const Wish mine = parts_.observer.should_stop()     ? Wish::Stop
                      : parts_.checkpoints.is_overdue() ? Wish::Save
                                                        : Wish::Train;
    const Wish wish = std::ranges::max(parts_.runtime.communicator()->all_gather_value("asking whether to stop", mine));
    // Saving comes first, since an evaluation may outlast the notice that a scheduler gives.
    if (wish == Wish::Stop) {
      save_before_exit();
      if (!report.skipped) parts_.checkpoints.remove_older();
      return false;
    }
    if (progress_.step < plan.total_steps) save_if_due(report, wish == Wish::Save);
    if (plan.evaluates_midway(progress_.step)) evaluate();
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
  const BatchSize size = parts_.task.measure(Split::Train, step);
  for (const Selection& mine : parts_.sampler.micro_batches(progress_.step))
    parts_.engine.backward(parts_.task.training_loss(mine, step), {.step_targets = size.targets});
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
  if (record.logged) logged_ = progress_;
  parts_.log.add_step(record);
}

void Loop::save_if_due(const StepReport& report, bool is_overdue) {
  const Plan& plan = parts_.plan;
  if (plan.save_steps == 0) return;
  const bool is_planned = progress_.step % plan.save_steps == 0;
  // An evaluation may need more memory than any step, and a process that is killed for that saves nothing.
  const bool is_risky = !has_evaluated_ && plan.evaluates_midway(progress_.step) && parts_.task.validation_size() > 0;
  if (!is_planned && !is_overdue && !is_risky) return;
  // A skipped step may be the sign of ruined weights, which must not displace the last good ones.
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
  if (has_waited || progress_.step == progress_.skipped_steps) return;
  parts_.engine.zero_grad();
  save_before_exit();
} catch (const Error& error) {
  parts_.observer.on_warning(fmt::format("the weights of step {} are lost: {}", progress_.step, error.what()));
}

void Loop::evaluate() {
  if (parts_.task.validation_size() == 0) return;
  parts_.log.add_evaluation(progress_.step, job::evaluate(parts_.runtime, parts_.task, parts_.engine,
                                                          parts_.config.per_device_train_batch_size, parts_.observer));
  has_evaluated_ = true;
}

}  // namespace fp8train::job
