// The functions of op::Elementwise and op::Reduce. They are made of selects and IEEE arithmetic alone, so loops over
// them vectorise, and every device gives bitwise identical results.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/common/exponential.hpp"

namespace fp8train {

/// The unary functions come before Add.
enum class ElementFunction : std::uint8_t {
  Copy,
  Exp,
  Log,
  Sqrt,
  Tanh,
  Sigmoid,
  Softplus,
  Add,
  Subtract,
  Multiply,
  Divide,
  Maximum,
  Greater,
  Equal
};

enum class Reduction : std::uint8_t { Sum, Max };

namespace element {

inline constexpr float kLn2 = 0.693147182F;

/// e^x = 2^exponent × (1 + fraction), for |x| up to a few hundred.
struct SplitExp {
  FP8TRAIN_INLINE explicit SplitExp(float x) {
    constexpr float kInverseLn2 = 1.44269504F;
    constexpr float kLn2Remainder = -1.90465421e-9F;
    constexpr float kRounder = 0x1.8p23F;  // Adding it leaves an integer in the last bits.
    const float shifted = fmaf(x, kInverseLn2, kRounder);
    const float n = shifted - kRounder;
    const float r = fmaf(n, -kLn2Remainder, fmaf(n, -kLn2, x));
    exponent = static_cast<int>(to_bits(shifted) - to_bits(kRounder));
    fraction = fmaf(r * r, polynomial(r, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040), r);
  }

  int exponent;
  float fraction;
};

/// The power of two comes in two factors, so that the result can be subnormal or overflow.
FP8TRAIN_INLINE float exp(float x) {
  const SplitExp split(smaller(larger(x, -105.0F), 89.0F));
  const int half = split.exponent >> 1;
  return (1 + split.fraction) * power_of_two(half) * power_of_two(split.exponent - half);
}

/// ln(1 + x) for x from -1/2 to 1, by the series of 2 atanh(x / (2 + x)).
FP8TRAIN_INLINE float log1p(float x) {
  const float t = x / fmaf(x, 0.5F, 1.0F);
  const float z = 0.25F * t * t;
  return fmaf(t * z, polynomial(z, 1.0F / 3, 1.0F / 5, 1.0F / 7, 1.0F / 9, 1.0F / 11, 1.0F / 13, 1.0F / 15), t);
}

FP8TRAIN_INLINE float log(float x) {
  // x = 2^exponent × mantissa, with a mantissa from √½ to √2.
  constexpr std::uint32_t kRootHalfBits = 0x3f3504f3U;
  const bool subnormal = x < 0x1p-126F;
  const std::uint32_t bits = to_bits(subnormal ? x * 0x1p23F : x);
  const int exponent = static_cast<int>(bits - kRootHalfBits) >> kFloatMantissaBits;
  const float mantissa = from_bits(bits - (static_cast<std::uint32_t>(exponent) << kFloatMantissaBits));
  const float result = fmaf(static_cast<float>(exponent - (subnormal ? 23 : 0)), kLn2, log1p(mantissa - 1));
  const float nonpositive = x == 0 ? -from_bits(kInfinityBits) : from_bits(kNanBits);
  const float positive = is_finite(x) ? result : x;
  return x > 0 ? positive : nonpositive;
}

/// From e^(-2|x|) - 1, which keeps its accuracy near 0.
FP8TRAIN_INLINE float tanh(float x) {
  const SplitExp split(larger(-2 * fabsf(x), -40.0F));
  const float power = power_of_two(split.exponent);
  const float less_one = fmaf(power, split.fraction, power - 1);
  return copysignf(less_one / (2 + less_one), x);
}

FP8TRAIN_INLINE float sigmoid(float x) {
  const float odds = exp(-fabsf(x));
  return (x > 0 ? 1.0F : odds) / (1 + odds);
}

/// NaN if either is.
template <class Number>
FP8TRAIN_INLINE Number maximum(Number a, Number b) {
  return b != b ? b : larger(a, b);  // NOLINT(misc-redundant-expression)
}

FP8TRAIN_INLINE constexpr bool is_binary(ElementFunction function) { return function >= ElementFunction::Add; }

FP8TRAIN_INLINE float evaluate(ElementFunction function, float a, float b) {
  switch (function) {
    case ElementFunction::Copy:
      break;
    case ElementFunction::Exp:
      return exp(a);
    case ElementFunction::Log:
      return log(a);
    case ElementFunction::Sqrt:
      return sqrtf(a);
    case ElementFunction::Tanh:
      return tanh(a);
    case ElementFunction::Sigmoid:
      return sigmoid(a);
    case ElementFunction::Softplus:
      return larger(a, 0.0F) + log1p(exp(-fabsf(a)));
    case ElementFunction::Add:
      return a + b;
    case ElementFunction::Subtract:
      return a - b;
    case ElementFunction::Multiply:
      return a * b;
    case ElementFunction::Divide:
      return a / b;
    case ElementFunction::Maximum:
      return maximum(a, b);
    case ElementFunction::Greater:
      return a > b ? 1.0F : 0.0F;
    case ElementFunction::Equal:
      return a == b ? 1.0F : 0.0F;
  }
  return a;
}

/// The reduction of nothing.
FP8TRAIN_INLINE double identity(Reduction function) { return function == Reduction::Sum ? 0 : -HUGE_VAL; }

/// In FP64, so that long sums stay accurate.
FP8TRAIN_INLINE double combine(Reduction function, double a, double b) {
  return function == Reduction::Sum ? a + b : maximum(a, b);
}

}  // namespace element
}  // namespace fp8train
