// FP8 linear layers inside an Engine: their accuracy, and their scales over time.
#include <algorithm>
#include <cmath>

#include "engine/probes.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace fp8train::test {
namespace {

using Floats = std::vector<float>;

/// The results of a layer's three matmuls.
struct Matmuls {
  Floats output;
  Floats input_gradient;
  Floats weight_gradient;
};

struct Problem {
  std::int64_t rows = 32;
  std::int64_t in_features = 48;
  std::int64_t out_features = 40;
  float weight_size = 0.1F;
  float input_size = 1;
};

Matmuls matmuls_of(const Problem& problem, EngineOptions options) {
  const Runtime runtime({.device = "cpu", .threads = 2});
  const Device& device = runtime.device();
  Linear layer(problem.in_features, problem.out_features, {.bias = false});
  layer.weight().set_initializer(init::normal(problem.weight_size));
  options.max_grad_norm = 0;
  Engine engine(runtime, layer, plain_descent(options));
  const ModelContext& context = layer.impl().context();

  const Tensor x =
      normal_tensor(device, {problem.rows, problem.in_features}, 1, problem.input_size).to(context.compute_dtype);
  const Edge to_x = context.tape->watch(x);
  const Tensor y = layer(x);
  Edge(y).add(normal_tensor(device, y.shape(), 2).to(y.dtype()));

  // The gradient above is the only one: this loss adds none, and makes the step's factor 1.
  const Tensor constant = Tensor::zeros(device, {1, 1}, DType::F32);
  context.tape->watch(constant);
  engine.backward(cross_entropy(constant, Tensor::zeros(device, {1}, DType::I32)), {.step_targets = 1});
  return {y.to_floats(), to_x.take().to_floats(), applied_gradient(engine, layer)};
}

/// The results for several draws of the weights, end to end: the error of a few outputs varies too much to bound.
Matmuls pooled_matmuls_of(const Problem& problem, EngineOptions options) {
  const auto append = [](Floats& to, const Floats& more) { to.insert(to.end(), more.begin(), more.end()); };
  Matmuls pooled;
  for (int draw = 0; draw < 4; ++draw, ++options.seed) {
    const Matmuls matmuls = matmuls_of(problem, options);
    append(pooled.output, matmuls.output);
    append(pooled.input_gradient, matmuls.input_gradient);
    append(pooled.weight_gradient, matmuls.weight_gradient);
  }
  return pooled;
}

/// E4M3 is off by about 2.6% of a value and E5M2 by 5.3%, and a matmul has two operands.
void check_accuracy(const Problem& problem, Recipe recipe) {
  const Matmuls exact = pooled_matmuls_of(problem, {.precision = Precision::FP32});
  const Matmuls fp8 = pooled_matmuls_of(problem, {.fp8 = {.recipe = recipe, .grad_dtype = GradientStorage::FP32}});
  CAPTURE(problem.rows, problem.in_features, problem.out_features, recipe);
  CHECK(relative_error(fp8.output, exact.output) < 0.05);
  CHECK(relative_error(fp8.output, exact.output) > 0.01);
  CHECK(relative_error(fp8.input_gradient, exact.input_gradient) < 0.09);
  CHECK(relative_error(fp8.weight_gradient, exact.weight_gradient) < 0.09);
}

TEST_CASE("all three matmuls are right at awkward dimensions") {
  check_accuracy(GENERATE(Problem{1, 712, 17}, Problem{712, 1, 10}, Problem{17, 712, 1}, Problem{10, 17, 50257}),
                 GENERATE(from_range(kAllRecipes)));
}

TEST_CASE("the first forward is accurate whatever the size of the loaded weights") {
  check_accuracy({.weight_size = 0.1F * GENERATE(100.0F, 0.001F)}, GENERATE(from_range(kAllRecipes)));
}

TEST_CASE("zeros stay zero and tiny inputs stay finite") {
  const EngineOptions options{.fp8 = {.recipe = GENERATE(from_range(kAllRecipes))}};
  const auto all_zero = [](const Floats& values) { return std::ranges::count(values, 0.0F) == std::ssize(values); };
  const auto all_tiny = [](const Floats& values) {
    return std::ranges::all_of(values, [](float x) { return std::abs(x) < 1e-30F; });
  };

  CHECK(all_zero(matmuls_of({.input_size = 0}, options).output));
  CHECK(all_zero(matmuls_of({.weight_size = 0}, options).input_gradient));
  CHECK(all_tiny(matmuls_of({.input_size = 1e-38F}, options).output));
  CHECK(all_tiny(matmuls_of({.weight_size = 1e-38F}, options).output));
  CHECK(all_zero(matmuls_of({.rows = 0}, options).weight_gradient));
  CHECK(all_zero(matmuls_of({.in_features = 0}, options).output));
}

TEST_CASE("under delayed scaling a jump of 1000 saturates and is counted and then absorbed") {
  const Runtime runtime({.device = "cpu", .threads = 1});
  Linear layer(64, 2);
  Engine engine(runtime, layer, {.fp8 = {.recipe = Recipe::Delayed}});
  const auto step = [&](float size) {
    engine.backward(layer.cross_entropy(normal_tensor(runtime.device(), {8, 64}, 1, size), std::vector(8, 0)));
    return engine.step();
  };
  CHECK(step(1).fp8_saturation == 0);
  const StepReport jump = step(1000);
  CHECK_FALSE(jump.skipped);
  CHECK(std::isfinite(jump.loss));
  CHECK(jump.fp8_saturation > 0.9);
  CHECK(step(1000).fp8_saturation < 0.05);
  CHECK(step(1e-4F).fp8_underflow > 0.9);
}

// These settings failed inside a kernel call for a user of Transformer Engine.
TEST_CASE("delayed scaling with the hybrid format and a history of 64 and max trains with the right scales") {
  constexpr int kHistory = 64;
  TinyRun run({.learning_rate = 0.01,
               .fp8 = {.recipe = Recipe::Delayed,
                       .format = Fp8Format::Hybrid,
                       .amax_history_len = kHistory,
                       .amax_compute_algo = AmaxAlgorithm::Max}});
  const Fp8Casts& casts = run.model.impl().context().casts;
  const Tensor probe = normal_tensor(run.runtime.device(), {1, 1}, 1);
  const double start_loss = run.held_out_loss();

  std::vector<Floats> amaxes(2 * casts.layers().size());
  bool forgot_a_peak = false;
  for (int step = 0; step < kHistory + 20; ++step) {
    run.engine.backward(run.model(rows_for_step(step)));
    const std::vector<CastStats> seen = casts.pending().read();
    REQUIRE_FALSE(run.engine.step().skipped);

    for (std::size_t site = 0; site < amaxes.size(); ++site) {
      amaxes[site].push_back(seen[site].amax);
      const float peak = std::ranges::max(std::span(amaxes[site]).last(std::min(step + 1, kHistory)));
      const auto role = static_cast<Fp8Casts::Role>(site % 2);
      const double scale = casts.cast(LayerInput{probe}, static_cast<int>(site / 2), role, {}).rows.scales().item();
      REQUIRE(scale == Approx(peak / (role == Fp8Casts::Role::Input ? 448 : 57344)).epsilon(1e-6));
      forgot_a_peak |= peak < std::ranges::max(amaxes[site]);
    }
  }
  CHECK(forgot_a_peak);
  CHECK(run.held_out_loss() < start_loss / 10);
}

TEST_CASE("every level and recipe keeps the progress of FP32") {
  const auto progress = [](EngineOptions options) {
    options.learning_rate = 3e-3;
    TinyRun run(options);
    const double start = run.held_out_loss();
    for (int step = 0; step < 40; ++step) run.step();
    return start - run.held_out_loss();
  };
  const double exact = progress({.precision = Precision::FP32});
  REQUIRE(exact > 1);
  for (const OptLevel level : kAllLevels) CHECK(progress({.opt_level = level}) > 0.95 * exact);
  for (const Recipe recipe : kAllRecipes) CHECK(progress({.fp8 = {.recipe = recipe, .exclude = {}}}) > 0.95 * exact);
  for (const Precision precision : {Precision::BF16, Precision::FP16})
    CHECK(progress({.precision = precision}) > 0.95 * exact);
}

}  // namespace
}  // namespace fp8train::test
