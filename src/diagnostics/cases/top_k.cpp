// TopK.
#include <numeric>

#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

void expect_top_k(Fixture& test, const Array& in, std::int64_t k) {
  const Tensor indices = test.output(DType::I32, {rows_of(in), k});
  test.run(op::TopK{.in = in, .indices = indices});
  std::vector<std::int32_t> got(indices.numel());
  download(indices, got.data());

  std::vector<std::int32_t> order(columns_of(in));
  for (std::int64_t row = 0; row < rows_of(in); ++row) {
    const double* values = in.values.data() + row * columns_of(in);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](std::int32_t a, std::int32_t b) {
      return !std::isnan(values[b]) && (std::isnan(values[a]) || values[a] > values[b]);
    });
    for (std::int64_t i = 0; i < k; ++i) test.expect("indices", got[row * k + i], order[i], row * k + i);
  }
}

void top_k(Fixture& test, const Shape& shape) {
  expect_top_k(test, test.input(DType::F32, shape), std::min<std::int64_t>(shape.back(), 8));
}

/// Sorts entire rows of a few special values.
void top_k_with_ties(Fixture& test, const Shape& shape) {
  constexpr std::array kChoices{kNan, -kNan, kInfinity, -kInfinity, 0.0, -0.0, kMinSubnormal, 1.0, -1.0};
  Values values(numel_of(shape));
  for (double& value : values) value = kChoices[test.below(std::ssize(kChoices))];
  expect_top_k(test, test.input(DType::F32, shape, values), shape.back());
}

}  // namespace

void add_top_k_cases(Table& table) {
  for (const Shape& shape : std::vector<Shape>{{0, 4}, {3, 0}, {3, 1}, {11, 60}, {70, 512}})
    table.add("top_k", top_k, shape);
  table.add("top_k_with_ties", top_k_with_ties, Shape{5, 41});
}

}  // namespace fp8train::check
