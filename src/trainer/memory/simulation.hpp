// What a job would hold and do, from running its real steps on a device without values.
#pragma once

#include <cstdint>

#include "backend/meta/meta_backend.hpp"
#include "trainer/memory/savings.hpp"
#include "trainer/plan.hpp"
#include "trainer/task.hpp"

namespace fp8train::trainer {

/// Of the rank with the most memory in use, in the step or evaluation that takes the most.
struct MemoryPlan {
  Savings savings;
  std::int64_t parameters = 0;
  std::int64_t trainable_parameters = 0;
  std::int64_t state_bytes = 0;        ///< Kept between steps, offloaded or not.
  std::int64_t peak_memory_bytes = 0;  ///< On the device; the sum of the next four.
  std::int64_t kept_bytes = 0;
  std::int64_t transient_bytes = 0;  ///< Weights that are cast or fetched for a use, and gradients on their way.
  std::int64_t activation_bytes = 0;
  std::int64_t workspace_bytes = 0;
  std::int64_t host_memory_bytes = 0;    ///< The peak of pinned memory.
  std::int64_t host_bytes_in_steps = 0;  ///< The same without loading, which may take more.
  // Of a step whose micro-batches are all as large as the largest:
  std::int64_t sent_bytes_per_step = 0;
  PlannedWork step;
  double step_seconds = 0;  ///< The sum of phase_seconds(), good only for comparing plans.
};

/// Roughly how long a forward pass, a backward pass or an update takes. Its copies hide behind its own arithmetic.
double phase_seconds(const PlannedWork& work);

struct PlannedJob {
  MetaOptions device;
  int world_size = 1;
  std::vector<int> node_labels;  ///< As Subgroups takes them; empty for one node.
};

/// Runs a task under one config, with any savings. It loads the task's model anew each time, and is not collective.
class Simulation {
 public:
  /// The config may differ from the task's in all but its data.
  Simulation(RunConfig config, PlannedJob job, Task& task);

  const RunConfig& config() const { return config_; }
  const PlannedJob& job() const { return job_; }
  const RunPlan& length() const { return length_; }
  /// In one rank's micro-batch.
  std::int64_t most_tokens() const { return training_.by_tokens.size.tokens; }

  /// Loading, the steps, and the evaluations among them.
  MemoryPlan training(Savings savings);
  /// Loading the result, frozen, and evaluating it.
  MemoryPlan saved_model(Savings savings, Precision precision);

 private:
  struct MicroBatch {
    Selection rows;
    Selection step;
    BatchSize size;
  };

  /// Activations grow with the tokens, and logits with the targets.
  struct LargestBatches {
    MicroBatch by_tokens;
    MicroBatch by_targets;
    std::int64_t per_step = 0;  ///< Micro-batches.

    std::vector<const MicroBatch*> distinct() const;
  };

  LargestBatches find_largest(Split split, Sampler& sampler, std::int64_t steps) const;
  Runtime new_runtime() const;
  /// Fills in the work and the traffic of a step.
  void take_step(const Runtime& runtime, Engine& engine, const MicroBatch& batch, std::int64_t micro_batches,
                 MemoryPlan& plan);
  void evaluate(Engine& engine, Split split);
  void measure(const Runtime& runtime, const Engine& engine, MemoryPlan& plan);

  RunConfig config_;
  PlannedJob job_;
  Task& task_;
  RunPlan length_;
  LargestBatches training_;
  LargestBatches validation_;
};

}  // namespace fp8train::trainer
