// A language model's data.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "fp8train/sampler.hpp"

namespace fp8train {

namespace detail {
struct ExamplesImpl;
}

/// Examples laid end to end, without padding. There may be none.
struct Batch {
  std::vector<std::int32_t> input_ids;  ///< The tokens.
  /// One for each token, unshifted: its id, or kIgnoreLabel. An example's first label is never a target.
  std::vector<std::int32_t> labels;
  std::vector<std::int32_t> lengths;          ///< Of the examples, which never see each other.
  std::optional<std::int64_t> first_example;  ///< As for Sequences.
};

/// One rank's data for one step.
struct StepBatches {
  std::vector<Batch> micro_batches;  ///< One for each call of Engine::backward().
  std::int64_t targets = 0;          ///< Of the entire step on all ranks, for BackwardOptions::step_targets.
};

/// Tokenized examples, which LanguageModel::load_data() gives. Immutable; copies are cheap.
class Examples {
 public:
  /// The rows to sample from. A row is one example, or under `packing` several.
  std::int64_t size() const;
  /// The rows that `sampler` gives this rank in a step. Throws UsageError for one that is not below size().
  StepBatches load(Sampler& sampler, std::int64_t step) const;

  /// For the library's own use.
  explicit Examples(detail::ExamplesImpl impl);

 private:
  std::shared_ptr<const detail::ExamplesImpl> impl_;
};

}  // namespace fp8train
