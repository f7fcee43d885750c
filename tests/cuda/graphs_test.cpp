// Capture regions become graphs, which spare the host its calls and give bitwise identical results.
#include "backend/backend.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/graph_cache.hpp"
#include "diagnostics/selftest/suites.hpp"
#include "fp8train/fp8train.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "rig.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/tiny_lm.hpp"

namespace fp8train::test {
namespace {

using emulator::Counters;
using emulator::GraphCall;
using emulator::Machine;

struct GraphRun {
  GraphRun(const CudaOptions& device, const EngineOptions& options = {})
      : runtime(make_cuda_device(device)), model(runtime.device(), 0.1F), engine(runtime, model, options) {}

  /// A micro-batch for each length.
  void step(std::initializer_list<int> lengths) {
    for (const int length : lengths) engine.backward(model(TokenRows().add(++examples, length, length - 2)));
    const StepReport report = engine.step();
    losses.push_back(report.loss);
    std::ranges::copy_if(report.warnings, std::back_inserter(warnings),
                         [](const std::string& warning) { return warning.find("graphs") != std::string::npos; });
  }

  void evaluate() {
    const Engine::Evaluation evaluation(engine);
    losses.push_back(model(TokenRows().add(1, 6, 6)).sum());
  }

  std::pair<std::vector<double>, std::vector<float>> outcome() const { return {losses, values_of(engine, model)}; }

  Runtime runtime;
  TinyLm model;
  Engine engine;
  std::vector<double> losses;
  std::vector<std::string> warnings;
  int examples = 0;
};

TEST_CASE("graphs change no bit of training") {
  const EngineOptions options =
      GENERATE(EngineOptions{.opt_level = OptLevel::O2, .fp8 = {.recipe = Recipe::Delayed}},
               EngineOptions{.gradient_checkpointing = true, .fp8 = {.recipe = Recipe::Blockwise}},
               EngineOptions{.precision = Precision::BF16});
  const auto outcome = [&](bool graphs) {
    const Machine machine({.timing = emulator::Timing::Random});
    GraphRun run({.plain_launches = !graphs}, options);
    run.step({6, 6, 6, 6, 6});
    for (int i = 0; i < 3; ++i) run.evaluate();  // Launches are replayed from their third time.
    run.step({7, 12});
    run.step({6});
    CHECK(run.warnings.empty());
    const Counters counted = machine.counters();
    if (cuda::HeldLaunches::kClearsPadding) {
      CHECK((counted.graph_launches > counted.graph_instantiations) == graphs);
    }
    return run.outcome();
  };
  CHECK((outcome(true) == outcome(false)));
}

/// The calls of the last step, in a model built as Qwen2.5 is. Each step has two micro-batches, of these lengths.
Counters calls_of_warm_step(bool graphs, const std::vector<std::array<int, 2>>& steps) {
  const TempDir folder;
  folder.write("config.json", R"({"model_type": "qwen2", "vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 4,
                                  "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 16,
                                  "tie_word_embeddings": true})");
  const Machine machine;
  const Runtime runtime(make_cuda_device({.plain_launches = !graphs}));
  const auto model = load_model(ModelFiles(folder.path().string()), {.from_scratch = true});
  Engine engine(runtime, *model, {});
  Counters before;
  for (const auto& lengths : steps) {
    before = machine.counters();
    for (const int length : lengths) {
      const TokenRows rows = TokenRows().add(1, length, length);
      engine.backward(
          model->loss(runtime.device(), {.tokens = rows.tokens, .labels = rows.tokens, .lengths = rows.lengths}));
    }
    engine.step();
  }
  const Counters after = machine.counters();
  return {.launches = after.launches - before.launches,
          .host_waits = after.host_waits - before.host_waits,
          .queueing_calls = after.queueing_calls - before.queueing_calls,
          .captured_calls = after.captured_calls - before.captured_calls,
          .graph_launches = after.graph_launches - before.graph_launches,
          .graph_instantiations = after.graph_instantiations - before.graph_instantiations};
}

TEST_CASE("graphs spare a warm step most of its calls") {
  const Counters plain = calls_of_warm_step(false, {{16, 16}, {16, 16}});
  const Counters same = calls_of_warm_step(true, {{16, 16}, {16, 16}, {16, 16}, {16, 16}});
  const Counters varied = calls_of_warm_step(true, {{15, 14}, {13, 12}, {10, 11}});
  for (const Counters& step : {plain, same, varied}) {
    CAPTURE(step.launches, step.queueing_calls, step.graph_launches, step.captured_calls, step.host_waits);
    CHECK(step.host_waits == 1);
  }
  CHECK(same.launches == plain.launches);
  if (cuda::HeldLaunches::kClearsPadding) {
    CHECK(8 * same.queueing_calls < plain.queueing_calls);
    CHECK(same.captured_calls == 0);
  }
  CHECK(varied.captured_calls == 0);
  CHECK(varied.graph_instantiations == 0);
}

TEST_CASE("a new count of targets leaves the other blocks their graphs") {
  if (!cuda::HeldLaunches::kClearsPadding) SKIP_TEST("no launch recurs byte for byte");
  constexpr int kBlocks = 6;
  const TempDir folder;
  folder.write("config.json", R"({"model_type": "qwen2", "vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 6,
                                  "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 16})");
  const Machine machine;
  const Runtime runtime(make_cuda_device());
  const auto model = load_model(ModelFiles(folder.path().string()), {.from_scratch = true});
  Engine engine(runtime, *model, {});
  const auto replays_with = [&](int targets) {
    const Counters before = machine.counters();
    const TokenRows rows = TokenRows().add(1, 128, targets);
    engine.backward(model->loss(runtime.device(), {rows.tokens, rows.labels, rows.lengths}));
    const Counters after = machine.counters();
    engine.step();
    return after.graph_launches - before.graph_launches - (after.graph_instantiations - before.graph_instantiations);
  };
  for (int step = 0; step < 3; ++step) replays_with(10);
  // At least their forward passes. In the backward pass, the gradient that reaches them has one of a few addresses.
  for (const int targets : {90, 50, 5}) CHECK(replays_with(targets) >= kBlocks - 1);
}

TEST_CASE("if graphs fail then training goes on without them and says so once") {
  const auto outcome = [](std::optional<GraphCall> broken) {
    const Machine machine;
    GraphRun run({.plain_launches = !broken});
    run.step({5});
    if (broken) machine.break_graphs(*broken);
    run.step({6, 6, 6, 6});
    REQUIRE(run.warnings.size() == (broken ? 1 : 0));
    if (broken) CHECK_THAT(run.warnings.front(), mentions("without CUDA graphs"));
    CHECK(machine.counters().live_graphs == 0);
    return run.outcome();
  };
  const auto plain = outcome(std::nullopt);
  for (const GraphCall call : {GraphCall::Capture, GraphCall::Instantiate, GraphCall::Launch}) {
    CHECK((outcome(call) == plain));
  }
}

TEST_CASE("the selftest of graphs replays them and notices their failure") {
  const Machine machine({.gpus = {{.capability = GENERATE(80, 90)}}});
  const auto failures = [] { return run_suite(selftest::kGraphs, make_cuda_device(), {.short_form = true}).failures; };
  CHECK(failures().empty());
  const Counters counted = machine.counters();
  if (cuda::HeldLaunches::kClearsPadding) CHECK(counted.graph_launches > counted.graph_instantiations);
  CHECK(counted.live_graphs == 0);
  machine.break_graphs(GraphCall::Instantiate);
  CHECK_FALSE(failures().empty());
}

TEST_CASE("a lent stream gets each launch at once") {
  const Rig rig;
  const Device device = make_cuda_device({.stream = rig.context.stream});
  const CaptureRegion region(backend_of(device));
  Tensor::zeros(device, {1}, DType::F32);
  CHECK(rig.machine.counters().queueing_calls == 1);
}

TEST_CASE("memory goes back to the driver only after the held launches and graphs that use it") {
  const Machine machine({.gpus = {{.memory_bytes = 40 << 20}}});
  const Device device = make_cuda_device();
  Backend& backend = backend_of(device);
  const Tensor one = Tensor::from_host(device, {1}, std::vector{1.0F});
  const Tensor copy = Tensor::zeros(device, {1}, DType::F32);
  const CaptureRegion region(backend);
  for (const std::int64_t mebibytes : {12, 14, 30, 30}) {
    const Tensor scratch = Tensor::empty(device, {mebibytes << 18}, DType::F32).slice(0, 1);
    for (const auto& [to, from] : {std::pair(scratch, one), {copy, scratch}, {scratch, copy}}) {
      backend.copy(to.data(), from.data(), sizeof(float));
    }
  }
  CHECK(copy.item() == 1);
  CHECK(backend.take_warnings().empty());
}

TEST_CASE("a held launch that CUDA refuses ends the next wait") {
  const Machine machine;
  const Device device = make_cuda_device();
  float on_host = 0;
  {
    const CaptureRegion region(backend_of(device));
    for (int fill = 0; fill < 4; ++fill) backend_of(device).zero(&on_host, sizeof(on_host));
  }
  CHECK_THROWS_WITH(backend_of(device).synchronize(), mentions("could not clear memory"));
}

TEST_CASE("the cache of graphs is bounded and makes room for launches that recur") {
  const Rig rig;
  char* byte = Rig::allocate<char>(1);
  cuda::GraphCache cache({.replayed = 2, .regions_per_sweep = 50});
  const auto replays = [&](int fills, int value) {
    cuda::HeldLaunches launches;
    for (int fill = 0; fill < fills; ++fill) {
      launches.add([byte, wide = std::int64_t{value}](cudaStream_t on) {
        cudaMemsetAsync(byte, static_cast<int>(wide), 1, on);
      });
    }
    const std::int64_t captured = rig.machine.counters().captured_calls;
    cudaGraphExec_t graph = cache.graph_for(launches);
    if (graph == nullptr) return false;
    cuda::check(cudaGraphLaunch(graph, rig.context.stream), "launch");
    REQUIRE(rig.read(byte, 1).front() == value);
    REQUIRE(rig.machine.counters().live_graphs <= 2);
    return rig.machine.counters().captured_calls == captured;
  };
  for (int value = 0; value < 10; ++value) CHECK_FALSE(replays(1, value));
  CHECK(rig.machine.counters().graph_instantiations == 0);

  for (int fills = 2; fills < 10; ++fills) {
    for (int time = 0; time < 3; ++time) CHECK(replays(fills, 1) == (time == 2 && fills < 4));
  }
  for (int time = 0; time < 100; ++time) replays(9, 1);
  CHECK(replays(9, 1));
}

}  // namespace
}  // namespace fp8train::test
