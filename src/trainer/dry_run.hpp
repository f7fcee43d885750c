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

/// Of the rank with the most memory in use, in the step or evaluation that takes the most.
struct MemoryPlan {
  std::int64_t parameters = 0;
  std::int64_t state_bytes = 0;  ///< Kept between steps, offloaded or not.
  std::int64_t sent_bytes_per_step = 0;
  std::int64_t peak_memory_bytes = 0;  ///< On the device; the sum of the next four.
  std::int64_t kept_bytes = 0;
  std::int64_t transient_bytes = 0;  ///< Weights that are cast or gathered for a use, and gradients on their way.
  std::int64_t activation_bytes = 0;
  std::int64_t workspace_bytes = 0;
};

/// A change of keys that lowers the peak, on top of those before it.
struct MemorySaving {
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
  std::vector<MemorySaving> savings;  ///< If it does not fit; they end with the first that does, if any.

  bool fits(std::int64_t bytes) const { return !available_bytes || bytes <= *available_bytes; }
};

/// What a rank's tensors may take: the device's memory less a reserve. Unknown for a GPU that is not there.
std::optional<std::int64_t> available_bytes(bool gpu, const DryRunOptions& options);

/// Reads the data and the model's config.json, but no weights. It needs no GPU and no other ranks, and writes nothing
/// to output_dir.
DryRun dry_run(const RunConfig& config, const DryRunOptions& options, Observer& observer);

/// One rank's share of this machine's memory, or all of its GPU's. Nothing if there is no GPU to ask.
std::optional<std::int64_t> device_memory(bool gpu, int world_size);

}  // namespace fp8train::trainer
