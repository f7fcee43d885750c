#pragma once

#include <cstdint>
#include <vector>

#include "diagnostics/check/trial.hpp"

namespace fp8train::check {

/// A random op::DropoutMask, and what its contract says that it keeps.
class Mask {
 public:
  Mask(Trial& trial, float rate, std::int64_t rows, bool with_row_keys) : argument_{.rate = rate} {
    const RandomKey key = trial.key();
    std::vector<std::int64_t> row_keys(rows);
    argument_.site = trial.key().value;
    for (std::int64_t row = 0; row < rows; ++row) {
      row_keys[row] = with_row_keys ? static_cast<std::int64_t>(trial.key().value) : row;
      keys_.push_back(key.with(argument_.site).with(row_keys[row]));
    }
    if (rate == 0) return;
    argument_.key = trial.records<RandomKey>({key});
    if (with_row_keys) argument_.row_keys = Tensor::from_host(trial.device(), {rows}, row_keys);
  }

  const op::DropoutMask& argument() const { return argument_; }
  RandomKey row_key(std::int64_t row) const { return keys_[row]; }

  /// What a feature under `key` is multiplied by.
  Estimate factor(RandomKey key, std::int64_t feature) const {
    const bool kept = key.bits(feature) >= dropout_threshold(argument_.rate);
    return kept ? 1 / (Estimate(1) - argument_.rate) : 0;
  }

 private:
  op::DropoutMask argument_;
  std::vector<RandomKey> keys_;
};

}  // namespace fp8train::check
