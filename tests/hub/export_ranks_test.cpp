#include "fp8train/error.hpp"
#include "hub/saving.hpp"
#include "hub/vocabulary.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

namespace fp8train::test {
namespace {

TEST_CASE("every stage trains and exports the same model or adapter") {
  const Runtime runtime = cpu_ranks();
  const SharedTempDir dir(runtime);
  const ModelFiles files(model_path("qwen2").string());
  const bool has_token_rows = GENERATE(false, true);
  const LoraOptions adapters{.rank = 3, .modules_to_save = std::vector<std::string>(has_token_rows ? 1 : 0, "norm")};
  for (const std::optional<LoraOptions>& lora : {std::optional<LoraOptions>(), std::optional(adapters)}) {
    for (const int stage : {0, 1, 2, 3}) {
      CAPTURE(stage, lora.has_value());
      const std::unique_ptr<CausalLm> model = load_model(files, {.lora = lora});
      if (has_token_rows) train_token_rows(*model, {3, 9, 10});
      Engine engine(runtime, *model,
                    {.zero_stage = stage, .learning_rate = 0.02, .gradient_checkpointing = stage == 3});
      const auto tokens = std::span(kTwoExamples).subspan(runtime.rank(), 6);
      const std::vector<std::int32_t> lengths = {6};
      std::vector<double> losses;
      for (int step = 0; step < 3; ++step) {
        engine.backward(model->loss(runtime.device(), {.tokens = tokens, .labels = tokens, .lengths = lengths}));
        losses.push_back(engine.step().loss);
      }
      CHECK(losses.back() < losses.front());
      const std::filesystem::path folder = dir.path() / std::to_string(stage);
      export_model(runtime, *model, engine, {*model, files},
                   {.folder = folder, .dtype = DType::BF16, .shard_bytes = 8000});
      CHECK(files_in(folder) == files_in(dir.path() / "0"));
    }
  }
}

TEST_CASE("an export that fails on rank 0 fails on all and leaves them in step") {
  const Runtime runtime = cpu_ranks();
  const SharedTempDir dir(runtime);
  const ModelFiles files(model_path("qwen2").string());
  const std::unique_ptr<CausalLm> model = load_model(files);
  model->parameters().back().parameter.set_initializer(init::constant(1e5F));
  const Engine engine(runtime, *model, {.precision = Precision::FP32, .zero_stage = 3});
  CHECK_THROWS_WITH(export_model(runtime, *model, engine, {*model, files}, {.folder = dir.path(), .dtype = DType::F16}),
                    mentions("too large for fp16"));
  CHECK_THROWS_WITH(
      export_model(runtime, *model, engine, {*model, files}, {.folder = model_path("qwen2") / kConfigFile / "below"}),
      mentions("cannot create the folder"));
  CHECK_NOTHROW(export_model(runtime, *model, engine, {*model, files}, {.folder = dir.path()}));
}

}  // namespace
}  // namespace fp8train::test
