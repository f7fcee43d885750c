#include <algorithm>
#include <cmath>

#include "support/catch.hpp"
#include "support/random.hpp"
#include "support/tiny_lm.hpp"

namespace fp8train {
namespace {

using Floats = std::vector<float>;
using Lengths = std::vector<std::int32_t>;

TEST_CASE("initial values have their distribution and do not depend on the pieces") {
  const auto [initializer, deviation] =
      GENERATE(std::pair(init::normal(2), 2.0), std::pair(init::uniform(3), std::sqrt(3.0)));
  Floats whole(20000);
  Floats tail(100);
  initializer({.seed = 1, .first = 0, .values = whole});
  initializer({.seed = 1, .first = 19900, .values = tail});
  CHECK(std::equal(tail.begin(), tail.end(), whole.end() - 100));

  double sum = 0;
  double squares = 0;
  for (const double value : whole) {
    sum += value;
    squares += value * value;
  }
  CHECK(sum / 20000 == Approx(0).margin(0.05));
  CHECK(std::sqrt(squares / 20000) == Approx(deviation).epsilon(0.02));
}

TEST_CASE("a linear layer computes x times the transposed weight plus the bias") {
  const Runtime runtime;
  Linear layer(2, 3);
  layer.weight().set_initializer([](const InitialValues& request) {
    for (std::size_t i = 0; i < request.values.size(); ++i) request.values[i] = static_cast<float>(request.first + i);
  });
  layer.bias().set_initializer(init::constant(0.5F));
  const Engine engine(runtime, layer, {.precision = Precision::BF16});
  const Tensor y = layer(Tensor::from_host(runtime.device(), {1, 1, 2}, Floats{1, -2}));
  CHECK(y.shape() == Shape{1, 1, 3});
  CHECK(y.dtype() == DType::BF16);
  CHECK(y.to_floats() == Floats{-1.5F, -3.5F, -5.5F});
}

TEST_CASE("dropout changes with the step and the micro-batch but not with how examples are batched") {
  struct Net : Module<Net> {
    Net() {
      register_module("drop", drop);
      register_module("head", head);
    }
    Dropout drop{0.25F};
    Linear head{200, 2};
  } net;
  const Runtime runtime;
  Engine engine(runtime, net, {.precision = Precision::FP32});
  const auto ones = [&](std::int64_t rows) {
    return Tensor::from_host(runtime.device(), {rows, 200}, Floats(rows * 200, 1));
  };
  const auto mask_of_second = [&] { return net.drop(ones(3), Sequences(runtime.device(), Lengths{3}, 1)).to_floats(); };

  const Tensor both = net.drop(ones(5), Sequences(runtime.device(), Lengths{2, 3}, 0));
  const Floats second = mask_of_second();
  const Floats unnumbered = net.drop(ones(3)).to_floats();
  CHECK(both.slice(2, 5).to_floats() == second);
  CHECK(static_cast<double>(std::ranges::count(second, 0.0F)) == Approx(150).margin(40));
  CHECK(std::ranges::max(second) == Approx(4.0 / 3));

  engine.backward(net.head.cross_entropy(ones(1), Lengths{0}));
  CHECK(mask_of_second() == second);
  CHECK(net.drop(ones(3)).to_floats() != unnumbered);
  engine.step();
  CHECK(mask_of_second() != second);

  const Engine::Evaluation evaluation(engine);
  CHECK(mask_of_second() == Floats(600, 1));
}

TEST_CASE("a layer names itself when its input does not fit") {
  test::TinyRun run({});
  test::TinyLm::Block& block = run.model.blocks[1];
  const Tensor x = test::normal_tensor(run.runtime.device(), {2, 5}, 1);
  const Sequences three(run.runtime.device(), Lengths{3});
  CHECK_THROWS_WITH(block.up(x), mentions("blocks.1.up: takes 24 features in the last dimension, but got fp32 [2, 5]"));
  CHECK_THROWS_WITH(block.mlp_norm(x), mentions("blocks.1.mlp_norm: takes 24 features"));
  CHECK_THROWS_WITH(block.drop(x, three), mentions("blocks.1.drop"));
  CHECK_THROWS_WITH(block.attention(x, three), mentions("3 tokens"));
  CHECK_THROWS_WITH(run.model.embedding(x), mentions("embedding: takes int32"));
  CHECK_THROWS_WITH(run.model.embedding(three.positions(), 99), mentions("no row 99"));
  CHECK_THROWS_WITH(run.model(test::TokenRows{.tokens = {1}, .labels = {23}, .lengths = {1}}), mentions("label 23"));
  CHECK_FALSE(run.step().skipped);
}

TEST_CASE("layers refuse settings that make no sense") {
  CHECK_THROWS_AS(Dropout(1), UsageError);
  CHECK_THROWS_AS(Linear(-1, 2), UsageError);
  CHECK_THROWS_AS(CausalAttention({.heads = 4, .key_value_heads = 3}), UsageError);
  CHECK_THROWS_AS(RmsNorm(4, -1), UsageError);
  CHECK_THROWS_AS(Rotary({}), UsageError);
  CHECK_THROWS_AS(Rotary({.frequencies = std::vector<double>(257)}), UsageError);
  CHECK_THROWS_AS(Rotary({.frequencies = {1, -1}}), UsageError);
  CHECK_THROWS_AS(Rotary({.frequencies = {1, 1}, .head_size = 3}), UsageError);
  CHECK_THROWS_AS(Rotary({.frequencies = {1, 1}, .long_frequencies = {1}}), UsageError);
  CHECK_THROWS_AS(CausalAttention({.window = -1}), UsageError);
  CHECK_THROWS_AS(BidirectionalAttention({.window = 4}), UsageError);
  CHECK_THROWS_AS(swiglu(Tensor::zeros(Runtime().device(), {2, 3}, DType::F32)), UsageError);
  CHECK_THROWS_AS(Sequences(Runtime().device(), Lengths{2, -1}), UsageError);
}

}  // namespace
}  // namespace fp8train
