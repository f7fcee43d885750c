// Add, Activate, Swiglu, their backward passes, and Dropout.
#include <numbers>

#include "diagnostics/cases/references.hpp"
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

void add(Fixture& test, DType dtype, const Sample& sample) {
  const Array a = test.input(dtype, sample.shape, sample.fill);
  const Array b = test.input(dtype, sample.shape, sample.fill);
  const Tensor out = test.output(dtype, sample.shape);
  const Tensor amax = test.amax_output(sample.bare);
  test.run(op::Add{.a = a, .b = b, .out = out, .amax = amax});

  Estimates expected;
  for (std::int64_t i = 0; i < a.size(); ++i) expected.emplace_back(to_fp32(a[i] + b[i]));
  test.expect_with_amax("out", out, expected, amax);
}

struct Curve {
  Estimate value;
  Estimate slope;
};

Curve relu(double x) { return {x < 0 ? 0 : x, x > 0 ? 1 : 0}; }

Curve gelu(double x) {
  const Estimate probability(std::erfc(-x / std::numbers::sqrt2) / 2, kFunctionError);
  const Estimate density = exp(Estimate(x) * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return {x * probability, probability + x * density};
}

Curve gelu_tanh(double x) {
  constexpr double kCubic = 0.044715;
  constexpr double kInnerScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Estimate tanh(std::tanh(kInnerScale * (x + kCubic * x * x * x)), kFunctionError);
  const Estimate probability = (1 + tanh) * 0.5;
  const Estimate density = (1 - tanh * tanh) * (kInnerScale * (1 + 3 * kCubic * x * x) / 2);
  return {x * probability, probability + x * density};
}

Curve silu(double x) {
  const Estimate sigmoid(1 / (1 + std::exp(-x)), kFunctionError);
  return {x * sigmoid, sigmoid + x * sigmoid * (1 - sigmoid)};
}

struct Function {
  std::string_view name;
  Activation activation;
  Curve (*at)(double x);
};

constexpr Function kGeluTanh{"gelu-tanh", Activation::GeluTanh, gelu_tanh};
constexpr Function kSilu{"silu", Activation::Silu, silu};
constexpr std::array kFunctions{Function{"relu", Activation::Relu, relu}, Function{"gelu", Activation::Gelu, gelu},
                                kGeluTanh, kSilu};
/// Reaches into both tails of the curves.
constexpr Fill kBroad{.name = "broad", .reach = 16};

void activate(Fixture& test, const Function& function, DType dtype, const Sample& sample) {
  const Array in = test.input(dtype, sample.shape, sample.fill);
  const Tensor out = test.output(dtype, sample.shape);
  const Tensor amax = test.amax_output(sample.bare);
  test.run(op::Activate{.function = function.activation, .in = in, .out = out, .amax = amax});

  Estimates expected;
  for (const double x : in.values) expected.push_back(function.at(x).value);
  test.expect_with_amax("out", out, expected, amax);
}

void activate_backward(Fixture& test, const Function& function, DType dtype, const Sample& sample) {
  // A value that is not finite goes into the gradient, where the slope is positive and so must pass it on.
  const bool special = sample.fill.special.has_value();
  const Array in = test.input(dtype, sample.shape, special ? Fill{.mean = 2, .reach = 1} : sample.fill);
  const Array out_grad = test.input(dtype, sample.shape, special ? sample.fill : kNormal);
  const Tensor in_grad = test.output(dtype, sample.shape);
  const Tensor amax = test.amax_output(sample.bare);
  test.run(op::ActivateBackward{
      .function = function.activation, .in = in, .out_grad = out_grad, .in_grad = in_grad, .amax = amax});

  Estimates expected;
  for (std::int64_t i = 0; i < in.size(); ++i) expected.push_back(function.at(in[i]).slope * out_grad[i]);
  test.expect_with_amax("in_grad", in_grad, expected, amax);
}

/// The sample gives the output's shape.
Array gates_and_values(Fixture& test, DType dtype, Shape shape, const Fill& fill) {
  shape.back() *= 2;
  return test.input(dtype, shape, fill);
}

void swiglu(Fixture& test, const Function& function, DType dtype, const Sample& sample) {
  const Array in = gates_and_values(test, dtype, sample.shape, sample.fill);
  const Tensor out = test.output(dtype, sample.shape);
  const Tensor amax = test.amax_output(sample.bare);
  test.run(op::Swiglu{.function = function.activation, .in = in, .out = out, .amax = amax});

  const std::int64_t width = columns_of(out);
  Estimates expected;
  for (std::int64_t i = 0; i < out.numel(); ++i) {
    const std::int64_t gate = i + i / width * width;
    expected.push_back(function.at(in[gate]).value * in[gate + width]);
  }
  test.expect_with_amax("out", out, expected, amax);
}

void swiglu_backward(Fixture& test, const Function& function, DType dtype, const Sample& sample) {
  const bool special = sample.fill.special.has_value();
  const Array in = gates_and_values(test, dtype, sample.shape, special ? kNormal : sample.fill);
  const Array out_grad = test.input(dtype, sample.shape, special ? sample.fill : kNormal);
  const Tensor in_grad = test.output(dtype, in.tensor.shape());
  const Tensor amax = test.amax_output(sample.bare);
  test.run(op::SwigluBackward{
      .function = function.activation, .in = in, .out_grad = out_grad, .in_grad = in_grad, .amax = amax});

  const std::int64_t width = columns_of(out_grad);
  Estimates expected(in.size());
  for (std::int64_t i = 0; i < out_grad.size(); ++i) {
    const std::int64_t gate = i + i / width * width;
    const Curve curve = function.at(in[gate]);
    expected[gate] = Estimate(out_grad[i]) * in[gate + width] * curve.slope;
    expected[gate + width] = curve.value * out_grad[i];
  }
  test.expect_with_amax("in_grad", in_grad, expected, amax);
}

struct Rate {
  std::string_view name;
  float value;
};

void dropout(Fixture& test, const Rate& rate, DType dtype, const Sample& sample) {
  const Array in = test.input(dtype, sample.shape, sample.fill);
  const Mask mask(test, rate.value, rows_of(in), /*with_row_keys=*/!sample.bare);
  const Tensor out = test.output(dtype, sample.shape);
  const Tensor amax = test.amax_output(sample.bare);
  test.run(op::Dropout{.mask = mask.argument(), .in = in, .out = out, .amax = amax});

  const std::int64_t columns = columns_of(in);
  Estimates expected;
  for (std::int64_t i = 0; i < in.size(); ++i) {
    expected.push_back(in[i] * mask.factor(mask.row_key(i / columns), i % columns));
  }
  test.expect_with_amax("out", out, expected, amax);
}

}  // namespace

void add_elementwise_cases(Table& table) {
  for (const DType dtype : kPlainDTypes) {
    std::vector<Sample> inputs = samples(dtype);
    inputs.push_back({{3, 150}, kHuge});
    inputs.push_back({{9, 712}, kBroad});
    for (const Sample& sample : inputs) {
      table.add("add", add, dtype, sample);
      table.add("dropout", dropout, Rate{"0.1", 0.1F}, dtype, sample);
      for (const Function& function : {kSilu, kGeluTanh}) {
        // The product of huge numbers would overflow.
        if (sample.fill.name != kHuge.name) table.add("swiglu", swiglu, function, dtype, sample);
        table.add("swiglu_backward", swiglu_backward, function, dtype, sample);
      }
      for (const Function& function : kFunctions) {
        table.add("activate", activate, function, dtype, sample);
        table.add("activate_backward", activate_backward, function, dtype, sample);
      }
    }
    for (const Rate& rate : {Rate{"0", 0}, Rate{"0.9", 0.9F}}) {
      table.add("dropout", dropout, rate, dtype, Sample{{10, 150}});
    }
  }
}

}  // namespace fp8train::check
