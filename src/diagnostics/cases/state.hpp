// What the cases for parameter state share.
#pragma once

#include "diagnostics/check/trial.hpp"

namespace fp8train::check {

inline constexpr std::array kStateDTypes{DType::F32, DType::BF16, DType::F16, DType::E4M3, DType::UE4M4};
inline constexpr std::array kMasterDTypes{DType::F32, DType::F16};

/// State is scaled unless its dtype has FP32's range.
inline Storage state_storage(DType dtype) {
  return {dtype, dtype == DType::F32 || dtype == DType::BF16 ? Scaling::None : Scaling::Block};
}

inline Tensor without_first_block(const Tensor& state) { return state.slice(kStateBlockSize, state.numel()); }

/// Returns the values that the state now holds.
inline Values expect_state(Trial& trial, std::string_view name, const Tensor& state, Estimates expected,
                           Rounding rounding) {
  const Estimates amaxes = amaxes_of(state, expected);
  for (Estimate& x : expected) {
    if (state.scaling() != Scaling::None && !std::isfinite(x.value)) x = kNan;
  }
  Values values = trial.expect_scaled(name, state, expected, amaxes, rounding);
  if (state.scaling() == Scaling::None) return values;
  const Values scales = trial.read(state.scales());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= scales[i / kStateBlockSize];
  return values;
}

}  // namespace fp8train::check
