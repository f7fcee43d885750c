#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "fp8train/runtime.hpp"

namespace fp8train {

/// For a Sampler.
struct SamplerOptions {
  std::int64_t batch_size = 1;                   ///< Examples in one rank's micro-batch.
  std::int64_t gradient_accumulation_steps = 1;  ///< Micro-batches in a step.
  bool shuffle = false;                          ///< Gives each epoch an order of its own.
  std::uint64_t seed = 42;                       ///< Of those orders.
};

/// Some of a step's examples.
struct Selection {
  std::vector<std::int64_t> examples;  ///< Indices into the data.
  std::int64_t first_example = 0;      ///< The place of examples[0] among the step's, as Sequences takes it.
};

/// Says which examples a rank takes in each step. Steps count from 0 and run on through the epochs, so the next one is
/// Engine::steps(). A step has the next batch_size × gradient_accumulation_steps × ranks examples of its epoch, and the
/// epoch's last has what is left. Answers depend on no earlier call, so there is nothing to save in a checkpoint.
class Sampler {
 public:
  /// Over the indices below `size`. Throws UsageError unless that and the options' sizes are positive.
  Sampler(const Runtime& runtime, std::int64_t size, const SamplerOptions& options = {})
      : Sampler(size, options, runtime.rank(), runtime.world_size()) {}

  /// The size over that of a step, rounded up.
  std::int64_t steps_per_epoch() const;

  /// This rank's part of a step. All ranks get equally many, so in an epoch's last step one may be short or empty.
  std::vector<Selection> micro_batches(std::int64_t step);
  /// All the examples of a step, over its micro-batches and ranks.
  Selection step(std::int64_t step);

  /// For the library's own use.
  Sampler(std::int64_t size, const SamplerOptions& options, int rank, int world_size);
  std::int64_t step_size() const { return step_size_; }

 private:
  std::span<const std::int64_t> examples_of(std::int64_t step);

  SamplerOptions options_;
  int rank_;
  int world_size_;
  std::int64_t step_size_ = 0;
  std::int64_t cached_epoch_ = -1;
  std::vector<std::int64_t> order_;
};

}  // namespace fp8train
