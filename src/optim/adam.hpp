// Adam and AdamW on a UnitStore: the check, the clipping, the update and the loss scale of a step.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fp8train/engine.hpp"
#include "fp8train/loss_scaler.hpp"
#include "zero/unit_store.hpp"

namespace fp8train {

struct StepCounters {
  std::int64_t steps = 0;
  std::int64_t updates = 0;  ///< Steps that were not skipped: the place in the schedule, and Adam's count.
  int futile_skips = 0;      ///< Skips in a row that no lower loss scale can cure.
};

struct UpdateInputs {
  std::int64_t update = 1;  ///< Counts the steps that were not skipped, from 1.
  double learning_rate = 0;
  double weight_decay = 0;
  double unscale = 1;    ///< Turns the stored gradients into those of the mean loss.
  double grad_norm = 0;  ///< Of the mean loss.
};

/// Folds the hyperparameters, bias correction, unscaling and clipping into the few numbers that the kernel reads.
AdamStep adam_step(const EngineOptions& options, const UpdateInputs& inputs);

/// What the ranks know of a step's gradient after their all-reduce.
struct MeasuredGradient {
  std::span<const double> squares;  ///< A sum for each of UnitStore::trained_names(), as stored.
  double targets = 0;               ///< To take the mean over.
  double assumed_targets = 1;       ///< What the gradient has been divided by.
  std::string first_non_finite;     ///< Names a tensor before the gradients that was not finite, if one was.
};

/// The optimizer of both the Engine and the standalone AdamW.
class ShardedAdam {
 public:
  /// Collective. Throws InputError for a bad group or loss scaler, before it loads any weight.
  ShardedAdam(const Placement& placement, const ModelPlan& plan, const EngineOptions& options);

  /// Collective. Skips the step or applies the store's gradients, and fills the optimizer's fields of a report.
  StepReport step(const MeasuredGradient& gradient);
  /// Throws DivergenceError if the step of `report` was one futile skip too many.
  void throw_if_diverged(const StepReport& report) const;
  /// Collective.
  void set_learning_rate(double rate);

  /// Differs with the seed and the step.
  RandomKey step_key(RandomUse use) const { return RandomKey{options_.seed}.with(use).with(counters_.steps); }
  const EngineOptions& options() const { return options_; }
  StepCounters& counters() { return counters_; }
  LossScaler& scaler() { return scaler_; }
  UnitStore& store() { return store_; }

 private:
  /// This rank's blocks of some neighbouring parameters of one group.
  struct Slice {
    const GradientSum* gradient;
    BlockRange blocks;  ///< Within the gradient's sum().
    op::AdamShard state;
  };
  /// One op::AdamW.
  struct Launch {
    int unit;
    int group;
    Slice first;
    std::optional<Slice> vectors;
  };

  void plan_launches(int unit);
  void add_launch(Launch launch);
  void update(const UpdateInputs& inputs);

  EngineOptions options_;
  LossScaler scaler_;
  std::vector<ParameterGroup> groups_;  ///< The options', those of a least rate, and one for all other parameters.
  UnitStore store_;
  std::vector<Launch> launches_;
  DeviceArray<AdamStep> steps_;  ///< One for each group.
  StepCounters counters_;
};

}  // namespace fp8train
