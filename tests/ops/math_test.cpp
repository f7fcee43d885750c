// The values of the primitives. gradient_test.cpp has their gradients.
#include "fp8train/math.hpp"

#include <cmath>
#include <numeric>

#include "fp8train/loss.hpp"
#include "fp8train/runtime.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace fp8train {
namespace {

struct OnCpu {
  using Values = std::vector<float>;

  Tensor of(const Shape& shape, const Values& values) const { return Tensor::from_host(device, shape, values); }

  /// 0, 1, 2 and so on.
  Tensor counting(const Shape& shape) const {
    Values values(numel_of(shape));
    std::iota(values.begin(), values.end(), 0.0F);
    return of(shape, values);
  }

  Device device = Runtime({.device = "cpu", .threads = 2}).device();
};

TEST_CASE_METHOD(OnCpu, "arithmetic broadcasts as in NumPy") {
  const Tensor column = of({2, 1}, {10, 20});
  const Tensor row = of({3}, {1, 2, 4});
  CHECK((column + row).shape() == Shape{2, 3});
  CHECK((column - row).to_floats() == Values{9, 8, 6, 19, 18, 16});
  CHECK((column / row).to_floats() == Values{10, 5, 2.5, 20, 10, 5});
  CHECK((counting({2, 2, 2}) * column).to_floats() == Values{0, 10, 40, 60, 40, 50, 120, 140});
  CHECK((8 / row - 1).to_floats() == Values{7, 3, 1});
  CHECK(minimum(row, 3).to_floats() == Values{1, 2, 3});
  CHECK(greater(2, row).to_floats() == Values{1, 0, 0});
  CHECK((of({0, 1}, {}) + row).shape() == Shape{0, 3});
}

TEST_CASE_METHOD(OnCpu, "operands of two dtypes give FP32, and a scalar keeps the dtype") {
  const Tensor narrow = of({1}, {256}).to(DType::BF16);
  CHECK((narrow + 1).dtype() == DType::BF16);
  CHECK((narrow + of({1}, {1})).item() == 257);
  CHECK(concat({narrow, of({1}, {257})}).to_floats() == Values{256, 257});
  CHECK(sum(concat({narrow, narrow / 256})).item() == 257);
}

TEST_CASE_METHOD(OnCpu, "reductions run along any dimension") {
  const Tensor x = counting({2, 3, 2});
  CHECK(sum(x, 1).to_floats() == Values{6, 9, 24, 27});
  CHECK(mean(x, 0).to_floats() == Values{3, 4, 5, 6, 7, 8});
  CHECK(max(x, -1, {.keep_dim = true}).shape() == Shape{2, 3, 1});
  CHECK(mean(x).shape().empty());
  CHECK(mean(x).item() == 5.5);
  CHECK(segment_sum(counting({5}), std::vector{2, 0, 3}).to_floats() == Values{1, 0, 9});
  CHECK(segment_sum(of({0}, {}), {}).shape() == Shape{0});
  CHECK(sum(of({0, 2}, {}), 0).to_floats() == Values{0, 0});
}

TEST_CASE_METHOD(OnCpu, "a softmax takes huge and masked logits") {
  const Tensor logits = of({1, 3}, {1000, -INFINITY, 1000});
  CHECK(softmax(logits).to_floats() == Values{0.5, 0, 0.5});
  CHECK(log_softmax(logits).to_floats().front() == Approx(std::log(0.5)));
  CHECK(log_probabilities(logits, Tensor::from_host(device, {1}, std::vector{2})).item() ==
        Approx(std::log(0.5)).epsilon(1e-4));
  CHECK(log_sigmoid(of({2}, {-500, 500})).to_floats() == Values{-500, 0});
}

TEST_CASE_METHOD(OnCpu, "matrices are multiplied, cut and joined") {
  const Tensor x = counting({2, 3});
  CHECK(transpose(x).to_floats() == Values{0, 3, 1, 4, 2, 5});
  CHECK(matmul(x, transpose(x)).to_floats() == Values{5, 14, 14, 50});
  CHECK(matmul(x.reshape({2, 1, 3}), x.reshape({2, 3, 1})).to_floats() == Values{5, 50});
  CHECK(matmul(of({2, 0}, {}), of({0, 1}, {})).to_floats() == Values{0, 0});
  CHECK(concat({slice(x, 1, 2, 3), slice(x, -1, 0, 2)}, 1).to_floats() == Values{2, 0, 1, 5, 3, 4});
  CHECK(take_rows(x, Tensor::from_host(device, {2}, std::vector{1, -1})).to_floats() == Values{3, 4, 5, 0, 0, 0});
  CHECK(mse(x, x + of({3}, {1, -2, 0})).mean() == Approx(10.0 / 6));
}

TEST_CASE_METHOD(OnCpu, "a primitive names the shapes that do not fit") {
  const Tensor x = counting({2, 3});
  CHECK_THROWS_WITH(x * counting({2}), mentions("*: fp32 [2, 3] and fp32 [2] do not broadcast"));
  CHECK_THROWS_WITH(x + Tensor(), mentions("not defined"));
  CHECK_THROWS_WITH(x + Tensor::zeros(device, {3}, DType::I32), mentions("int32"));
  CHECK_THROWS_WITH(sum(x, 2), mentions("sum: fp32 [2, 3] has no dimension 2"));
  CHECK_THROWS_WITH(segment_sum(x, std::vector{3, -1}), mentions("do not divide the rows"));
  CHECK_THROWS_WITH(matmul(x, x), mentions("matmul: takes"));
  CHECK_THROWS_WITH(slice(x, 1, 2, 4), mentions("outside dimension 1"));
  CHECK_THROWS_WITH(concat({x, counting({2, 2})}), mentions("differ outside dimension 0"));
  CHECK_THROWS_WITH(mse(counting({3, 1}), counting({3})), mentions("mse: the prediction is fp32 [3, 1]"));
  CHECK_THROWS_WITH(counting({2, 1, 2, 1, 2, 1, 2}) + counting({2, 1, 2, 1, 2, 1}), mentions("more than 6"));
}

}  // namespace
}  // namespace fp8train

namespace user_program {
namespace {

fp8train::Tensor tanh(const fp8train::Tensor& x) { return 2 * x; }

TEST_CASE("a program's own function of a Tensor may have a primitive's name") {
  const fp8train::Runtime runtime({.device = "cpu", .threads = 1});
  CHECK(tanh(fp8train::Tensor::from_host(runtime.device(), {1}, std::vector{3.0F})).item() == 6);
}

}  // namespace
}  // namespace user_program
