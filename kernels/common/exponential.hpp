// An exponential that vectorises and is bitwise identical everywhere, which no C library's is.
#pragma once

#include <cmath>

#include "kernels/common/float_bits.hpp"

namespace fp8train {

/// c₀ + c₁x + c₂x² + ..., by Horner's rule.
template <class... Floats>
FP8TRAIN_INLINE float polynomial(float x, float c0, Floats... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return c0;
  } else {
    return fmaf(polynomial(x, rest...), x, c0);
  }
}

/// e^x for x <= 0, within 2e-7 of the result; keeps NaN. Results below 1e-30 become 0, which also keeps the products
/// that follow clear of slow subnormal numbers.
FP8TRAIN_INLINE float exp_nonpositive(float x) {
  constexpr float kCutoff = -69;
  constexpr float kLog2E = 1.44269504F;
  constexpr float kLn2High = 0.693147182F;
  constexpr float kLn2Low = -1.90465421e-9F;
  constexpr float kRounder = 0x1.8p23F + kFloatBias;  // Adding it leaves a biased integer in the last bits.

  // e^x = 2^n · e^r with |r| <= ln(2) / 2, where a minimax polynomial serves.
  const float limited = larger(x, kCutoff);
  const float shifted = fmaf(limited, kLog2E, kRounder);
  const float n = shifted - kRounder;
  const float r = fmaf(n, -kLn2Low, fmaf(n, -kLn2High, limited));
  const float exp_r = polynomial(r, 1.0F, 0.999999702F, 0.499991477F, 0.166676372F, 0.0418981314F, 0.00829029549F);
  const float result = exp_r * from_bits(to_bits(shifted) << kFloatMantissaBits);
  return x < kCutoff ? 0.0F : result;
}

}  // namespace fp8train
