// The training loop, whatever the task: steps, evaluations, checkpoints, stopping, and saving the result.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <vector>

#include "trainer/checkpoints.hpp"
#include "trainer/plan.hpp"
#include "trainer/run_log.hpp"
#include "trainer/task.hpp"

namespace fp8train::trainer {

/// What a Loop works with. What it refers to must outlive the Loop.
struct LoopParts {
  const RunConfig& config;
  const RunPlan& plan;
  const Runtime& runtime;
  Task& task;
  Engine& engine;
  Sampler& sampler;
  CheckpointWriter& checkpoints;
  RunLog& log;
  Observer& observer;
};

/// Every member that is not const is collective.
class Loop {
 public:
  Loop(const LoopParts& parts, const RunProgress& start);

  /// Takes the remaining steps, or those up to an early stop, and leaves the last one's checkpoint and the evaluation
  /// of the result to the caller. `last_logged` is the step of the last evaluation in the log. Returns false if an
  /// observer asked to stop, in which case it has saved a checkpoint.
  bool run(std::int64_t last_logged);

  /// Under load_best_model_at_end, puts the best weights in the Engine. The run can then save no more checkpoints.
  void load_best_model();
  /// The step whose weights the Engine holds.
  std::int64_t model_step() const { return loaded_step_.value_or(progress_.step); }

  /// Saves a checkpoint, or else warns: the weights are safer in a run that goes on than in one that ends.
  bool try_to_save(Retention retention);
  /// Saves a checkpoint of weights that are about to be lost, and so waits for a full disk.
  void save_before_exit();
  /// The same, for a run that `cause` is about to end. If it fails too, it only warns.
  void save_after_failure(const std::exception& cause);

  const RunProgress& progress() const { return progress_; }
  /// By this rank, in the last step.
  std::int64_t sent_bytes() const { return sent_bytes_; }

 private:
  StepReport take_step();
  void record(const StepReport& report);
  void save_if_due(const StepReport& report, bool is_overdue);
  EvaluationResult evaluate();
  void evaluate_if_due(bool is_logged);
  void compare(double loss);

  LoopParts parts_;
  RunProgress progress_;
  RunProgress logged_;                                  ///< As it stood at the last line of metrics.
  std::vector<std::function<Metrics()>> step_metrics_;  ///< Of the last step's micro-batches.
  std::optional<std::int64_t> loaded_step_;             ///< Of the best weights, if they have replaced the last ones.
  std::int64_t sent_bytes_ = 0;
  bool is_updating_ = false;  ///< If so, an error may have left the weights half updated.
  bool has_evaluated_ = false;
};

/// All ranks must agree on the two flags.
struct ResultOptions {
  bool replaces_model = false;   ///< output_dir holds one.
  bool replaces_source = false;  ///< That is the one which the run began from.
  std::int64_t bytes_with_checkpoint = 0;
};

/// Collective, after the last step: saves its checkpoint, checks the weights or the best ones, and saves them as the
/// model. If they have diverged, it throws DivergenceError and leaves any model in output_dir as it is.
void save_result(const LoopParts& parts, Loop& loop, const ResultOptions& options);

}  // namespace fp8train::trainer
