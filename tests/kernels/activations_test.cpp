#include "kernels/common/activations.hpp"

#include <cmath>
#include <numbers>

#include "support/catch.hpp"
#include "tests/kernels/helpers.hpp"

namespace fp8train::test {
namespace {

double exact_gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }

double exact_gelu_tanh(double x) {
  return x / (1 + std::exp(-2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double exact_silu(double x) { return x / (1 + std::exp(-x)); }

template <class Function>
void check_against(double (*exact)(double)) {
  constexpr double kStep = 1e-5;
  for (int i = -800; i <= 800; ++i) {
    const float x = static_cast<float>(i) / 100;
    CAPTURE(x);
    // In the lower tail, the rounding of the exponential's argument grows with its size.
    const double tolerance = 5e-7 * (x < 0 ? 1 + x * x : 1);
    REQUIRE(std::abs(Function::value(x) - exact(x)) <= tolerance * std::abs(exact(x)));
    REQUIRE(std::abs(Function::slope(x) - (exact(x + kStep) - exact(x - kStep)) / (2 * kStep)) < 5e-7);
  }
}

template <class Function>
void check_extremes() {
  CHECK(Function::value(3e38F) == 3e38F);
  CHECK(Function::value(-3e38F) == 0);
  CHECK(Function::slope(3e38F) == 1);
  CHECK(Function::slope(-3e38F) == 0);
  CHECK(Function::value(kInfinity) == kInfinity);
  CHECK(std::isnan(Function::value(kNan)));
  CHECK(std::isnan(Function::slope(kNan)));
}

TEST_CASE("the exponential is accurate down to its cutoff") {
  double worst = 0;
  for (int i = 0; i <= 69000; ++i) {
    const float x = static_cast<float>(-i) / 1000;
    worst = std::max(worst, std::abs(exp_nonpositive(x) / std::exp(static_cast<double>(x)) - 1));
  }
  CHECK(worst < 2e-7);
  CHECK(exp_nonpositive(0) == 1);
  CHECK(exp_nonpositive(-70) == 0);
  CHECK(exp_nonpositive(-kInfinity) == 0);
  CHECK(std::isnan(exp_nonpositive(kNan)));
}

TEST_CASE("SiLU, both forms of GELU and their slopes match FP64") {
  check_against<activation::Gelu>(exact_gelu);
  check_against<activation::GeluTanh>(exact_gelu_tanh);
  check_against<activation::Silu>(exact_silu);
}

TEST_CASE("activations are exact far from zero and keep NaN") {
  check_extremes<activation::Relu>();
  check_extremes<activation::Gelu>();
  check_extremes<activation::GeluTanh>();
  check_extremes<activation::Silu>();
}

}  // namespace
}  // namespace fp8train::test
