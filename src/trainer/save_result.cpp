#include "trainer/save_result.hpp"

#include <cmath>
#include <filesystem>

#include "core/check.hpp"
#include "trainer/evaluation.hpp"
#include "trainer/output_dir.hpp"
#include "trainer/ranks.hpp"
#include "trainer/wording.hpp"

namespace fp8train::job {
namespace {

constexpr std::string_view kSavingResult = "saving the model";

/// The model matters more, so the checkpoint must leave room for it.
void save_last_checkpoint(const LoopParts& parts, Loop& loop, std::int64_t needed) {
  const std::filesystem::path folder = std::filesystem::absolute(parts.config.output_dir);
  if (of_first_rank(parts.runtime, kSavingResult, free_bytes(folder).value_or(needed) >= needed ? 1 : 0) != 0) {
    loop.try_to_save(Retention::Kept);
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
  parts.task.save_model(beside);
  fail<Error>("{}; so the model in output_dir stays, and the trained one is in {}", error.what(), beside.string());
}

/// On the run's first micro-batch, which needs less memory than a step did.
bool has_finite_training_loss(const LoopParts& parts) {
  const Engine::Evaluation evaluation(parts.engine);
  const double loss = parts.task.training_loss(parts.sampler.micro_batches(0).front(), parts.sampler.step(0)).sum();
  return !on_any_rank(parts.runtime, kSavingResult, !std::isfinite(loss));
}

bool has_finite_validation_loss(const LoopParts& parts) {
  return std::isfinite(
      evaluate(parts.runtime, parts.task, parts.engine, parts.config.per_device_train_batch_size, parts.observer).loss);
}

/// Finite weights may still be ruined, and must then neither pass for a result nor take the place of a good model.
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
  parts.checkpoints.retry_on_full_disk([&] { parts.task.save_model(parts.config.output_dir); });
} catch (const Error& error) {
  loop.save_after_failure(error);
  throw;
}

}  // namespace

void save_result(const LoopParts& parts, Loop& loop, const ResultOptions& options) {
  if (loop.progress().skipped_steps == loop.progress().step)
    fail<DivergenceError>("every step was skipped, so the model has learned nothing and is not saved");

  const auto has_checkpoint = [&] { return parts.checkpoints.saved_step() == parts.plan.total_steps; };
  const bool keeps_checkpoint = parts.plan.save_steps > 0 || options.replaces_source || has_checkpoint();
  // A process may be killed for the memory that an evaluation takes, so the weights must be on the disk before one.
  const bool wants_evaluation = options.replaces_model && parts.task.validation_size() > 0;
  if (options.replaces_source) {
    save_checkpoint_in_place(parts, loop);
  } else if (keeps_checkpoint || wants_evaluation) {
    save_last_checkpoint(parts, loop, options.bytes_with_checkpoint);
  }
  require_usable_weights(parts, loop, wants_evaluation && has_checkpoint());
  save_model(parts, loop);
  if (!keeps_checkpoint && has_checkpoint()) parts.checkpoints.remove_newest();
  parts.checkpoints.remove_older();
}

}  // namespace fp8train::job
