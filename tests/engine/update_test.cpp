// From gradients to weights: the mean, clipping, decay and low-bit state.
#include <algorithm>
#include <numeric>

#include "engine/probes.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace fp8train::test {
namespace {

using Floats = std::vector<float>;

const Runtime& one_thread() {
  static const Runtime runtime({.device = "cpu", .threads = 1});
  return runtime;
}

TEST_CASE("steps far below the master's precision add up at every level") {
  Dictated model(4096, 1);
  Engine engine(one_thread(), model,
                {.opt_level = GENERATE(from_range(kAllLevels)), .learning_rate = 1e-5, .max_grad_norm = 0});
  for (int step = 0; step < 1000; ++step) {
    engine.backward(model(Floats(4096, 1)));
    engine.step();
  }
  const Floats weights = values_of(engine, model);
  CHECK(std::accumulate(weights.begin(), weights.end(), 0.0) / 4096 == Approx(0.990).margin(0.001));
}

TEST_CASE("tiny gradients beside a large one never take a huge step and a zero one takes none") {
  constexpr double kRate = 1e-3;
  const OptLevel level = GENERATE(from_range(kAllLevels));
  // Each block draws random numbers of its own, so 32 blocks are 32 seeds.
  Floats gradient(32 * kStateBlockSize);
  for (std::size_t first = 0; first < gradient.size(); first += kStateBlockSize) {
    std::ranges::copy(Floats{1, 1e-4F, 1e-6F, 1e-7F, 0}, &gradient[first]);
  }
  Dictated model(std::ssize(gradient), 0.5F);
  Engine engine(one_thread(), model, {.opt_level = level, .learning_rate = kRate, .max_grad_norm = 0});

  Floats before = values_of(engine, model);
  float largest_step = 0;
  for (int step = 0; step < 500; ++step) {
    engine.backward(model(gradient));
    engine.step();
    const Floats after = values_of(engine, model);
    for (std::size_t i = 0; i < after.size(); ++i)
      largest_step = std::max(largest_step, std::abs(after[i] - before[i]));
    before = after;
  }
  CHECK(largest_step <= 20 * kRate);
  CHECK(before[0] == Approx(0).margin(0.1));
  for (std::size_t first = 0; first < gradient.size(); first += kStateBlockSize) CHECK(before[first + 4] == 0.5F);
}

TEST_CASE("the norm and clipping see the gradient without its loss scale") {
  Dictated model(2, 0);
  Engine engine(one_thread(), model,
                plain_descent({.opt_level = GENERATE(from_range(kAllLevels)),
                               .loss_scaler = {.mode = LossScaleMode::Static, .initial_scale = 1024}}));
  engine.backward(model(Floats{3, 4}),
                  {.step_targets = GENERATE(std::optional<std::int64_t>(), std::optional<std::int64_t>(1))});
  StepReport report;
  const Floats applied = applied_gradient(engine, model, &report);
  CHECK(report.loss_scale == 1024);
  CHECK(report.grad_norm == Approx(5));
  CHECK(applied[0] == Approx(0.6).epsilon(1e-3));
  CHECK(applied[1] == Approx(0.8).epsilon(1e-3));
}

TEST_CASE("examples with 1 and 99 targets weigh the same as one batch or as two micro-batches") {
  const EngineOptions options = plain_descent({.precision = Precision::FP32, .max_grad_norm = 0});
  TinyRun joined(options, 0.1F);
  joined.engine.backward(joined.model(TokenRows().add(1, 3, 1).add(2, 100, 99)));
  StepReport expected;
  const Floats gradient = applied_gradient(joined.engine, joined.model, &expected);

  const BackwardOptions known{.step_targets =
                                  GENERATE(std::optional<std::int64_t>(), std::optional<std::int64_t>(100))};
  TinyRun split(options, 0.1F);
  split.engine.backward(split.model(TokenRows().add(1, 3, 1)), known);
  split.engine.backward(split.model(TokenRows{.first_example = 1}.add(2, 100, 99)), known);
  StepReport report;
  CHECK(relative_error(applied_gradient(split.engine, split.model, &report), gradient) < 1e-5);
  CHECK(report.targets == 100);
  CHECK(report.loss == Approx(expected.loss).epsilon(1e-6));
  CHECK(report.grad_norm == Approx(expected.grad_norm).epsilon(1e-5));
}

TEST_CASE("many micro-batches sum exactly, announced or not, unless E4M3 is asked for") {
  const auto error_of = [](int announced, GradientStorage storage) {
    Dictated model(1024, 0);
    Engine engine(
        one_thread(), model,
        plain_descent({.max_grad_norm = 0, .gradient_accumulation_steps = announced, .fp8 = {.grad_dtype = storage}}));
    Floats mean(1024);
    for (int i = 0; i < 32; ++i) {
      const Floats gradient = normal_values(1024, i);
      std::ranges::transform(mean, gradient, mean.begin(), [](float sum, float part) { return sum + part / 32; });
      engine.backward(model(gradient));
    }
    return relative_error(applied_gradient(engine, model), mean);
  };
  CHECK(error_of(32, GradientStorage::Auto) < 0.02);
  CHECK(error_of(1, GradientStorage::Auto) < 0.02);
  CHECK(error_of(1, GradientStorage::E4M3) == Approx(0.14).margin(0.04));
}

TEST_CASE("a sum that widened in one step leaves no trace in the next") {
  const auto second_gradient = [](int first_micro_batches) {
    Dictated model(1024, 0);
    Engine engine(one_thread(), model, plain_descent({.max_grad_norm = 0}));
    for (int i = 0; i < first_micro_batches; ++i) engine.backward(model(Floats(1024)));
    engine.step();
    engine.backward(model(normal_values(1024, 1)));
    return applied_gradient(engine, model);
  };
  CHECK(second_gradient(3) == second_gradient(1));
}

struct Bigram : Module<Bigram> {
  explicit Bigram(bool tied) : head(tied ? embedding.weight() : Parameter({5, 4}, init::constant(0))) {
    for (const Parameter& weight : {embedding.weight(), head.weight()}) {
      weight.set_initializer(
          [](const InitialValues& request) { std::ranges::copy(normal_values(20, 1), request.values.begin()); });
    }
    register_module("embedding", embedding);
    register_module("lm_head", head);
  }

  Loss forward() {
    const Tensor tokens = Tensor::from_host(one_thread().device(), {3}, std::vector{0, 3, 0});
    return head.cross_entropy(embedding(tokens), std::vector{3, 1, 4});
  }

  Embedding embedding{5, 4};
  Linear head;
};

TEST_CASE("a tied head is one parameter that takes the sum of both gradients once") {
  const auto gradient_of = [](bool tied) {
    Bigram model(tied);
    Engine engine(one_thread(), model, plain_descent({.precision = Precision::FP32, .max_grad_norm = 0}));
    CHECK(engine.summary().parameters == (tied ? 20 : 40));
    engine.backward(model());
    return applied_gradient(engine, model);
  };
  const Floats apart = gradient_of(false);
  Floats sum(20);
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] = apart[i] + apart[20 + i];
  CHECK(relative_error(gradient_of(true), sum) < 1e-6);
}

TEST_CASE("AdamW shrinks a weight and Adam adds the decay to its gradient") {
  const auto weight_after = [](Optimizer optimizer) {
    Dictated model(1, 2);
    Engine engine(one_thread(), model,
                  {.precision = Precision::FP32, .learning_rate = 0.1, .optimizer = optimizer, .weight_decay = 0.25});
    engine.backward(model(Floats{0}));
    engine.step();
    return values_of(engine, model)[0];
  };
  CHECK(weight_after(Optimizer::AdamW) == Approx(2 * (1 - 0.1 * 0.25)));
  CHECK(weight_after(Optimizer::Adam) == Approx(2 - 0.1));
}

TEST_CASE("a parameter that a step does not use has a zero gradient and vectors do not decay") {
  TinyRun run({.precision = Precision::FP32, .learning_rate = 0.1, .adam_beta1 = 0, .weight_decay = 1});
  run.step();
  const Linear& unused = run.model.blocks[0].up;
  const Floats bias = values_of(run.engine, unused.bias());
  Floats decayed = values_of(run.engine, unused.weight());
  for (float& weight : decayed) weight *= 0.9F;

  const Tensor x = normal_tensor(run.runtime.device(), {1, TinyLm::kWidth}, 1);
  run.engine.backward(run.model.lm_head.cross_entropy(x, std::vector{0}));
  run.engine.step();
  CHECK(values_of(run.engine, unused.bias()) == bias);
  CHECK(values_of(run.engine, unused.weight()) == decayed);
}

}  // namespace
}  // namespace fp8train::test
