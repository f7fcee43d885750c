// What the cases allow to operations that may run on matrix units.
#pragma once

#include "diagnostics/check/trial.hpp"

namespace fp8train::check {

inline int sum_bits(const MatrixAccuracy& accuracy, DType operands) {
  if (operands == DType::F32) return 0;
  return size_of(operands) == 1 ? accuracy.fp8_bits : accuracy.half_bits;
}

/// Of rounding a bias, and the rest of its total, before they are added.
inline double narrowing_error(DType dtype, double total, double bias) {
  const Format& format = format_of(dtype);
  return std::isfinite(total) ? (format.spacing(bias) + format.spacing(total - bias)) / 2 : 0;
}

}  // namespace fp8train::check
