// Makes each term of a loss a mean over its targets in the whole step.
//
// A backward pass must divide by that count before it is known. So it divides by an assumed one, and the step corrects
// the gradient by assumed / real. One correction serves all terms only if their assumed counts have the real ratios.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "comm/communicator.hpp"
#include "core/readback.hpp"
#include "fp8train/engine.hpp"
#include "ops/loss.hpp"

namespace fp8train {

/// One term over a step's micro-batches, on some ranks.
struct TermTotals {
  double weighted_sum = 0;
  std::int64_t targets = 0;
  std::int64_t least_assumed = std::numeric_limits<std::int64_t>::max();  ///< What those ranks divided by.
  std::int64_t most_assumed = 0;
};

struct StepLoss {
  double mean = 0;  ///< NaN without targets.
  std::vector<double> terms;
  double targets = 0;          ///< Of the first term that has any.
  double assumed_targets = 0;  ///< Of that term.
};

/// From the totals of all ranks. Throws UsageError if no one factor corrects the gradient.
StepLoss step_loss(std::span<const TermTotals> terms);

/// Throws UsageError for a term that has targets but no gradient. What a recomputed block leaves in a member is one.
void refuse_constant_terms(const Loss& loss);

/// The losses of one rank's micro-batches in a step.
class StepLosses {
 public:
  StepLosses(Device device, int expected_micro_batches);

  std::int64_t micro_batches() const { return terms_ == 0 ? 0 : std::ssize(weights_) / terms_; }

  /// Throws UsageError unless `loss` can be the next micro-batch's.
  void require_next(const Loss& loss, const Tape& tape);
  /// Whether the ratios of the terms' counts are neither given nor known yet.
  bool needs_counts(const Loss& loss, const BackwardOptions& options) const;
  /// Collective: takes them from this micro-batch on all ranks. That is exact for a step of one micro-batch.
  void count_targets(const Loss& loss, Communicator& ranks);
  /// Gives each term the gradient of its sum: weight × loss scale / assumed targets.
  void seed(const Loss& loss, const BackwardOptions& options, double loss_scale);
  /// Call it after the backward pass.
  void keep(const Loss& loss);

  void add_to(Readback& readback);
  /// Once that readback has ended.
  std::vector<TermTotals> totals() const;
  void clear();

 private:
  struct Seed {
    Tensor tensor;
    float value;
  };

  Device device_;
  int expected_micro_batches_;
  std::int64_t terms_ = 0;
  std::vector<std::int64_t> counted_;  ///< For each term, or 0.
  std::vector<std::int64_t> assumed_;  ///< Likewise.
  std::vector<double> weights_;        ///< By micro-batch, and then by term.
  std::vector<std::vector<LossTotals>> read_;

  // These outlast the step. Every micro-batch then finds the pool as the last did, and a CUDA graph can replay it.
  std::vector<Seed> seeds_;
  std::vector<DeviceArray<LossTotals>> slots_;
};

}  // namespace fp8train
