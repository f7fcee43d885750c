// Operations and losses of a user's own, written against the public API.
#include "engine/probes.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

Tensor tensor_like(const Tensor& like, const std::vector<float>& values) {
  return Tensor::from_host(like.device(), like.shape(), values).to(like.dtype());
}

Tensor multiply(const Tensor& a, const Tensor& b) {
  const auto product = [](const Tensor& like, const Tensor& x, const Tensor& y) {
    std::vector<float> values = x.to_floats();
    const std::vector<float> factors = y.to_floats();
    for (std::size_t i = 0; i < values.size(); ++i) values[i] *= factors[i];
    return tensor_like(like, values);
  };
  return with_backward(product(a, a, b), {a, b}, [=](const Tensor& gradient) {
    return std::vector{product(a, gradient, b), product(b, gradient, a)};
  });
}

/// Multiplies each element by a weight of its own, twice.
struct SquaredWeight : Module<SquaredWeight> {
  SquaredWeight() { register_parameter("weight", weight); }
  Tensor forward(const Tensor& x) {
    return multiply(multiply(x, parameter_values(*this, weight)), parameter_values(*this, weight));
  }

  Parameter weight{{1, 2}, init::constant(3)};
};

struct Net : Module<Net> {
  Net() {
    blocks.emplace_back();
    register_module("blocks", blocks);
  }
  Tensor forward(const Tensor& x) { return blocks[0](x); }

  ModuleList<SquaredWeight> blocks;
};

TEST_CASE("gradients flow through a user's operation and loss to a user's parameter") {
  const Runtime runtime({.device = "cpu"});
  Net net;
  Engine engine(runtime, net,
                plain_descent({.precision = GENERATE(Precision::FP32, Precision::BF16),
                               .max_grad_norm = 0,
                               .gradient_checkpointing = GENERATE(false, true)}));
  const Tensor x = Tensor::from_host(runtime.device(), {1, 2}, std::vector<float>{1, -4});
  {
    const Engine::Evaluation evaluation(engine);
    CHECK(sum_loss(net(x)).sum() == 9 * (1 - 4));
  }
  engine.backward(sum_loss(net(x)));
  StepReport report;
  const std::vector<float> gradient = applied_gradient(engine, net, &report);
  CHECK(report.loss == 9 * (1 - 4) / 2.0);
  CHECK(gradient[0] == Approx(2 * 3 * 1 / 2.0));
  CHECK(gradient[1] == Approx(2 * 3 * -4 / 2.0));
}

TEST_CASE("a user's backward that gives the wrong gradients is refused") {
  const Runtime runtime({.device = "cpu"});
  Net net;
  Engine engine(runtime, net, {.precision = Precision::FP32});
  const Tensor x = Tensor::zeros(runtime.device(), {1, 2}, DType::F32);
  const auto train_with = [&](const std::vector<Tensor>& gradients) {
    engine.backward(sum_loss(with_backward(x, {net(x)}, [&](const Tensor&) { return gradients; })));
  };
  CHECK_THROWS_WITH(train_with({x, x}), mentions("2 gradients for 1 inputs"));
  CHECK_THROWS_WITH(train_with({x.reshape({2})}), mentions("input 0 is fp32 [1, 2], but its gradient is fp32 [2]"));
  CHECK_THROWS_WITH(parameter_values(net, net.blocks[0].weight), mentions("that registered the parameter"));
}

}  // namespace
}  // namespace fp8train::test
