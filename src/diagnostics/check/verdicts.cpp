// How a Trial judges an output.
#include <algorithm>
#include <array>
#include <string>

#include "diagnostics/check/trial.hpp"

namespace fp8train::check {
namespace {

/// In standard deviations.
constexpr double kMostBias = 5;

bool matches(double got, Estimate expected, double low, double high) {
  if (!std::isfinite(expected.value) && expected.error != 0) return !std::isfinite(got);
  return std::isnan(expected.value) ? std::isnan(got) : low <= got && got <= high;
}

}  // namespace

Values Trial::expect(std::string_view name, const Tensor& tensor, const Estimates& expected, Rounding rounding) {
  const Format& format = format_of(tensor.dtype());
  const bool nearest = rounding == Rounding::Nearest;
  const double least = rounding == Rounding::StochasticNonZero ? format.spacing(0) : 0;
  Values got = read(tensor);
  for (std::int64_t i = 0; i < std::ssize(got); ++i) {
    const auto [value, error] = expected.at(i);
    double low = format.round(value - error, nearest ? Direction::Nearest : Direction::Down);
    const double high = format.round(value + error, nearest ? Direction::Nearest : Direction::Up);
    if (value > error) low = std::max(low, least);
    if (!matches(got[i], expected[i], low, high)) report(name, i, got[i], expected[i]);
  }
  if (!nearest) expect_unbiased(name, format, got, expected, least);
  return got;
}

/// Counts how often a magnitude went up. Rounding to nearest is also unbiased over evenly spread values, so those in
/// the lower and in the upper half of their gap are counted apart.
void Trial::expect_unbiased(std::string_view name, const Format& format, const Values& got, const Estimates& expected,
                            double least) {
  struct Tally {
    double ups = 0;
    double mean = 0;
    double variance = 0;
    double doubt = 1;
  };
  std::array<Tally, 2> halves;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double magnitude = std::abs(expected[i].value);
    if (!(least < magnitude && magnitude < format.max)) continue;
    const double gap = format.spacing(magnitude);
    const double floor = format.round(magnitude, Direction::Down);
    const double chance = (magnitude - floor) / gap;
    Tally& tally = halves[chance < 0.5 ? 0 : 1];
    tally.ups += (std::abs(got[i]) - floor) / gap;
    tally.mean += chance;
    tally.variance += chance * (1 - chance);
    tally.doubt += expected[i].error / gap;
  }
  for (int half = 0; half < 2; ++half) {
    const Tally& tally = halves[half];
    expect(std::string(name) + " rounded up", tally.ups,
           {tally.mean, kMostBias * std::sqrt(tally.variance) + tally.doubt}, half);
  }
}

void Trial::expect(std::string_view name, double got, Estimate expected, std::int64_t index) {
  if (std::isnan(got)) got = kNan;
  digest(std::as_bytes(std::span(&got, 1)));
  if (!matches(got, expected, expected.value - expected.error, expected.value + expected.error)) {
    report(name, index, got, expected);
  }
}

void Trial::expect_with_amax(std::string_view name, const Tensor& tensor, const Estimates& expected,
                             const Tensor& amax) {
  const Values got = expect(name, tensor, expected);
  if (amax.defined()) expect("amax", amax, {amax_of(got)});
}

Values Trial::expect_scales(std::string_view name, const Tensor& tensor, const Estimates& amaxes) {
  const Format& format = format_of(tensor.dtype());
  const Values scales = read(tensor.scales());
  Values factors;
  for (std::int64_t i = 0; i < std::ssize(scales); ++i) {
    const auto [amax, error] = amaxes.at(i);
    double factor = 1 / scales[i];
    double low = kMinSubnormal;
    double high = format_of(DType::F32).max;
    if (std::isfinite(amax) && amax > error) {  // Any other amax leaves the scale open.
      if (tensor.scaling() == Scaling::PerTensor) {
        factor = std::min(to_fp32(format.max / amax), 1 / kMinNormal);
        low = high = to_fp32(1 / factor);
      } else {
        low = format.block_scale(amax - error);
        high = format.block_scale(amax + error);
      }
    }
    if (!(low <= scales[i] && scales[i] <= high))
      report(std::string(name) + " scales", i, scales[i], {low, high - low});
    factors.push_back(factor);
  }
  return factors;
}

Values Trial::expect_scaled(std::string_view name, const Tensor& tensor, Estimates expected, const Estimates& amaxes,
                            Rounding rounding) {
  if (tensor.scaling() == Scaling::None) return expect(name, tensor, expected, rounding);
  const Values factors = expect_scales(name, tensor, amaxes);
  const std::int64_t columns = columns_of(tensor);
  for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
    const double factor = factors[scale_index(tensor.scaling(), columns, i)];
    const auto [value, error] = expected[i];
    expected[i] = error == 0 ? Estimate(to_fp32(value * factor)) : Estimate(value * factor, error * factor);
  }
  return expect(name, tensor, expected, rounding);
}

void Trial::expect_same(std::string_view name, const Tensor& tensor, const Tensor& other) {
  const Values numbers = read(other);
  expect(name, tensor, {numbers.begin(), numbers.end()});
  if (tensor.scaling() != Scaling::None) expect_same(std::string(name) + " scales", tensor.scales(), other.scales());
}

void Trial::report(std::string_view name, std::int64_t index, double got, Estimate expected) {
  std::vector<Mismatch>& mismatches = result_.mismatches;
  if (!mismatches.empty() && mismatches.back().output == name) {
    ++mismatches.back().count;
  } else {
    mismatches.push_back({std::string(name), index, got, expected.value, expected.error});
  }
}

Estimates amaxes_of(const Tensor& tensor, const Estimates& values) {
  if (tensor.scaling() == Scaling::None) return {};
  Estimates amaxes(tensor.scales().numel());
  const std::int64_t columns = columns_of(tensor);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    Estimate& amax = amaxes[scale_index(tensor.scaling(), columns, i)];
    amax = {raise_amax(amax.value, values[i].value), std::max(amax.error, values[i].error)};
  }
  return amaxes;
}

}  // namespace fp8train::check
