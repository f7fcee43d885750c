#pragma once

#include <deque>
#include <span>

#include "fp8train/options.hpp"

namespace fp8train {

/// The amaxes of one tensor over the last steps, from which Recipe::Delayed takes its scale.
class AmaxHistory {
 public:
  explicit AmaxHistory(const Fp8Options& options);

  /// Takes the finite amax of a step that was not skipped.
  void push(float amax);

  /// The magnitude that the next cast maps to the format's maximum; 0 until a non-zero amax has been seen.
  float range() const { return range_; }
  /// The oldest first.
  const std::deque<float>& amaxes() const { return amaxes_; }

  /// Continues another history. There may be no more amaxes than this one keeps.
  void restore(std::span<const float> amaxes, float range);

 private:
  std::deque<float> amaxes_;
  int length_;
  AmaxAlgorithm algorithm_;
  int margin_;
  float range_ = 0;
};

}  // namespace fp8train
