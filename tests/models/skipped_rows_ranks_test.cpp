// The first rank skips some rows, the second all, and the third none.
#include "models/prompts.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

namespace fp8train::test {
namespace {

Prompts batch_of(const Runtime& runtime) {
  const std::vector<Prompts> batches = {{"......aa", "..a."}, {"......"}, {".aaaaaaa"}};
  return batches.at(runtime.rank());
}

TEST_CASE("ranks that skip different rows get the unskipped gradient at every stage") {
  const Runtime runtime = cpu_ranks();
  const Prompts batch = batch_of(runtime);
  for (const bool lora : {false, true}) {
    PromptRun unskipped(runtime, "families/qwen3", plain_descent(kFp32), lora);
    const std::vector<float> expected = unskipped.gradient_of(unskipped.unskipped_loss(batch));
    for (const int stage : {0, 1, 2, 3}) {
      for (const bool recompute : {false, true}) {
        CAPTURE(lora, stage, recompute);
        const EngineOptions options{
            .precision = Precision::FP32, .zero_stage = stage, .gradient_checkpointing = recompute};
        PromptRun run(runtime, "families/qwen3", plain_descent(options), lora);
        CHECK(relative_gap(run.gradient_of(run.loss(batch)), expected) < 1e-5);
        CHECK(run.report.loss == Approx(unskipped.report.loss).epsilon(1e-6));
      }
    }
  }
}

TEST_CASE("ranks that skip different rows train the same FP8 weights at every stage") {
  const Runtime runtime = cpu_ranks();
  for (const Recipe recipe : kAllRecipes) {
    const auto weights_at = [&](int stage) {
      PromptRun run(runtime, "gpt2/tied", {.zero_stage = stage, .fp8 = {.recipe = recipe}});
      for (int step = 0; step < 3; ++step) {
        run.engine.backward(run.loss(batch_of(runtime)));
        CHECK_FALSE(run.engine.step().skipped);
      }
      return values_of(run.engine, *run.model);
    };
    const std::vector<float> expected = weights_at(0);
    for (const int stage : {1, 2, 3}) CHECK((weights_at(stage) == expected));
  }
}

TEST_CASE("experts, DeltaNet and shared keys train the same FP8 weights at every stage") {
  const Runtime runtime = cpu_ranks();
  for (const char* fixture : {"families/qwen3_5_moe", "families/gemma4", "families/gemma4_moe"}) {
    for (const bool lora : {false, true}) {
      const auto weights_at = [&](int stage) {
        PromptRun run(runtime, fixture, {.zero_stage = stage, .gradient_checkpointing = stage % 2 == 1}, lora);
        for (int step = 0; step < 2; ++step) {
          run.engine.backward(run.loss(batch_of(runtime)));
          CHECK_FALSE(run.engine.step().skipped);
        }
        return values_of(run.engine, *run.model);
      };
      CAPTURE(fixture, lora);
      const std::vector<float> expected = weights_at(0);
      for (const int stage : {1, 2, 3}) CHECK((weights_at(stage) == expected));
    }
  }
}

}  // namespace
}  // namespace fp8train::test
