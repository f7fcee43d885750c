// Awkward sizes, values and control flow on four ranks.
#include <malloc.h>

#include <cmath>
#include <limits>
#include <utility>

#include "core/device_memory.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"
#include "zero/support.hpp"

namespace fp8train::test {
namespace {

using Path = std::vector<int>;

/// Linear layers of the given widths, each a unit, of which a call uses those on its path.
struct Chain : Module<Chain> {
  explicit Chain(const std::vector<std::int64_t>& widths) {
    for (std::size_t i = 0; i + 1 < widths.size(); ++i) layers.emplace_back(widths[i], widths[i + 1]);
    register_module("layers", layers);
  }

  Loss forward(const Device& device, const Path& path, int seed) {
    Tensor x = normal_tensor(device, {2, layers[path.front()].weight().shape()[1]}, seed);
    for (const int index : path) x = layers[index](x);
    return cross_entropy(x, Tensor::from_host(device, {2}, std::vector<std::int32_t>{0, 1}));
  }

  ModuleList<Linear> layers;
};

Trained train_chain(const std::vector<std::int64_t>& widths, const EngineOptions& options, int steps) {
  Chain model(widths);
  Engine engine(ranks(), model, options);
  Path path;
  while (path.size() < model.layers.size()) path.push_back(static_cast<int>(path.size()));
  Trained result;
  for (int step = 0; step < steps; ++step) {
    engine.backward(model(ranks().device(), path, ranks().rank()));
    result.add(engine.step());
  }
  result.weights = values_of(engine, model);
  return result;
}

TEST_CASE("parameters of 0 1 3 and 17 elements train although most shards are empty") {
  const std::vector<std::int64_t> widths = {5, 0, 1, 17, 1, 1, 3};
  const EngineOptions options{.opt_level = GENERATE(from_range(kAllLevels)), .learning_rate = 0.05};
  const Trained replicated = train_chain(widths, options, 4);
  CHECK(replicated.losses.back() < replicated.losses.front() - 0.05);
  for (const int stage : {1, 2, 3}) CHECK(train_chain(widths, at_stage(stage, options), 4) == replicated);
}

TEST_CASE("parameters larger than the bucket take the same path as smaller ones") {
  const std::vector<std::int64_t> widths = {127, 1, 128, 1, 129, 100, 100};
  EngineOptions options{.zero_stage = GENERATE(from_range(kAllStages)), .learning_rate = 0.01};
  const Trained large = train_chain(widths, options, 2);
  options.reduce_bucket_size = 128;
  options.gradient_checkpointing = true;
  CHECK(train_chain(widths, options, 2) == large);
}

TEST_CASE("ranks may skip repeat and reorder units while one is frozen and one unused") {
  const std::vector<Path> paths = {{0, 1, 2, 3}, {0, 3}, {3, 2, 1, 0}, {1, 1, 2, 1}};
  const auto run = [&](const Runtime& runtime, const EngineOptions& options) {
    Chain model({20, 20, 20, 20, 20, 20});
    model.layers[2].weight().freeze();
    Engine engine(runtime, model, options);
    const std::vector<float> frozen = values_of(engine, model.layers[2].weight());
    Trained result;
    for (int step = 0; step < 3; ++step) {
      for (int source = runtime.rank(); source < 4; source += runtime.world_size()) {
        engine.backward(model(runtime.device(), paths[(source + step) % 4], source));
      }
      result.add(engine.step());
    }
    CHECK(values_of(engine, model.layers[2].weight()) == frozen);
    result.weights = values_of(engine, model);
    return result;
  };

  const EngineOptions exact{.precision = Precision::FP32, .learning_rate = 0.01, .adam_epsilon = 1e-4};
  const Trained one = run(alone(), exact);
  const Trained several = run(ranks(), at_stage(3, exact));
  for (std::size_t i = 0; i < one.weights.size(); ++i) CHECK(several.weights[i] == Approx(one.weights[i]).margin(1e-5));

  const EngineOptions fp8{.learning_rate = 0.01, .fp8 = {.recipe = GENERATE(Recipe::Current, Recipe::Blockwise)}};
  const Trained replicated = run(ranks(), fp8);
  for (const int stage : {1, 2, 3}) CHECK(run(ranks(), at_stage(stage, fp8)) == replicated);
}

TEST_CASE("ranks may change their paths from step to step and evaluate before a backward pass") {
  const std::vector<Path> paths = {{0, 1, 2, 3}, {0, 1, 3}, {0, 1, 2}, {0, 2, 1, 3}, {0, 1, 1, 2, 3, 0}, {2}};
  const bool recomputes = GENERATE(false, true);
  const auto run = [&](int stage) {
    Chain model({8, 8, 8, 8, 8});
    Engine engine(ranks(), model, {.zero_stage = stage, .learning_rate = 0.01, .gradient_checkpointing = recomputes});
    Trained result;
    for (int step = 0; step < 24; ++step) {
      // The ranks often keep to one path for long enough to predict it, and then one, or all, leave it.
      const bool strays = step % 4 == 3 && (step % 8 == 7 || ranks().rank() == step / 8);
      const Path& path = paths[(step / 4 + (strays ? 1 + ranks().rank() : 0)) % paths.size()];
      Loss loss = model(ranks().device(), path, ranks().rank());
      if (step % 5 == 0) {
        const Engine::Evaluation evaluation(engine);
        for (int pass = 0; pass < ranks().rank(); ++pass) model(ranks().device(), paths[pass], 0);
      }
      if (step % 3 == 0) loss = loss + model(ranks().device(), paths[step % 2 == 0 ? 0 : ranks().rank()], step);
      engine.backward(loss);
      if (step % 7 == 0 && ranks().rank() == 1) model(ranks().device(), path, 0);
      result.add(engine.step());
    }
    result.weights = values_of(engine, model);
    return result;
  };
  CHECK(run(3) == run(0));
}

TEST_CASE("a recomputed block may call a module of an earlier unit") {
  struct Block : Module<Block> {
    explicit Block(Linear& other) : shared(other) { register_module("own", own); }
    Tensor forward(const Tensor& x) { return own(shared(x)); }

    Linear& shared;
    Linear own{8, 8};
  };
  struct Net : Module<Net> {
    Net() {
      for (int index = 0; index < 3; ++index) blocks.emplace_back(shared);
      register_module("shared", shared);
      register_module("blocks", blocks);
    }
    Tensor forward(const Tensor& x) { return blocks[2](blocks[1](blocks[0](shared(x)))); }

    Linear shared{8, 8};
    ModuleList<Block> blocks;
  };
  const auto run = [](int stage) {
    Net model;
    Engine engine(ranks(), model, {.zero_stage = stage, .learning_rate = 0.01, .gradient_checkpointing = true});
    for (int step = 0; step < 3; ++step) {
      engine.backward(sum_loss(model(normal_tensor(ranks().device(), {2, 8}, ranks().rank()))));
      engine.step();
    }
    return values_of(engine, model);
  };
  CHECK(run(3) == run(0));
}

TEST_CASE("a weight that no call has fetched cannot be read") {
  Chain model({512, 8});
  const Engine engine(ranks(), model, {.opt_level = OptLevel::O2, .zero_stage = GENERATE(from_range(kAllStages))});
  CHECK_THROWS_WITH(model.layers[0].forward(normal_tensor(ranks().device(), {2, 512}, 0)),
                    mentions("layers.0.weight was read outside a call of its module"));
}

TEST_CASE("each stage keeps and sends what it should") {
  // Bytes for each parameter at O3: master 2, moments 1 + 2, gradient 1, working weight 1, and 4/128 for each scale.
  constexpr double kScale = 4.0 / 128;
  constexpr double kOptimizer = 5 + 3 * kScale;
  constexpr double kGradient = 1 + kScale;
  constexpr double kToOthers = 0.75;
  const std::vector<double> kept = {kOptimizer + kGradient + 1, kOptimizer / 4 + kGradient + 1,
                                    (kOptimizer + kGradient) / 4 + 1, (kOptimizer + kGradient) / 4};
  // At stage 3 the backward pass gathers only the middle layer again: the last is still there, and the first one's
  // input needs no gradient.
  const std::vector<double> sent = {2 * kGradient, kGradient + 1, kGradient + 1, kGradient + 4.0 / 3};
  for (const int stage : kAllStages) {
    Chain model({512, 512, 512, 512});
    Engine engine(ranks(), model, {.zero_stage = stage});
    engine.backward(model(ranks().device(), Path{0, 1, 2}, 0));
    const StepReport report = engine.step();
    const ModelSummary summary = engine.summary();
    const auto each = [&](std::int64_t bytes) {
      return static_cast<double>(bytes) / static_cast<double>(summary.parameters);
    };
    CHECK(each(summary.state_bytes) == Approx(kept[stage]).epsilon(0.01));
    CHECK(each(report.sent_bytes) == Approx(kToOthers * sent[stage]).epsilon(0.01));
  }
}

#if __GLIBC_PREREQ(2, 33)  // For mallinfo2().
TEST_CASE("neither the heap nor the pool grows with the steps") {
  constexpr std::int64_t kSteps = 25;
  constexpr std::int64_t kLeastAllocation = 32;
  Chain model({8, 8, 8});
  Engine engine(ranks(), model,
                {.zero_stage = GENERATE(0, 3), .fp8 = {.recipe = Recipe::Delayed, .amax_history_len = 4}});
  const auto heap_after_more_steps = [&] {
    for (int step = 0; step < kSteps; ++step) {
      engine.backward(model(ranks().device(), Path{0, 1}, step));
      engine.step();
    }
    return static_cast<std::int64_t>(mallinfo2().uordblks);
  };
  const Pool& pool = ranks().device().memory().pool();
  std::int64_t heap = heap_after_more_steps();
  const std::int64_t pooled = pool.stats().used_bytes;

  // MPI enlarges its free lists now and then, whereas a leak shows in every stretch.
  std::int64_t least_growth = std::numeric_limits<std::int64_t>::max();
  for (int stretch = 0; stretch < 8; ++stretch) {
    const std::int64_t before = std::exchange(heap, heap_after_more_steps());
    least_growth = std::min(least_growth, heap - before);
  }
  CHECK(least_growth < kSteps * kLeastAllocation / 2);
  CHECK(pool.stats().used_bytes == pooled);
}
#endif

TEST_CASE("at stage 3 a frozen weight is divided among the ranks") {
  Chain model({512, 512});
  model.layers[0].weight().freeze();
  CHECK(Engine(ranks(), model, {.zero_stage = 3}).summary().state_bytes == Approx(512 * 512 / 4).epsilon(0.05));
}

TEST_CASE("a weight that only one rank finds bad is named on all") {
  Chain model({512, 2});
  model.layers[0].weight().set_initializer([](const InitialValues& piece) {
    std::ranges::fill(piece.values, piece.first == 512 ? std::numeric_limits<float>::infinity() : 0.0F);
  });
  CHECK_THROWS_WITH(Engine(ranks(), model, {.zero_stage = 1}),
                    mentions("rank 2: element 512 of the weight layers.0.weight"));
}

TEST_CASE("NaN on one rank makes all skip and leaves no trace") {
  const EngineOptions options{.zero_stage = GENERATE(from_range(kAllStages)),
                              .learning_rate = 0.01,
                              .loss_scaler = {.mode = LossScaleMode::Dynamic, .initial_scale = 8}};
  Dictated model(1000, 1);
  Engine engine(ranks(), model, options);
  std::vector<float> gradient(1000, 1);
  if (ranks().rank() == 1) gradient.back() = std::numeric_limits<float>::quiet_NaN();  // In another rank's shard.
  engine.backward(model(gradient));
  const StepReport skipped = engine.step();
  CHECK(skipped.skip_reason == "the gradient of weight is not finite");
  CHECK(values_of(engine, model) == std::vector<float>(1000, 1));

  // Only from untouched moments and a count of zero does Adam move by just the rate.
  engine.backward(model(std::vector<float>(1000, 1)));
  CHECK(engine.step().loss_scale == 4);
  for (const float weight : values_of(engine, model)) CHECK(weight == Approx(0.99).margin(1e-3));
}

TEST_CASE("the sum over ranks is right for the largest gradients and for very unequal ones") {
  const int stage = GENERATE(from_range(kAllStages));
  const auto summed = [&](float mine) {
    Dictated model(512, 0);
    Engine engine(ranks(), model, plain_descent({.zero_stage = stage, .max_grad_norm = 0}));
    engine.backward(model(std::vector<float>(512, mine)), {.step_targets = 4});
    return applied_gradient(engine, model);
  };
  // Each fills its block's range, so a sum in FP8 would saturate.
  for (const float mean : summed(448)) CHECK(mean == Approx(448).epsilon(2e-3));
  for (const float mean : summed(ranks().rank() == 3 ? 1024 : 1e-3F)) CHECK(mean == Approx(256).epsilon(2e-3));
  for (const float mean : summed(ranks().rank() == 3 ? 0 : 0x1p-20F)) CHECK(mean == Approx(0x3p-22).epsilon(2e-3));
}

TEST_CASE("clipping uses the norm over all ranks without the loss scale") {
  Dictated model(512, 0);
  Engine engine(ranks(), model,
                plain_descent({.zero_stage = GENERATE(from_range(kAllStages)),
                               .loss_scaler = {.mode = LossScaleMode::Static, .initial_scale = 1024}}));
  std::vector<float> gradient(512);
  gradient.front() = 3;
  gradient.back() = 4;
  engine.backward(model(gradient));
  StepReport report;
  const std::vector<float> applied = applied_gradient(engine, model, &report);
  CHECK(report.grad_norm == Approx(5));
  CHECK(applied.front() == Approx(0.6).epsilon(2e-3));
  CHECK(applied.back() == Approx(0.8).epsilon(2e-3));
}

}  // namespace
}  // namespace fp8train::test
