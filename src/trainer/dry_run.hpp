// A run's memory plan without the run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "trainer/memory/choice.hpp"
#include "trainer/memory/suggestions.hpp"
#include "trainer/observer.hpp"

namespace fp8train::trainer {

struct DryRunOptions {
  int world_size = 1;
  std::optional<std::int64_t> memory_bytes;  ///< Of one rank's device; by default, what this machine has free.
};

struct DryRun {
  std::string device;
  int world_size = 1;
  std::string data;
  std::optional<std::int64_t> steps;  ///< Without data, only max_steps gives them.
  std::optional<std::int64_t> steps_per_epoch;
  std::int64_t most_tokens = 0;  ///< In one rank's micro-batch.
  std::optional<double> packing_efficiency;
  Savings asked;  ///< Those of `memory` that are not from `auto`.
  MemoryPlan memory;
  std::optional<MemoryPlan> saved_model;  ///< If the run ends by loading it.
  bool saved_model_is_fp8 = false;        ///< For want of room.
  Limits available;
  std::vector<Suggestion> suggestions;  ///< If it does not fit.

  bool fits() const { return trainer::fits(memory, available); }
};

/// Reads the model's config.json and any data, but no weights. Without data it assumes full batches of max_length. It
/// needs no GPU and no other ranks, and writes nothing to output_dir.
DryRun dry_run(const RunConfig& config, const DryRunOptions& options, Observer& observer);

}  // namespace fp8train::trainer
