// What an Engine keeps, and how it answers misuse.
#include <limits>

#include "core/device_memory.hpp"
#include "engine/probes.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace fp8train::test {
namespace {

double bytes_per_parameter(const EngineOptions& options, bool frozen = false) {
  const Runtime runtime;
  Linear layer(256, 256, {.bias = false});
  if (frozen) layer.weight().freeze();
  Engine engine(runtime, layer, options);
  engine.backward(layer.cross_entropy(normal_tensor(runtime.device(), {1, 256}, 1), std::vector{0}));
  engine.step();
  const ModelSummary summary = engine.summary();
  const std::int64_t in_pool = runtime.device().memory().pool().stats().used_bytes;
  CHECK(in_pool >= summary.state_bytes);
  CHECK(in_pool < summary.state_bytes + 8192);
  return static_cast<double>(summary.state_bytes) / static_cast<double>(summary.parameters);
}

TEST_CASE("each level keeps its bytes per parameter") {
  const auto with_scales = [](double bytes, int scaled_buffers) {
    return Approx(bytes + scaled_buffers / 32.0).margin(0.001);
  };
  CHECK(bytes_per_parameter({.precision = Precision::FP32}) == with_scales(16, 0));
  CHECK(bytes_per_parameter({.precision = Precision::BF16}) == with_scales(16, 0));
  CHECK(bytes_per_parameter({.opt_level = OptLevel::O0}) == with_scales(16, 0));
  CHECK(bytes_per_parameter({.opt_level = OptLevel::O1}) == with_scales(11, 2));
  CHECK(bytes_per_parameter({.opt_level = OptLevel::O2}) == with_scales(6, 4));
  CHECK(bytes_per_parameter({.opt_level = OptLevel::O3}) == with_scales(7, 4));
  CHECK(bytes_per_parameter({.opt_level = OptLevel::O3, .fp8 = {.exclude = {"*"}}}) == with_scales(8, 4));
  CHECK(bytes_per_parameter({.opt_level = OptLevel::O4}) == with_scales(5, 4));
  CHECK(bytes_per_parameter({.opt_level = OptLevel::O2, .zero_stage = 1}) == with_scales(7, 4));
  CHECK(bytes_per_parameter({.opt_level = OptLevel::O3, .zero_stage = 3}) == with_scales(6, 4));
  CHECK(bytes_per_parameter({}, /*frozen=*/true) == with_scales(1, 0));
  CHECK(bytes_per_parameter({.precision = Precision::FP32}, /*frozen=*/true) == with_scales(4, 0));
}

TEST_CASE("a step gives back all that it took from the pool") {
  TinyRun run({.opt_level = OptLevel::O2, .gradient_checkpointing = GENERATE(false, true)}, 0.1F);
  Pool& pool = run.runtime.device().memory().pool();
  run.step();
  const std::int64_t used = pool.stats().used_bytes;
  run.model(rows_for_step(0));  // A pass that is abandoned.
  run.step();
  run.held_out_loss();
  CHECK(pool.stats().used_bytes == used);
}

TEST_CASE("a frozen layer stays as it is and passes gradients on") {
  const Runtime runtime;
  TinyLm model(runtime.device());
  const Linear& frozen = model.blocks[1].down;
  frozen.weight().freeze();
  model.norm.bias().freeze();
  Engine engine(runtime, model,
                {.learning_rate = 0.01, .weight_decay = 0.1, .fp8 = {.recipe = GENERATE(from_range(kAllRecipes))}});
  const std::vector<float> weight = values_of(engine, frozen.weight());
  const std::vector<float> before_it = values_of(engine, model.blocks[1].up.bias());
  engine.backward(model(rows_for_step(0)));
  engine.step();
  CHECK(values_of(engine, frozen.weight()) == weight);
  CHECK(values_of(engine, model.norm.bias()) == std::vector<float>(TinyLm::kWidth, 0));
  CHECK(values_of(engine, model.blocks[1].up.bias()) != before_it);
}

TEST_CASE("any range of a parameter can be read") {
  TinyRun run({});
  const Parameter& weight = run.model.blocks[0].qkv.weight();
  const std::vector<float> whole = values_of(run.engine, weight);
  std::vector<float> part(300);
  run.engine.read(weight, part, 131);
  CHECK(std::equal(part.begin(), part.end(), whole.begin() + 131));
  CHECK_THROWS_WITH(run.engine.read(weight, part, 1500), mentions("blocks.0.qkv.weight"));
  CHECK_THROWS_WITH(run.engine.read(Linear(1, 1).weight(), part), mentions("not part of"));
}

TEST_CASE("calls in the wrong order are refused and training goes on") {
  TinyRun run({});
  CHECK_THROWS_WITH(run.engine.step(), mentions("no backward()"));

  const Loss first = run.model(rows_for_step(0));
  const Loss second = run.model(rows_for_step(1));
  CHECK_THROWS_WITH(second.sum(), mentions("only after Engine::backward()"));
  run.engine.backward(second, {.step_targets = 40});
  CHECK(second.count() == 20);
  CHECK_THROWS_WITH(run.engine.backward(first), mentions("since the last backward()"));
  CHECK_THROWS_WITH(run.engine.backward(second), mentions("since the last backward()"));
  CHECK_THROWS_WITH(run.engine.backward(run.model(rows_for_step(0)), {.step_targets = 41}), mentions("step_targets"));
  {
    const Engine::Evaluation evaluation(run.engine);
    CHECK_THROWS_WITH(run.engine.backward(run.model(rows_for_step(0))), mentions("Evaluation"));
    CHECK_THROWS_WITH(run.engine.step(), mentions("Evaluation"));
  }
  const StepReport report = run.engine.step();
  CHECK(report.loss == second.sum() / 20);
  CHECK_FALSE(report.skipped);
}

TEST_CASE("an error in the backward pass discards the step's gradients") {
  TinyRun clean({});
  clean.step();

  TinyRun run({});
  run.engine.backward(run.model(rows_for_step(5)));
  run.model.impl().context().tape->record([] { throw OutOfMemoryError("planted"); });
  CHECK_THROWS_AS(run.engine.backward(run.model(rows_for_step(6))), OutOfMemoryError);
  run.step();
  CHECK(run.weights() == clean.weights());
}

TEST_CASE("a block that cannot be recomputed or is not there is named") {
  struct Fork : Module<Fork> {
    std::pair<Tensor, Tensor> forward(const Tensor& x) { return {layer(x), x}; }
    Fork() { register_module("layer", layer); }
    Linear layer{2, 2};
  };
  const Runtime runtime;
  const Tensor x = normal_tensor(runtime.device(), {1, 2}, 1);
  ModuleList<Fork> blocks;
  blocks.emplace_back();
  CHECK_THROWS_AS(blocks[1], UsageError);
  {
    const Engine engine(runtime, blocks);
    CHECK_NOTHROW(blocks[0](x));
  }
  const Engine engine(runtime, blocks, {.gradient_checkpointing = true});
  CHECK_THROWS_WITH(blocks[0](x), mentions("cannot recompute '0'"));
}

TEST_CASE("a model belongs to one Engine at a time") {
  const Runtime runtime;
  Linear layer(2, 2);
  const Tensor x = normal_tensor(runtime.device(), {1, 2}, 1);
  CHECK_THROWS_WITH(layer(x), mentions("no Engine holds"));
  {
    const Engine engine(runtime, layer);
    CHECK_THROWS_WITH(Engine(runtime, layer), mentions("another Engine"));
    CHECK_THROWS_WITH(layer.weight().freeze(), mentions("before making the Engine"));
  }
  CHECK_THROWS_WITH(layer(x), mentions("no Engine holds"));
  const Engine engine(runtime, layer);
  CHECK(layer(x).shape() == Shape{1, 2});
}

TEST_CASE("bad options and weights are named at start-up") {
  const auto start = [](const EngineOptions& options, float weight = 0) {
    Dictated model(3, weight);
    const Engine engine(Runtime(), model, options);
  };
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  CHECK_THROWS_WITH(start({}, kInfinity), mentions("element 0 of the weight weight is inf"));
  CHECK_THROWS_WITH(start({.zero_stage = 4}), mentions("zero_stage"));
  CHECK_THROWS_WITH(start({.learning_rate = kInfinity}), mentions("learning_rate"));
  CHECK_THROWS_WITH(start({.schedule = {.type = ScheduleType::Cosine}}), mentions("total_steps"));
  CHECK_THROWS_WITH(start({.reduce_bucket_size = 0}), mentions("reduce_bucket_size"));
  for (const auto& [schedule, key] : std::vector<std::pair<ScheduleOptions, std::string>>{
           {{.warmup_steps = -1}, "warmup_steps"},
           {{.warmup_min_ratio = 1.5}, "warmup_min_ratio"},
           {{.cos_min_ratio = -0.5}, "cos_min_ratio"},
           {{.type = ScheduleType::WarmupDecay}, "total_steps"},
           {{.type = ScheduleType::Step}, "steps_per_epoch"},
           {{.type = ScheduleType::Step, .steps_per_epoch = 1, .gamma = -1}, "gamma"}}) {
    CHECK_THROWS_WITH(start({.schedule = schedule}), mentions("schedule." + key));
  }
  CHECK_THROWS_WITH(start({.adam_beta2 = 1}), mentions("adam_beta2"));
  CHECK_THROWS_WITH(start({.fp8 = {.amax_history_len = 0}}), mentions("amax_history_len"));
  CHECK_THROWS_WITH(start({.fp8 = {.compute_dtype = DType::E4M3}}), mentions("compute_dtype"));
  CHECK_THROWS_AS(start({.loss_scaler = {.initial_scale = 0}}), InputError);
  CHECK_THROWS_AS(Runtime({.device = "tpu"}), InputError);
}

}  // namespace
}  // namespace fp8train::test
