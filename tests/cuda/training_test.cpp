// Small language models, trained through the CUDA backend's real host code and kernels.
#include <cmath>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "cublaslt/mock.hpp"
#include "emulator/machine.hpp"
#include "fp8train/fp8train.hpp"
#include "generate/generate.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "hub/lora.hpp"
#include "ops/kv_cache.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/tiny_lm.hpp"

namespace fp8train {
namespace {

using emulator::Machine;
using emulator::Timing;

constexpr int kSteps = 6;

const std::string kGpt2 = R"({"model_type": "gpt2", "vocab_size": 23, "n_positions": 16, "n_embd": 32, "n_layer": 2,
                              "n_head": 2, "n_inner": 144, "bos_token_id": 0, "eos_token_id": 0})";
/// The Llama that has the most kernels.
const std::string kQwen3 = R"({"model_type": "qwen3", "vocab_size": 23, "hidden_size": 32, "num_hidden_layers": 2,
                               "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16,
                               "intermediate_size": 80})";

std::unique_ptr<CausalLm> small_model(const std::string& config) {
  const test::TempDir folder;
  folder.write("config.json", config);
  return load_model(ModelFiles(folder.path().string()), {.from_scratch = true, .dropout = 0.1F});
}

EngineOptions quick_to_learn(EngineOptions options) {
  options.learning_rate = 5e-3;
  options.weight_decay = 0.01;
  options.loss_scaler.initial_scale = 256;
  return options;
}

struct Run {
  Run(const Device& device, const EngineOptions& options, const std::string& config = kGpt2)
      : Run(device, options, small_model(config)) {}
  Run(const Device& device, const EngineOptions& options, std::unique_ptr<CausalLm> given)
      : runtime(device), model(std::move(given)), engine(runtime, *model, quick_to_learn(options)) {}

  /// Two micro-batches, one of which has another length at each step.
  StepReport step() {
    backward(test::TokenRows().add(1, 9, 9).add(2, 12, 12));
    backward(test::TokenRows().add(3, 11 - steps++ % 5, 5));
    return engine.step();
  }

  void backward(const test::TokenRows& rows) {
    engine.backward(
        model->loss(runtime.device(), {.tokens = rows.tokens, .labels = rows.tokens, .lengths = rows.lengths}));
  }

  std::vector<StepReport> train(int count = kSteps) {
    std::vector<StepReport> reports(count);
    for (StepReport& report : reports) report = step();
    return reports;
  }

  Runtime runtime;
  std::unique_ptr<CausalLm> model;
  Engine engine;
  int steps = 0;
};

/// `tolerance` is relative. Sums in another order tip some roundings, and FP8's are coarse. Over a few steps that can
/// move a gradient's norm by a quarter, so norms are compared from equal state: the CPU steps from the GPU's
/// checkpoint.
void check_tracks_the_cpu(const EngineOptions& options, double tolerance = 0.003, int capability = 90,
                          const std::string& config = kGpt2) {
  const Machine machine({.gpus = {{.capability = capability}}, .timing = Timing::Random});
  const emulator::LtWatch watch;
  const test::TempDir folder;
  const std::vector<StepReport> cpu = Run(make_cpu_device({.threads = 1}), options, config).train();
  Run on_gpu(make_cuda_device(), options, config);
  Run follower(make_cpu_device({.threads = 1}), options, config);
  std::vector<StepReport> gpu;
  for (int step = 0; step < kSteps; ++step) {
    CAPTURE(step);
    on_gpu.engine.save(folder.path() / "checkpoint");
    follower.engine.load(folder.path() / "checkpoint");
    gpu.push_back(on_gpu.step());
    CHECK_FALSE(gpu[step].skipped);
    CHECK(gpu[step].loss == Approx(cpu[step].loss).epsilon(tolerance));
    CHECK(gpu[step].grad_norm == Approx(follower.step().grad_norm).epsilon(10 * tolerance));
  }
  CHECK(gpu.back().loss < 0.85 * gpu.front().loss);

  // Three matmuls for each of eight layers and each micro-batch.
  const bool fp8_units = options.precision == Precision::FP8 && capability >= 89;
  CHECK(watch.fp8_matmuls_run == (fp8_units ? 3 * 8 * 2 * kSteps : 0));
}

TEST_CASE("GPT-2 tracks the CPU at O1") { check_tracks_the_cpu({.opt_level = OptLevel::O1}); }
TEST_CASE("GPT-2 tracks the CPU at O2") { check_tracks_the_cpu({.opt_level = OptLevel::O2}); }
TEST_CASE("GPT-2 tracks the CPU at O3") { check_tracks_the_cpu({.opt_level = OptLevel::O3}); }
TEST_CASE("GPT-2 tracks the CPU at O4") { check_tracks_the_cpu({.opt_level = OptLevel::O4}); }
TEST_CASE("GPT-2 tracks the CPU with delayed scales") { check_tracks_the_cpu({.fp8 = {.recipe = Recipe::Delayed}}); }
TEST_CASE("GPT-2 tracks the CPU with block scales") { check_tracks_the_cpu({.fp8 = {.recipe = Recipe::Blockwise}}); }
TEST_CASE("GPT-2 tracks the CPU in BF16") { check_tracks_the_cpu({.precision = Precision::BF16}, 0.001); }
TEST_CASE("GPT-2 tracks the CPU in FP16") { check_tracks_the_cpu({.precision = Precision::FP16}, 0.001); }
TEST_CASE("GPT-2 tracks the CPU in FP32") { check_tracks_the_cpu({.precision = Precision::FP32}, 1e-5); }

TEST_CASE("GPT-2 tracks the CPU without FP8 units") {
  check_tracks_the_cpu({.fp8 = {.recipe = GENERATE(Recipe::Current, Recipe::Blockwise, Recipe::Mxfp8)}}, 0.003, 80);
}

TEST_CASE("GPT-2 tracks the CPU on sm_100") {
  check_tracks_the_cpu({.fp8 = {.recipe = GENERATE(Recipe::Blockwise, Recipe::Mxfp8)}}, 0.003, 100);
}

TEST_CASE("a Llama tracks the CPU on sm_120") {
  check_tracks_the_cpu({.fp8 = {.recipe = GENERATE(Recipe::Blockwise, Recipe::Mxfp8)}}, 0.003, 120, kQwen3);
}

TEST_CASE("a Llama tracks the CPU in FP8") { check_tracks_the_cpu({}, 0.003, 90, kQwen3); }
TEST_CASE("a Llama tracks the CPU in FP32") { check_tracks_the_cpu({.precision = Precision::FP32}, 1e-5, 90, kQwen3); }

TEST_CASE("a Llama takes a micro-batch without tokens and generates the CPU's text") {
  const Machine machine({.timing = Timing::Random});
  const auto text_on = [](const Device& device) {
    Run run(device, {.precision = Precision::FP32}, kQwen3);
    run.backward({});
    run.step();
    return generate(*run.model, run.engine, device, std::vector{1, 2, 3}, {.max_new_tokens = 6, .temperature = 0.1})
        .tokens;
  };
  CHECK(text_on(make_cuda_device()) == text_on(make_cpu_device({.threads = 1})));
}

TEST_CASE("each later kind of layer tracks the CPU, in training and from the cache") {
  const auto [name, options] = GENERATE(table<std::string, EngineOptions>({
      {"phi3", {.precision = Precision::FP32}},
      {"gemma4", {.precision = Precision::FP32, .gradient_checkpointing = true}},
      {"qwen3_5_moe", {.precision = Precision::FP32}},
      {"qwen3_5_moe", {.fp8 = {.recipe = Recipe::Blockwise}}},
      {"qwen3_5_moe", {.fp8 = {.recipe = Recipe::Mxfp8}}},
      {"gemma4_moe", {}},
  }));
  const int capability = options.fp8.recipe == Recipe::Mxfp8 ? 100 : 90;
  const Machine machine({.gpus = {{.capability = capability}}, .timing = Timing::Random});
  CAPTURE(name, options.precision);
  const ModelFiles files((test::source_path("tests/fixtures/families") / name).string());
  const auto outcome_on = [&, &options = options](const Device& device) {
    Run run(device, options, load_model(files, {.router_aux_loss_coef = 0.1}));
    std::vector<float> logits;
    {
      const Engine::Evaluation evaluation(run.engine);
      detail::KvCache cache;
      detail::KvCache other;
      const std::vector<std::int32_t> prompt = {1, 2, 3, 4, 5, 6, 7};
      const std::span text(prompt);
      run.model->next_logits(device, std::vector<Continuation>{{text.first(3), &other}, {text.first(6), &cache}});
      logits =
          run.model->next_logits(device, std::vector<Continuation>{{text.last(1), &other}, {text.last(1), &cache}});
    }
    return std::pair(logits, run.train(2));
  };
  const auto cpu = outcome_on(make_cpu_device({.threads = 1}));
  const auto gpu = outcome_on(make_cuda_device());
  const double tolerance = options.precision == Precision::FP32 ? 1e-5 : 0.01;
  for (std::size_t i = 0; i < cpu.first.size(); ++i) CHECK(gpu.first[i] == Approx(cpu.first[i]).margin(20 * tolerance));
  for (const std::size_t step : {0, 1})
    CHECK(gpu.second[step].loss == Approx(cpu.second[step].loss).epsilon(tolerance));
  CHECK(gpu.second[0].grad_norm == Approx(cpu.second[0].grad_norm).epsilon(10 * tolerance));
}

TEST_CASE("a last block on some rows, or on none, tracks the CPU") {
  const Machine machine({.timing = Timing::Random});
  const std::string config = GENERATE(kGpt2, kQwen3);
  // Blockwise casts compute the norm that writes the stream, whose rows are then gathered.
  const Precision precision = GENERATE(Precision::FP32, Precision::FP8);
  const auto step_on = [&](const Device& device) {
    Run run(device, {.precision = precision, .fp8 = {.recipe = Recipe::Blockwise}}, config);
    for (const test::TokenRows& rows : {test::TokenRows().add(1, 9, 3).add(2, 12, 4), test::TokenRows().add(3, 7, 0)})
      run.engine.backward(run.model->loss(device, {rows.tokens, rows.labels, rows.lengths}));
    return run.engine.step();
  };
  const StepReport cpu = step_on(make_cpu_device({.threads = 1}));
  const StepReport gpu = step_on(make_cuda_device());
  const double tolerance = precision == Precision::FP32 ? 1e-5 : 0.003;
  CHECK(gpu.loss == Approx(cpu.loss).epsilon(tolerance));
  CHECK(gpu.grad_norm == Approx(cpu.grad_norm).epsilon(10 * tolerance));
}

TEST_CASE("LoRA tracks the CPU and gives its logits from the cache") {
  const EngineOptions options = GENERATE(EngineOptions{.precision = Precision::FP32}, EngineOptions{},
                                         EngineOptions{.fp8 = {.recipe = Recipe::Mxfp8}});
  const int capability = options.fp8.recipe == Recipe::Mxfp8 ? 120 : 90;
  const Machine machine({.gpus = {{.capability = capability}}, .timing = Timing::Random});
  struct Outcome {
    std::vector<StepReport> steps;
    std::vector<float> logits;
  };
  const auto outcome_on = [&](const Device& device) {
    std::unique_ptr<CausalLm> model = small_model(kQwen3);
    add_adapters(*model, {.rank = 4, .dropout = 0.1, .targets = {"q_proj", "v_proj", "down_proj"}});
    Run run(device, options, std::move(model));
    std::vector<StepReport> steps = run.train(3);
    const Engine::Evaluation evaluation(run.engine);
    detail::KvCache cache;
    run.model->next_logits(device, std::vector<Continuation>{{std::vector{1, 2, 3}, &cache}});
    return Outcome{std::move(steps),
                   run.model->next_logits(device, std::vector<Continuation>{{std::vector{4}, &cache}})};
  };
  const Outcome cpu = outcome_on(make_cpu_device({.threads = 1}));
  const Outcome gpu = outcome_on(make_cuda_device());
  const double tolerance = options.precision == Precision::FP32 ? 1e-5 : 0.003;
  for (std::size_t step = 0; step < cpu.steps.size(); ++step) {
    CHECK(gpu.steps[step].grad_norm > 0);
    CHECK(gpu.steps[step].loss == Approx(cpu.steps[step].loss).epsilon(tolerance));
    CHECK(gpu.steps[step].grad_norm == Approx(cpu.steps[step].grad_norm).epsilon(20 * tolerance));
  }
  REQUIRE(gpu.logits.size() == cpu.logits.size());
  for (std::size_t token = 0; token < cpu.logits.size(); ++token)
    CHECK(gpu.logits[token] == Approx(cpu.logits[token]).margin(10 * tolerance));
}

TEST_CASE("a GPU's weights depend on neither scheduling nor recomputation") {
  const auto weights_on = [](const emulator::MachineOptions& options, bool recompute) {
    const Machine machine(options);
    Run run(make_cuda_device(), {.gradient_checkpointing = recompute});
    run.train(2);
    return test::values_of(run.engine, *run.model);
  };
  CHECK((weights_on({.timing = Timing::Late}, false) == weights_on({.timing = Timing::Early, .seed = 2}, true)));
}

TEST_CASE("a warm step allocates nothing and waits once") {
  const Recipe recipe = GENERATE(Recipe::Current, Recipe::Delayed, Recipe::Blockwise, Recipe::Mxfp8);
  const Machine machine({.gpus = {{.capability = recipe == Recipe::Mxfp8 ? 100 : 90}}});
  Run run(make_cuda_device(), {.opt_level = OptLevel::O2, .fp8 = {.recipe = recipe}});
  run.step();
  const emulator::Counters warm = machine.counters();
  run.step();
  CHECK(machine.counters().allocations == warm.allocations);
  CHECK(machine.counters().host_waits == warm.host_waits + 1);
}

TEST_CASE("a recipe that the GPU lacks is refused at the start") {
  const auto [capability, recipe, remedy] =
      GENERATE(table<int, Recipe, std::string>({{89, Recipe::Blockwise, "use 'current' or 'delayed'"},
                                                {89, Recipe::Mxfp8, "use 'current' or 'delayed'"},
                                                {90, Recipe::Mxfp8, "or 'blockwise'"}}));
  const Machine machine({.gpus = {{.capability = capability, .name = "Some Card"}}});
  const Runtime runtime(make_cuda_device());
  Linear layer(16, 16);
  const auto start = [&, recipe = recipe](Precision precision) {
    const Engine engine(runtime, layer, {.precision = precision, .fp8 = {.recipe = recipe}});
  };
  CHECK_THROWS_AS(start(Precision::FP8), InputError);
  CHECK_THROWS_WITH(start(Precision::FP8), mentions("fp8.recipe") && mentions("Some Card") && mentions(remedy));
  CHECK_NOTHROW(start(Precision::BF16));
}

TEST_CASE("running out of GPU memory says what holds it and what would help") {
  const Machine machine({.gpus = {{.memory_bytes = 64 << 20}}});
  const Runtime runtime(make_cuda_device());
  Linear huge(4096, 8192);
  CHECK_THROWS_WITH(Engine(runtime, huge, {.precision = Precision::FP32}),
                    mentions("no room for 128.0 MiB of state") && mentions("gaps; for less state"));

  Linear wide(4, 16384, {.bias = false});
  const Engine engine(runtime, wide, {.precision = Precision::FP32});
  CHECK_THROWS_WITH(wide(Tensor::zeros(runtime.device(), {2048, 4}, DType::F32)),
                    mentions("128.0 MiB of activations beside 1.0 MiB of state") && mentions("gradient_checkpointing"));
}

}  // namespace
}  // namespace fp8train
