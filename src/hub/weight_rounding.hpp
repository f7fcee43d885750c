// Rounding weights to the dtype of a file.
//
// Fine-tuning moves most weights by less than half the gap between two BF16 values, so rounding to nearest would put
// them back where they started. Stochastic rounding keeps each update in expectation.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "fp8train/dtype.hpp"
#include "kernels/common/random.hpp"

namespace fp8train {

/// The result depends on the tensor's name and on each element's index and value, and on nothing else.
class WeightRounding {
 public:
  /// `dtype` is F32, BF16, F16 or E4M3.
  WeightRounding(std::string_view tensor, DType dtype);

  /// Rounds the elements from row-major index `first` on, stochastically. A value that the dtype holds stays as it is,
  /// and so does one that is beyond its range.
  void round(std::int64_t first, std::span<float> values) const;

 private:
  RandomKey key_;
  DType dtype_;
};

}  // namespace fp8train
