// What DPO needs of its reference model: the log-probability of each answer.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "fp8train/engine.hpp"
#include "fp8train/runtime.hpp"
#include "fp8train/sampler.hpp"

namespace fp8train::trainer {

/// Two for each pair of one split, the chosen answer's first. Every rank holds all that are known.
class ReferenceLogProbabilities {
 public:
  /// `file` names the attachment, and `fingerprint` is that of the pairs.
  ReferenceLogProbabilities(std::string file, const std::string& fingerprint, std::int64_t pairs);

  /// Takes the values that save() has put there for the same pairs, if any.
  void restore(const Attachments& saved);
  /// As a line with the fingerprint, and then the values in FP32.
  void save(Attachments& saved) const;

  void clear();

  bool knows(const Selection& pairs) const;
  /// NaN for those that are not known.
  std::vector<float> of(const Selection& pairs) const;

  /// Collective: each rank gives the values of its own micro-batches, end to end.
  void add(const Runtime& runtime, std::span<const Selection> mine, std::span<const float> values);

 private:
  std::string file_;
  std::string header_;
  std::vector<float> values_;
};

}  // namespace fp8train::trainer
