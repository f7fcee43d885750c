// Chunks of rows in a block's MLP, and what a recomputed block saves.
#include "backend/meta/meta_backend.hpp"
#include "backend/offloading_backend.hpp"
#include "hub/lora.hpp"
#include "models/family.hpp"
#include "models/prompts.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

auto each_fixture() {
  std::vector<std::string> fixtures = {"gpt2/tied"};
  for (const char* name : {"opt", "opt_post_norm", "opt_bare", "llama", "mistral", "qwen2", "qwen3"})
    fixtures.push_back(std::string("families/") + name);
  for (const std::string& name : kLaterFamilies) fixtures.push_back("families/" + name);
  return Catch::Generators::from_range(fixtures);
}

constexpr std::int64_t kFewRows = 8;

/// 29 tokens in four chunks. The last block runs on 12 of them, in two.
Prompts several_chunks() { return {"....aaaaa.", "", "....", "..aaa.aaa.....a"}; }

struct ChunkedRun : PromptRun {
  ChunkedRun(std::int64_t chunk_rows, const std::string& fixture, const EngineOptions& options, bool lora)
      : PromptRun(Runtime(offloading_device()), fixture, options, lora) {
    model->impl().context().mlp_chunk_rows = chunk_rows;
  }
};

/// The weights after two steps, and what those reported.
std::vector<float> outcome_of(ChunkedRun run) {
  std::vector<float> outcome;
  for (int step = 0; step < 2; ++step) {
    run.engine.backward(run.loss(several_chunks()));
    const StepReport report = run.engine.step();
    REQUIRE_FALSE(report.skipped);
    for (const double value : {report.loss, report.grad_norm, report.fp8_saturation, report.fp8_underflow})
      outcome.push_back(static_cast<float>(value));
  }
  std::ranges::copy(values_of(run.engine, *run.model), std::back_inserter(outcome));
  return outcome;
}

TEST_CASE("chunks of rows change the loss and the gradient only by rounding") {
  const std::string fixture = GENERATE(each_fixture());
  const bool lora = GENERATE(false, true);
  Prompts batch = several_chunks();
  if (lora) batch.first_example.reset();  // Dropout then goes by row.
  CAPTURE(fixture, lora);
  ChunkedRun entire(1000, fixture, plain_descent(kFp32), lora);
  ChunkedRun chunked(kFewRows, fixture, plain_descent(kFp32), lora);
  {
    const Engine::Evaluation of_entire(entire.engine);
    const Engine::Evaluation of_chunked(chunked.engine);
    CHECK(chunked.loss(batch).mean() == Approx(entire.loss(batch).mean()).epsilon(1e-6));
  }
  CHECK(relative_gap(chunked.gradient_of(chunked.loss(batch)), entire.gradient_of(entire.loss(batch))) < 1e-5);
  CHECK(chunked.report.loss == Approx(entire.report.loss).epsilon(1e-6));
}

TEST_CASE("recomputation and offloading are bitwise identical, in one chunk and in several") {
  const std::string fixture = GENERATE(each_fixture());
  const auto [chunk_rows, lora, recipe] = GENERATE(table<std::int64_t, bool, Recipe>(
      {{1000, false, Recipe::Current}, {kFewRows, false, Recipe::Delayed}, {kFewRows, true, Recipe::Current}}));
  CAPTURE(fixture, chunk_rows, lora);
  EngineOptions options{.precision = Precision::FP8, .fp8 = {.recipe = recipe}};
  const std::vector<float> expected = outcome_of({chunk_rows, fixture, options, lora});
  options.gradient_checkpointing = true;
  CHECK((outcome_of({chunk_rows, fixture, options, lora}) == expected));
  options.activation_offloading = options.offload_param = options.offload_optimizer = true;
  CHECK((outcome_of({chunk_rows, fixture, options, lora}) == expected));
}

TEST_CASE("the balancing loss and its gradient take in every chunk once") {
  const std::string fixture = GENERATE("qwen3_moe", "qwen3_5_moe", "gemma4_moe");
  CAPTURE(fixture);
  const auto step = [&](std::int64_t chunk_rows, bool offload) {
    Loaded loaded(source_path("tests/fixtures/families") / fixture, {.router_aux_loss_coef = 10},
                  plain_descent({.precision = Precision::FP32, .activation_offloading = offload}));
    loaded.model->impl().context().mlp_chunk_rows = chunk_rows;
    loaded.engine.backward(loaded.model->loss(loaded.runtime.device(), several_chunks().view()));
    StepReport report;
    std::vector<float> gradient = applied_gradient(loaded.engine, *loaded.model, &report);
    return std::pair(std::move(gradient), report.loss_terms.at(1));
  };
  const auto entire = step(1000, false);
  const auto chunked = step(kFewRows, false);
  CHECK(relative_gap(chunked.first, entire.first) < 1e-5);
  CHECK(chunked.second == Approx(entire.second).epsilon(1e-6));
  CHECK((step(kFewRows, true) == chunked));
}

TEST_CASE("a recomputed MLP runs twice, one chunk at a time") {
  std::vector<std::int64_t> forward;
  const Device device = watched_device([&](const op::Operation& operation, Backend& real) {
    if (const auto* swiglu = std::get_if<op::Swiglu>(&operation)) forward.push_back(swiglu->in.size(0));
    if (std::holds_alternative<op::SwigluBackward>(operation)) forward.push_back(0);
    real.run(operation);
  });
  PromptRun run(Runtime(device), "families/llama", {.precision = Precision::FP32, .gradient_checkpointing = true});
  run.model->impl().context().mlp_chunk_rows = kFewRows;
  run.engine.backward(run.loss(several_chunks()));
  CHECK(forward == std::vector<std::int64_t>{8, 8, 8, 5, 8, 4, /**/ 4, 0, 8, 0, /**/ 5, 0, 8, 0, 8, 0, 8, 0});
}

TEST_CASE("a recomputed block saves one tensor") {
  const std::string fixture = GENERATE("gpt2/tied", "families/opt", "families/llama", "families/olmo2");
  CAPTURE(fixture);
  PromptRun run(Runtime(offloading_device()), fixture, {.precision = Precision::FP32, .activation_offloading = true});
  run.engine.backward(run.loss(several_chunks()));
  const auto& backend = dynamic_cast<OffloadingBackend&>(backend_of(run.runtime.device()));
  constexpr std::int64_t kBlocks = 2;
  CHECK(backend.stored_bytes == kBlocks * 29 * run.model->hidden_size() * size_of(DType::F32));
}

TEST_CASE("a LoRA on Llama 8B's blocks holds under 16 GB of activations at 131,072 tokens") {
  const ModelConfig config = parse_model_config(R"({
    "model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 8,
    "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 131072
  })",
                                                "config.json");
  const Runtime runtime(make_meta_device({.gpu = true}));
  const auto model = build_model(config);
  add_adapters(*model, {.rank = 16});
  Engine engine(runtime, *model, {.precision = Precision::FP8, .activation_offloading = true});
  const Tokens tokens(131072);
  engine.backward(model->loss(runtime.device(), {tokens, tokens, Tokens{131072}}));
  CHECK(peak_by_use(runtime.device())[MemoryUse::Activations] < 16'000'000'000);
}

}  // namespace
}  // namespace fp8train::test
