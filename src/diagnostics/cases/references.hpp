// What the references of several operations share.
#pragma once

#include <cstdint>
#include <vector>

#include "diagnostics/check/fixture.hpp"

namespace fp8train::check {

/// A random op::DropoutMask, and what its contract says that it keeps.
class Mask {
 public:
  Mask(Fixture& test, float rate, std::int64_t rows, bool with_row_keys) : argument_{.rate = rate} {
    const RandomKey key = test.key();
    std::vector<std::int64_t> row_keys(rows);
    argument_.site = test.key().value;
    for (std::int64_t row = 0; row < rows; ++row) {
      row_keys[row] = with_row_keys ? static_cast<std::int64_t>(test.key().value) : row;
      keys_.push_back(key.with(argument_.site).with(row_keys[row]));
    }
    if (rate == 0) return;
    argument_.key = test.records<RandomKey>({key});
    if (with_row_keys) argument_.row_keys = Tensor::from_host(test.device(), {rows}, row_keys);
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

// ---- The allowance for operations that may run on matrix units

inline int sum_bits(const MatrixAccuracy& accuracy, DType operands) {
  if (operands == DType::F32) return 0;
  return size_of(operands) == 1 ? accuracy.fp8_bits : accuracy.half_bits;
}

/// Of rounding a bias, and the rest of its total, before they are added.
inline double narrowing_error(DType dtype, double total, double bias) {
  const Format& format = format_of(dtype);
  return std::isfinite(total) ? (format.spacing(bias) + format.spacing(total - bias)) / 2 : 0;
}

// ---- Parameter state

inline constexpr std::array kStateDTypes{DType::F32, DType::BF16, DType::F16, DType::E4M3, DType::UE4M4};
inline constexpr std::array kMasterDTypes{DType::F32, DType::F16};

/// State is scaled unless its dtype has FP32's range.
inline Storage state_storage(DType dtype) {
  return {dtype, dtype == DType::F32 || dtype == DType::BF16 ? Scaling::None : Scaling::Block};
}

inline Tensor without_first_block(const Tensor& state) { return state.slice(kStateBlockSize, state.numel()); }

/// Returns the values that the state now holds.
inline Values expect_state(Fixture& test, std::string_view name, const Tensor& state, Estimates expected,
                           Rounding rounding) {
  const Estimates amaxes = amaxes_of(state, expected);
  for (Estimate& x : expected) {
    if (state.scaling() != Scaling::None && !std::isfinite(x.value)) x = kNan;
  }
  Values values = test.expect_scaled(name, state, expected, amaxes, rounding);
  if (state.scaling() == Scaling::None) return values;
  const Values scales = test.read(state.scales());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= scales[i / kStateBlockSize];
  return values;
}

}  // namespace fp8train::check
