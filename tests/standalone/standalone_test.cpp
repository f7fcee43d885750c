// The pieces on memory that the caller owns.
#include <cmath>
#include <limits>

#include "engine/checkpoint/checkpoint.hpp"
#include "fp8train/fp8train.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/random.hpp"

namespace fp8train::test {
namespace {

using Floats = std::vector<float>;

const Runtime& cpu() {
  static const Runtime runtime({.device = "cpu"});
  return runtime;
}

Floats random_floats(std::int64_t count, int seed) { return normal_tensor(cpu().device(), {count}, seed).to_floats(); }

Tensor lend(Floats& values, Shape shape) {
  return Tensor::borrow(cpu().device(), values.data(), std::move(shape), DType::F32);
}

double relative_error(const Floats& ours, const Floats& exact) {
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(ours[i] - exact[i], 2);
    norm += std::pow(exact[i], 2);
  }
  return std::sqrt(error / norm);
}

TEST_CASE("a borrowed tensor is a view of the caller's memory") {
  Floats values = {1, 2, 3, 4};
  const Tensor tensor = lend(values, {2, 2});
  values[3] = 7;
  CHECK(tensor.slice(1, 2).to_floats() == Floats{3, 7});
  CHECK_THROWS_WITH(Tensor::borrow(cpu().device(), nullptr, {1}, DType::F32), mentions("null"));
  CHECK_THROWS_WITH(Tensor::borrow(cpu().device(), reinterpret_cast<char*>(values.data()) + 1, {1}, DType::F32),
                    mentions("aligned"));
}

TEST_CASE("quantize gives each scaling its own scales") {
  Floats values = random_floats(std::int64_t{130} * 200, 1);
  values.front() = 1e7F;  // Under one scale, all else vanishes.
  const auto error_of_last_row = [&](Scaling scaling) {
    const Floats cast = quantize(lend(values, {130, 200}), DType::E4M3, scaling).to_floats();
    CHECK(cast.front() == Approx(1e7).epsilon(0.07));
    return relative_error(Floats(cast.end() - 200, cast.end()), Floats(values.end() - 200, values.end()));
  };
  CHECK(error_of_last_row(Scaling::PerTensor) == 1);
  CHECK(error_of_last_row(Scaling::Block) < 0.04);
  CHECK(error_of_last_row(Scaling::MxBlock) < 0.04);
  CHECK(error_of_last_row(Scaling::Tile) < 0.04);
  CHECK_THROWS_WITH(quantize(lend(values, {130, 200}), DType::BF16), mentions("not bf16"));
}

TEST_CASE("an FP8 matmul and its gradients are close to the exact ones") {
  constexpr std::int64_t kRows = 9;
  constexpr std::int64_t kIn = 150;
  constexpr std::int64_t kOut = 17;
  Floats x = random_floats(kRows * kIn, 1);
  Floats w = random_floats(kOut * kIn, 2);
  Floats b = random_floats(kOut, 3);
  Floats dy = random_floats(kRows * kOut, 4);
  struct Results {
    Floats y = Floats(kRows * kOut);
    Floats dx = Floats(kRows * kIn);
    Floats dw = Floats(kOut * kIn, 5);
    Floats db = Floats(kOut, 5);
  };
  Results exact;
  for (std::int64_t r = 0; r < kRows; ++r) {
    for (std::int64_t o = 0; o < kOut; ++o) {
      exact.y[r * kOut + o] = b[o];
      exact.db[o] += dy[r * kOut + o];
      for (std::int64_t i = 0; i < kIn; ++i) {
        exact.y[r * kOut + o] += x[r * kIn + i] * w[o * kIn + i];
        exact.dx[r * kIn + i] += dy[r * kOut + o] * w[o * kIn + i];
        exact.dw[o * kIn + i] += dy[r * kOut + o] * x[r * kIn + i];
      }
    }
  }

  Results ours;
  const LinearTensors operands{lend(x, {3, 3, kIn}), lend(w, {kOut, kIn}), lend(b, {kOut})};
  const Tensor y = lend(ours.y, {3, 3, kOut});
  const Fp8Product product(operands, y, {.recipe = GENERATE(Recipe::Current, Recipe::Blockwise, Recipe::Mxfp8)});
  x.assign(x.size(), 0);
  w.assign(w.size(), 0);
  product.backward(lend(dy, {3, 3, kOut}),
                   {lend(ours.dx, {3, 3, kIn}), lend(ours.dw, {kOut, kIn}), lend(ours.db, {kOut})});
  CHECK(relative_error(ours.y, exact.y) == Approx(0.035).margin(0.015));
  CHECK(relative_error(ours.dx, exact.dx) < 0.08);
  CHECK(relative_error(ours.dw, exact.dw) < 0.05);
  CHECK(relative_error(ours.db, exact.db) < 1e-6);

  CHECK_THROWS_WITH(product.backward(operands.input, {}), mentions("output's gradient must be fp32 [3, 3, 17]"));
  CHECK_THROWS_WITH(Fp8Product(operands, y, {.recipe = Recipe::Delayed}), mentions("needs an Engine"));
}

/// A caller's trainer, which pulls a matrix and a vector towards 1.
struct Host {
  explicit Host(const EngineOptions& options)
      : optimizer(cpu(),
                  {{"layer.weight", lend(values[0], {3, 100}), lend(gradients[0], {3, 100})},
                   {"layer.bias", lend(values[1], {3}), lend(gradients[1], {3})}},
                  options) {}

  StepReport step(float poison = 0) {
    for (std::size_t t = 0; t < values.size(); ++t) {
      for (std::size_t i = 0; i < values[t].size(); ++i) {
        gradients[t][i] = (values[t][i] - 1) * static_cast<float>(optimizer.loss_scale()) + poison;
      }
    }
    return optimizer.step();
  }

  std::vector<Floats> values = {Floats(300, 3), Floats(3, 3)};
  std::vector<Floats> gradients = values;
  AdamW optimizer;
};

TEST_CASE("the optimizer alone trains the caller's tensors and skips and resumes") {
  const EngineOptions options{.opt_level = GENERATE(OptLevel::O0, OptLevel::O3, OptLevel::O4),
                              .learning_rate = 0.1,
                              .loss_scaler = {.mode = LossScaleMode::Dynamic, .initial_scale = 64}};
  Host host(options);
  CHECK(host.step().grad_norm == Approx(2 * std::sqrt(303)));
  CHECK(host.values[0].back() == Approx(2.9).margin(0.005));

  const std::vector<Floats> before = host.values;
  CHECK(host.step(std::numeric_limits<float>::infinity()).skipped);
  CHECK(host.values == before);
  CHECK(host.optimizer.loss_scale() == 32);

  const TempDir folder;
  host.optimizer.save(folder.path() / "saved");
  CHECK(MasterWeights(folder.path() / "saved").shapes().at("layer.weight") == Shape{3, 100});
  Host resumed(options);
  resumed.optimizer.load(folder.path() / "saved");
  for (int step = 0; step < 100; ++step) {
    host.step();
    resumed.step();
  }
  CHECK(resumed.values == host.values);
  for (const Floats& values : host.values) CHECK(relative_error(values, Floats(values.size(), 1)) < 0.05);
}

TEST_CASE("the optimizer alone has groups and takes a rate from outside") {
  Host host({.learning_rate = 1, .groups = {{.match = "bias", .learning_rate_factor = 5}}});
  host.optimizer.set_learning_rate(0.1);
  CHECK(host.step().learning_rate == 0.1);
  CHECK(host.values[0].back() == Approx(2.9).margin(0.005));
  CHECK(host.values[1].back() == Approx(2.5).margin(0.005));

  const Tensor tensor = lend(host.values[1], {3});
  CHECK_THROWS_WITH(AdamW(cpu(), {{"b", tensor, tensor}, {"b", tensor, tensor}}),
                    mentions("'b': a tensor needs a name"));
}

// Version 0.1 saved the fixture after two steps.
TEST_CASE("the optimizer alone continues exactly from a checkpoint of the first release") {
  const EngineOptions options{.learning_rate = 0.1,
                              .loss_scaler = {.mode = LossScaleMode::Dynamic, .initial_scale = 64}};
  Host resumed(options);
  resumed.optimizer.load(source_path("tests/fixtures/checkpoint/version-1-adamw"));
  CHECK(resumed.step().step == 3);
  Host host(options);
  for (int step = 0; step < 3; ++step) host.step();
  CHECK(resumed.values == host.values);
}

}  // namespace
}  // namespace fp8train::test
