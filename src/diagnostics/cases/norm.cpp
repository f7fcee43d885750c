// AddNorm and AddNormBackward.
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

constexpr float kEpsilon = 1e-5F;
/// A variance taken as E[x²] - E[x]² loses its digits here.
constexpr Fill kFarFromZero{.name = "far-from-zero", .mean = 1000};

struct Norm {
  std::string_view name;
  bool centred;  ///< The others have no bias.
};

Estimate mean_of(const Sum& sum, std::int64_t count) { return sum.total() / static_cast<double>(count); }

/// For each row its mean, then 1 / √(variance + epsilon).
Estimates moments_of(const Norm& norm, const Values& matrix, std::int64_t columns) {
  Estimates moments;
  for (std::int64_t first = 0; first < std::ssize(matrix); first += columns) {
    const std::span row(&matrix[first], columns);
    Sum sum;
    for (const double x : row) sum.add(x);
    const Estimate mean = norm.centred ? mean_of(sum, columns) : 0;
    Sum squares;
    for (const double x : row) squares.add((x - mean) * (x - mean));
    moments.push_back(mean);
    moments.push_back(1 / sqrt(mean_of(squares, columns) + kEpsilon));
  }
  return moments;
}

void add_norm(Fixture& test, const Norm& norm, DType dtype, const Sample& sample) {
  const Array in = test.input(dtype, sample.shape, sample.fill);
  const std::int64_t columns = columns_of(in);
  const Array stream = sample.bare ? Array() : test.input(dtype, sample.shape, sample.fill);
  const Array weight = test.input(DType::F32, {columns});
  const Array bias = norm.centred ? test.input(DType::F32, {columns}) : Array();
  const op::AddNorm operation{.in = in,
                              .stream = stream,
                              .weight = weight,
                              .bias = bias,
                              .epsilon = kEpsilon,
                              .centred = norm.centred,
                              .sum = sample.bare ? Tensor() : test.output(dtype, sample.shape),
                              .out = test.output(dtype, sample.shape),
                              .moments = test.output(DType::F32, {rows_of(in), 2}),
                              .amax = test.amax_output(sample.bare)};
  test.run(operation);

  Values sum = in.values;
  if (!sample.bare) {
    for (std::int64_t i = 0; i < in.size(); ++i) sum[i] = format_of(dtype).round(to_fp32(in[i] + stream[i]));
    test.expect("sum", operation.sum, {sum.begin(), sum.end()});
  }
  const Estimates moments = moments_of(norm, sum, columns);
  Estimates out;
  for (std::int64_t i = 0; i < in.size(); ++i) {
    const Estimate* row = &moments[i / columns * 2];
    out.push_back((sum[i] - row[0]) * row[1] * weight[i % columns] + (norm.centred ? bias[i % columns] : 0));
  }
  if (columns > 0) test.expect("moments", operation.moments, moments);
  test.expect_with_amax("out", operation.out, out, operation.amax);
}

void add_norm_backward(Fixture& test, const Norm& norm, DType dtype, const Sample& sample) {
  const bool special = sample.fill.special.has_value();
  const Array sum = test.input(dtype, sample.shape, special ? kNormal : sample.fill);
  const std::int64_t rows = rows_of(sum);
  const std::int64_t columns = columns_of(sum);
  Values exact_moments = values_of(moments_of(norm, sum.values, columns));
  exact_moments.resize(rows * 2);
  const Array moments = test.input(DType::F32, {rows, 2}, exact_moments);
  const Array weight = test.input(DType::F32, {columns});
  const Array out_grad = test.input(dtype, sample.shape, special ? sample.fill : kNormal);
  const Array sum_grad = sample.bare ? Array() : test.input(dtype, sample.shape);
  const Array weight_grad = sample.bare ? Array() : test.in_out(DType::F32, {columns});
  const Array bias_grad = sample.bare || !norm.centred ? Array() : test.in_out(DType::F32, {columns});
  const Tensor in_grad = test.output(dtype, sample.shape);
  const Tensor amax = test.amax_output(sample.bare);
  test.run(op::AddNormBackward{.sum = sum,
                               .moments = moments,
                               .weight = weight,
                               .centred = norm.centred,
                               .out_grad = out_grad,
                               .sum_grad = sum_grad,
                               .in_grad = in_grad,
                               .weight_grad = weight_grad,
                               .bias_grad = bias_grad,
                               .amax = amax});

  Estimates expected;
  Sums weight_sums = weight_grad.sums();
  Sums bias_sums = bias_grad.sums();
  for (std::int64_t r = 0; r < rows; ++r) {
    const std::int64_t first = r * columns;
    const auto normed = [&](std::int64_t c) {
      return (Estimate(sum[first + c]) - moments[2 * r]) * moments[2 * r + 1];
    };
    const auto normed_grad = [&](std::int64_t c) { return Estimate(out_grad[first + c]) * weight[c]; };
    Sum shift;
    Sum stretch;
    for (std::int64_t c = 0; c < columns; ++c) {
      if (norm.centred) shift.add(normed_grad(c));
      stretch.add(normed_grad(c) * normed(c));
      if (sample.bare) continue;
      weight_sums[c].add(out_grad[first + c] * normed(c));
      if (norm.centred) bias_sums[c].add(out_grad[first + c]);
    }
    for (std::int64_t c = 0; c < columns; ++c) {
      const Estimate centred = normed_grad(c) - mean_of(shift, columns) - normed(c) * mean_of(stretch, columns);
      expected.push_back(centred * moments[2 * r + 1] + (sample.bare ? 0 : sum_grad[first + c]));
    }
  }
  test.expect_with_amax("in_grad", in_grad, expected, amax);
  if (sample.bare) return;
  test.expect("weight_grad", weight_grad, totals(weight_sums));
  if (norm.centred) test.expect("bias_grad", bias_grad, totals(bias_sums));
}

}  // namespace

void add_norm_cases(Table& table) {
  for (const DType dtype : kPlainDTypes) {
    std::vector<Sample> inputs = samples(dtype);
    inputs.push_back({{5, 50}, kFarFromZero});
    inputs.push_back({{2, 16500}});  // More than a GPU's block of threads holds in registers.
    inputs.push_back({.shape = {2, 8256}, .bare = true});
    for (const Sample& sample : inputs) {
      for (const Norm& norm : {Norm{"layer", true}, Norm{"rms", false}}) {
        table.add("add_norm", add_norm, norm, dtype, sample);
        table.add("add_norm_backward", add_norm_backward, norm, dtype, sample);
      }
    }
  }
}

}  // namespace fp8train::check
