// What follows the last block's attention runs only on the rows that the caller reads.
#include "backend/watched_backend.hpp"
#include "models/prompts.hpp"
#include "ops/kv_cache.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

auto each_block_kind() {
  return Catch::Generators::values<std::string>(
      {"gpt2/tied", "families/opt", "families/opt_post_norm", "families/opt_bare", "families/qwen3"});
}

/// Also those whose blocks have other matmuls.
auto each_decoder_kind() {
  return Catch::Generators::values<std::string>(
      {"gpt2/tied", "families/opt", "families/opt_post_norm", "families/opt_bare", "families/qwen3", "families/phi3",
       "families/olmo3", "families/gemma3", "families/gemma4", "families/gemma4_moe", "families/qwen3_5_moe"});
}

/// 29 tokens and 7 targets, with several turns, an empty example and one without targets.
Prompts mostly_prompt() { return {".......aa.", "", "....", "..a...aaa.....a"}; }

Runtime one_thread() { return Runtime({.threads = 1}); }

TEST_CASE("the last block's later matmuls have only the rows that are read") {
  const std::string fixture = GENERATE(each_block_kind());
  CAPTURE(fixture);
  using Rows = std::vector<std::int64_t>;
  Rows forward;
  Rows backward;
  const Device device = watched_device([&](const op::Operation& operation, Backend& real) {
    if (const auto* matmul = std::get_if<op::Matmul>(&operation); matmul != nullptr && !matmul->a_transposed)
      (matmul->is_gradient ? backward : forward).push_back(matmul->a.size(0));
    real.run(operation);
  });
  PromptRun run(Runtime(device), fixture, kFp32);
  const auto rows_in = [&](const auto& call) {
    forward.clear();
    backward.clear();
    call();
    return forward;
  };
  // Two blocks of four matmuls, and the head. One model has a projection before and after its blocks.
  const std::size_t projections = fixture.ends_with("post_norm") ? 1 : 0;
  const auto expected = [&](std::int64_t all, std::int64_t of_last_block, std::int64_t of_head) {
    Rows rows(projections + 5, all);
    rows.insert(rows.end(), 3 + projections, of_last_block);
    rows.push_back(of_head);
    return rows;
  };

  const Prompts batch = mostly_prompt();
  CHECK(rows_in([&] { run.engine.backward(run.loss(batch)); }) == expected(29, 7, 7));
  CHECK(Rows(backward.rbegin(), backward.rend()) == expected(29, 7, 7));
  run.engine.step();

  const Engine::Evaluation evaluation(run.engine);
  CHECK(rows_in([&] { run.model->log_probabilities(device, batch.view()); }) == expected(29, 7, 7));
  CHECK(rows_in([&] { run.model->logits(device, batch.view(), Tokens{20, 2}); }) == expected(29, 2, 2));
  CHECK(rows_in([&] { run.model->logits(device, batch.view()); }) == expected(29, 29, 29));
  detail::KvCache cache;
  CHECK(rows_in([&] {
          run.model->next_logits(device, std::vector<Continuation>{{Tokens(9), &cache}});
        }) == expected(9, 1, 1));
  // From three quarters on, all rows.
  CHECK(rows_in([&] { run.loss({"....aaaaaaaa"}); }) == expected(12, 8, 8));
  CHECK(rows_in([&] { run.loss({"...aaaaaaaaa"}); }) == expected(12, 12, 9));
}

TEST_CASE("skipping rows changes neither the loss nor a gradient") {
  const std::string fixture = GENERATE(each_decoder_kind());
  const bool lora = GENERATE(false, true);
  Prompts batch = mostly_prompt();
  if (GENERATE(false, true)) batch.first_example.reset();  // Dropout then goes by row.
  CAPTURE(fixture, lora, batch.first_example.has_value());
  const auto start = [&] { return PromptRun(one_thread(), fixture, plain_descent(kFp32), lora); };

  PromptRun unskipped = start();
  const std::vector<float> expected = unskipped.gradient_of(unskipped.unskipped_loss(batch));
  const auto check_same = [&](PromptRun run, const auto& loss_of) {
    CHECK(relative_gap(run.gradient_of(loss_of(run)), expected) < 1e-5);
    CHECK(run.report.loss == Approx(unskipped.report.loss).epsilon(1e-6));
  };
  check_same(start(), [&](PromptRun& run) { return run.loss(batch); });
  check_same(start(), [&](PromptRun& run) {
    return sum_loss(sum(run.model->log_probabilities(run.runtime.device(), batch.view()))) / -7;
  });
  check_same(start(), [&](PromptRun& run) {
    Tokens labels = shifted_labels(batch.view());
    const Tensor logits = run.model->logits(run.runtime.device(), batch.view(), supervised_rows(labels));
    std::erase(labels, kIgnoreLabel);
    return cross_entropy(logits, run.upload(labels));
  });
}

TEST_CASE("with skipped rows, gradient checkpointing is bitwise identical") {
  const std::string fixture = GENERATE(each_decoder_kind());
  const bool lora = GENERATE(false, true);
  const Precision precision = GENERATE(Precision::FP32, Precision::FP8);
  CAPTURE(fixture, lora, precision);
  const auto weights = [&](bool recompute) {
    PromptRun run(one_thread(), fixture, {.precision = precision, .gradient_checkpointing = recompute}, lora);
    for (int step = 0; step < 2; ++step) {
      run.engine.backward(run.loss(mostly_prompt()));
      REQUIRE_FALSE(run.engine.step().skipped);
    }
    return values_of(run.engine, *run.model);
  };
  CHECK((weights(true) == weights(false)));
}

TEST_CASE("FP8 layers that see no rows keep their scales and statistics finite") {
  const std::string fixture = GENERATE(each_block_kind());
  const Recipe recipe = GENERATE(from_range(kAllRecipes));
  CAPTURE(fixture, recipe);
  PromptRun run(one_thread(), fixture, {.precision = Precision::FP8, .fp8 = {.recipe = recipe}});
  PromptRun exact(one_thread(), fixture, kFp32);
  for (const bool has_targets : {false, true, false, true}) {
    const auto step = [&](PromptRun& on) {
      on.engine.backward(on.loss({"......"}));
      if (has_targets) on.engine.backward(on.loss(mostly_prompt()));
      return on.engine.step();
    };
    const StepReport report = step(run);
    const StepReport expected = step(exact);
    REQUIRE(report.skipped == !has_targets);
    if (report.skipped) continue;
    CHECK(report.loss == Approx(expected.loss).epsilon(0.05));
    CHECK(report.grad_norm == Approx(expected.grad_norm).epsilon(0.25));
    for (const CastLosses& losses : report.layer_losses) CHECK(losses.saturation + losses.underflow <= 1);
  }
}

}  // namespace
}  // namespace fp8train::test
