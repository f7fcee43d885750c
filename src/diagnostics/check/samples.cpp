#include "diagnostics/check/samples.hpp"

#include <numeric>

#include "diagnostics/check/table.hpp"

namespace fp8train::check {

std::vector<Fill> all_fills() {
  std::vector<Fill> fills{kNormal, kZeros, kTiny, kHuge, kWide};
  fills.insert(fills.end(), kNonFiniteFills.begin(), kNonFiniteFills.end());
  return fills;
}

std::vector<Sample> samples() {
  std::vector<Sample> all{{{0, 17}},  {{3, 0}},      {{1}},      {{131, 1}},
                          {{10, 17}}, {{2, 3, 712}}, {{4, 256}}, {.shape = {10, 17}, .bare = true}};
  const Shape two_blocks_a_row{5, 150};
  for (const Fill& fill : {kZeros, kTiny, kWide}) all.push_back({two_blocks_a_row, fill});
  for (const Fill& fill : kNonFiniteFills) all.push_back({two_blocks_a_row, fill});
  return all;
}

std::vector<Sample> samples(DType dtype) {
  std::vector<Sample> all = samples();
  if (dtype == DType::BF16) all.push_back(large_sample());
  return all;
}

Values transpose(const Values& matrix, std::int64_t rows, std::int64_t columns) {
  Values result(matrix.size());
  for (std::int64_t r = 0; r < rows; ++r) {
    for (std::int64_t c = 0; c < columns; ++c) result[c * rows + r] = matrix[r * columns + c];
  }
  return result;
}

Values magnitudes(Values values) {
  for (double& value : values) value = std::abs(value);
  return values;
}

Values values_of(const Estimates& estimates) {
  Values values;
  for (const Estimate& estimate : estimates) values.push_back(estimate.value);
  return values;
}

double amax_of(const Values& values) { return std::accumulate(values.begin(), values.end(), 0.0, raise_amax); }

std::string label(const Storage& storage) {
  constexpr std::array kSuffixes{"", "/tensor", "/block", "/tile", "/mx"};
  return label(storage.dtype) + kSuffixes.at(static_cast<std::size_t>(storage.scaling));
}

std::string label(const Sample& sample) {
  return label(sample.shape) + " " + label(sample.fill) + (sample.bare ? " bare" : "");
}

}  // namespace fp8train::check
