// FP64 arithmetic that also bounds how far FP32 arithmetic may stray. A reference written with it reads like its
// formula, and no case needs a tolerance of its own.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace fp8train::check {

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// The relative error of one FP32 rounding.
inline constexpr double kRoundoff = 0x1p-24;
inline constexpr double kMinNormal = 0x1p-126;
inline constexpr double kMinSubnormal = 0x1p-149;
/// No sum with 1 could show it.
inline constexpr double kNegligible = 0x1p-96;
/// What a fast exp, log, erf or tanh may be off by.
inline constexpr double kFunctionError = 8 * kRoundoff;

/// A computed value that is not finite matches any result that is not; an exact one only itself.
struct Estimate {
  Estimate(double exact = 0, double bound = 0) : value(exact), error(bound) {}

  double value;
  double error;
};

using Estimates = std::vector<Estimate>;

/// The result of one FP32 operation, which inherits an error from its operands.
inline Estimate rounded(double value, double inherited) {
  return {value, inherited + kRoundoff * std::abs(value) + (value == 0 ? 0 : kMinSubnormal)};
}

inline Estimate operator+(Estimate a, Estimate b) { return rounded(a.value + b.value, a.error + b.error); }
inline Estimate operator-(Estimate a, Estimate b) { return rounded(a.value - b.value, a.error + b.error); }

inline Estimate operator*(Estimate a, Estimate b) {
  return rounded(a.value * b.value, a.error * std::abs(b.value) + b.error * (std::abs(a.value) + a.error));
}

/// Rounds twice, as a product with the reciprocal does.
inline Estimate operator/(Estimate a, Estimate b) {
  return a * rounded(1 / b.value, std::isinf(b.value) ? 0 : b.error / (b.value * b.value));
}

inline Estimate sqrt(Estimate x) {
  const double root = std::sqrt(x.value);
  return rounded(root, std::min(std::sqrt(x.error), x.error / root));
}

/// A negligible result may be flushed to zero.
inline Estimate exp(Estimate x) {
  const double value = std::exp(x.value);
  return {value, value * (x.error + kFunctionError) + kNegligible};
}

inline Estimate log(Estimate x) { return rounded(std::log(x.value), x.error / x.value + kFunctionError); }

/// An FP32 sum in any order. Rounding errors add up like a random walk; the worst case, which grows with the number of
/// terms and not with its root, would hide a missing term in a long sum.
class Sum {
 public:
  Sum() = default;
  explicit Sum(Estimate first) { add(first); }

  void add(Estimate term) {
    value_ += term.value;
    magnitude_ += std::abs(term.value);
    squares_ += term.value * term.value;
    peak_ = std::max(peak_, std::abs(value_));
    inherited_ += term.error;
    ++terms_;
    lean_ += (term.value > 0 ? 1 : 0) - (term.value < 0 ? 1 : 0);
  }

  /// Matrix instructions may flush subnormals to zero.
  Estimate total() const {
    const double roundings = 2 + 2 * std::sqrt(static_cast<double>(terms_));
    return {value_, inherited_ + roundings * kRoundoff * magnitude_ + (magnitude_ == 0 ? 0 : kMinNormal)};
  }

  /// On matrix units that keep `bits` as MatrixAccuracy describes. Cutting off moves a term towards zero, so the
  /// errors of opposite signs cancel like a random walk. Those of the partial sums, one for each instruction, add up.
  /// The root of the squares covers the largest term, and the partial sums of other orders.
  Estimate total(int bits) const {
    Estimate sum = total();
    if (bits == 0 || magnitude_ == 0) return sum;
    const double each = std::ldexp(peak_ + std::sqrt(squares_), -bits) + kNegligible;
    constexpr double kTermsPerInstruction = 32;
    const auto terms = static_cast<double>(terms_);
    sum.error +=
        (std::abs(static_cast<double>(lean_)) / 2 + std::sqrt(terms) + terms / kTermsPerInstruction + 2) * each;
    return sum;
  }

 private:
  double value_ = 0;
  double magnitude_ = 0;
  double squares_ = 0;
  double peak_ = 0;  ///< Of the partial sums.
  double inherited_ = 0;
  std::int64_t terms_ = 0;
  std::int64_t lean_ = 0;  ///< Positive terms less negative ones.
};

using Sums = std::vector<Sum>;

inline Estimates totals(const Sums& sums, int bits = 0) {
  Estimates result;
  for (const Sum& sum : sums) result.push_back(sum.total(bits));
  return result;
}

/// Σ a[i] · b[i].
inline Estimate dot(const double* a, const double* b, std::int64_t count, int bits = 0) {
  Sum sum;
  for (std::int64_t i = 0; i < count; ++i) sum.add(a[i] * b[i]);
  return sum.total(bits);
}

/// ln Σ exp(x), as it is computed safely: relative to the largest x.
inline Estimate log_sum_exp(const Estimates& xs) {
  double largest = -kInfinity;
  for (const Estimate& x : xs) largest = std::max(largest, x.value);
  Sum sum;
  for (const Estimate& x : xs) sum.add(exp(x - largest));
  return log(sum.total()) + largest;
}

/// The larger of an amax and a value's magnitude; NaN if either is.
inline double raise_amax(double amax, double value) {
  return std::isnan(value) ? kNan : std::max(amax, std::abs(value));
}

}  // namespace fp8train::check
