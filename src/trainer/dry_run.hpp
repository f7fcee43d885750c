// What a job would need, from running its real steps on a device without values.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>
#include "config/config.hpp"
#include "trainer/observer.hpp"

namespace fp8train::trainer {

struct DryRunOptions {
  int world_size = 1;
  std::optional<std::int64_t> memory_bytes;  ///< Of one rank's device; by default, what this machine offers.
};

/// Of the fullest rank, in the step or evaluation that takes the most.
struct MemoryPlan {
  std::int64_t parameters = 0;
  std::int64_t state_bytes = 0;  ///< Kept between steps, offloaded or not.
  std::int64_t sent_bytes_per_step = 0;
  std::int64_t peak_memory_bytes = 0;  ///< On the device; the sum of the next four.
  std::int64_t kept_bytes = 0;
  std::int64_t passing_bytes = 0;  ///< Weights that are cast or gathered for a use, and gradients on their way.
  std::int64_t activation_bytes = 0;
  std::int64_t workspace_bytes = 0;
};

/// A change of keys, on top of those before it.
struct Remedy {
  std::string change;  ///< "--zero_stage 3"
  std::int64_t peak_memory_bytes = 0;
};

struct DryRun {
  std::string device;
  int world_size = 1;
  std::string data;
  std::int64_t steps = 0;
  std::int64_t steps_per_epoch = 0;
  std::int64_t most_tokens = 0;  ///< In one rank's micro-batch.
  std::optional<double> packing_efficiency;
  MemoryPlan memory;
  std::optional<std::int64_t> available_bytes;
  std::vector<Remedy> remedies;  ///< If it does not fit; they end with the first that does, if any.

  bool fits(std::int64_t bytes) const { return !available_bytes || bytes <= *available_bytes; }
};

/// What a rank's tensors may take: the device's memory less a reserve. Unknown for a GPU that is not there.
std::optional<std::int64_t> available_bytes(bool gpu, const DryRunOptions& options);

/// Reads the data and the model's config.json, but no weights. It needs no GPU and no other ranks, and writes nothing
/// to output_dir.
DryRun dry_run(const RunConfig& config, const DryRunOptions& options, Observer& observer);

// The changes of a config that save memory.

struct JobShape {
  bool gpu = false;
  int world_size = 1;
};

/// Takes one more step of its kind and returns it as overrides, or returns nothing if there is none left.
using RemedyKind = std::optional<std::string> (*)(RunConfig& config, const JobShape& job);

/// First those that leave the training as it is, and among them the cheapest.
std::span<const RemedyKind> remedy_kinds();

}  // namespace fp8train::trainer
