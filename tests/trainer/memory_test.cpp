// What `auto` chooses, and what a run does with its plan.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "backend/offloading_backend.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/memory/choice.hpp"
#include "trainer/support.hpp"
#include "trainer/trainer.hpp"

namespace fp8train::trainer {
namespace {

std::string joined(Savings savings) { return fmt::format("{}", fmt::join(savings.names(), " ")); }

Room room_of(std::int64_t device_bytes, std::int64_t host_bytes = kUnlimited) {
  return {.target = {device_bytes, host_bytes}, .hard_limit = {device_bytes, host_bytes}};
}

/// A job that peaks at 1000 bytes, of which offloading the optimizer saves `optimizer_bytes`.
std::string chosen_for(const Room& room, double flop, std::int64_t optimizer_bytes = 300, const MemoryKeys& keys = {}) {
  const auto plan_with = [&](Savings savings) {
    const EngineOptions options = savings.applied_to({});
    MemoryPlan plan{.savings = savings, .peak_memory_bytes = 1000};
    PlannedWork passes{.flop = flop};
    PlannedWork update;
    const auto offload = [&](std::int64_t bytes, PlannedWork& work, double copies) {
      plan.peak_memory_bytes -= bytes;
      plan.host_memory_bytes += bytes;
      work.bytes_to_device += copies * static_cast<double>(bytes);
    };
    if (options.gradient_checkpointing) {
      plan.peak_memory_bytes -= 300;
      passes.flop *= 4.0 / 3;
    }
    if (options.activation_offloading) offload(50, passes, 1);
    if (options.offload_optimizer) offload(optimizer_bytes, update, 1);
    if (options.offload_param) offload(200, passes, 8);
    plan.step_seconds = phase_seconds(passes) + phase_seconds(update);
    return plan;
  };
  return joined(choose_savings(Savings::allowed_by(keys, /*gpu=*/true), plan_with, room).savings);
}

constexpr double kShortStep = 1e5;
constexpr double kLongStep = 1e9;

TEST_CASE("auto takes the cheapest savings that fit, and no more") {
  CHECK(chosen_for(room_of(1000), kShortStep).empty());
  CHECK(chosen_for(room_of(800), kShortStep) == "gradient_checkpointing");
  CHECK(chosen_for(room_of(800), kLongStep) == "offload_param");  // Its copies hide.
  CHECK(chosen_for(room_of(700), kLongStep) == "offload_optimizer");
  CHECK(chosen_for(room_of(700, 299), kLongStep) == "gradient_checkpointing");
  CHECK(chosen_for(room_of(700), kShortStep, 300, {.gradient_checkpointing = false}) == "offload_optimizer");
  CHECK(chosen_for(room_of(1000), kShortStep, 300, {.offload_param = true}) == "offload_param");
}

TEST_CASE("where nothing leaves the reserve, auto takes all that helps") {
  const std::string all_but_optimizer = "gradient_checkpointing activation_offloading offload_param";
  CHECK(chosen_for(room_of(100), kLongStep, 1) == all_but_optimizer);
  CHECK(chosen_for({.target = {100}, .hard_limit = {2000}}, kLongStep, 1) == all_but_optimizer);
  CHECK(chosen_for({.target = {100, 10}, .hard_limit = {700, 10}}, kLongStep) == "gradient_checkpointing");
}

TEST_CASE("a CPU only recomputes, and activations are offloaded only with that") {
  const std::vector<Savings> on_cpu = Savings::allowed_by({}, /*gpu=*/false);
  REQUIRE(on_cpu.size() == 2);
  CHECK(joined(on_cpu.back()) == "gradient_checkpointing");
  CHECK(joined(Savings::allowed_by({.gradient_checkpointing = false}, /*gpu=*/true).back()) ==
        "offload_optimizer offload_param");
}

/// Its activations outweigh its state.
struct DeepJob : test::Job {
  DeepJob() {
    write("model/config.json", R"({"model_type": "llama", "vocab_size": 8, "hidden_size": 64, "num_hidden_layers": 8,
                                   "intermediate_size": 128, "num_attention_heads": 1})");
    std::string rows;
    for (int row = 0; row < 4; ++row) rows += nlohmann::json{{"input_ids", std::vector(256, row)}}.dump() + "\n";
    write("rows.jsonl", rows);
  }
};

TEST_CASE("a run that is short of memory recomputes, says so, and gives the same weights") {
  const DeepJob job;
  test::Recorder roomy;
  const RunResult plain = train(job.config(test::split("--max_steps 2 --lr_scheduler_type constant")), roomy);
  const std::string expected = job.weights();
  CHECK_THAT(roomy.log, !mentions("memory"));
  std::filesystem::remove_all(job.output());

  test::Recorder tight;
  const std::int64_t limit = plain.peak_memory_bytes * 3 / 4;
  const RunResult result =
      train(job.config(test::split("--max_steps 1 --lr_scheduler_type constant")), tight, room_of(limit));
  CHECK_THAT(tight.log, mentions("memory: turned on gradient_checkpointing,") && !mentions("warning"));
  CHECK(result.peak_memory_bytes <= limit);
  CHECK(static_cast<double>(result.memory.training.peak_memory_bytes) ==
        Approx(result.peak_memory_bytes).epsilon(0.05));
  CHECK_THAT(read_file(job.output() / "resolved_config.yaml"), mentions("\ngradient_checkpointing: auto\n"));

  CHECK(train(job.config(test::split("--max_steps 2 --lr_scheduler_type constant")), roomy).memory.training.savings ==
        Savings());
  CHECK_THAT(roomy.log, mentions("resuming"));
  CHECK(job.weights() == expected);
}

TEST_CASE("a job that cannot fit is refused before its weights are read, with what would fit") {
  const DeepJob job;
  test::Recorder log;
  const std::int64_t peak = train(job.config({"--gradient_checkpointing"}), log).peak_memory_bytes;
  std::filesystem::remove_all(job.output());

  const Room room = room_of(peak * 9 / 10);
  CHECK_THROWS_WITH(
      train(job.config(test::split("--from_scratch false")), log, room),  // There are no weights.
      mentions("does not fit") && mentions("with --per_device_train_batch_size 2 --gradient_accumulation_steps 2,"));
  CHECK_THROWS_AS(train(job.config(), log, room), OutOfMemoryError);
  CHECK_THROWS_WITH(train(job.config(test::split("--gradient_checkpointing false")), log, room_of(peak * 11 / 10)),
                    mentions("would fit with --gradient_checkpointing auto,"));

  // The reserve alone refuses nothing.
  CHECK(train(job.config(), log, Room{.target = room.target, .hard_limit = {peak}}).ending == Ending::Finished);
  CHECK_THAT(log.log, mentions("so it may run out"));
}

TEST_CASE("pinned memory is judged before loading") {
  const DeepJob job;
  test::Recorder log;
  const RunConfig config = job.config(test::split("--offload_optimizer --activation_offloading"));
  const Runtime runtime(test::offloading_device());
  Task task = open_task({config, runtime, log});
  const MemoryPlan plan = plan_run_memory(config, runtime, task, {}, log).training;
  CHECK_THROWS_WITH(plan_run_memory(config, runtime, task, room_of(kUnlimited, plan.host_memory_bytes - 1), log),
                    mentions("of pinned host memory, and the host has only"));
}

TEST_CASE("the plan covers a sample prompt that is longer than any example") {
  const DeepJob job;
  job.write("model/config.json", R"({"model_type": "gpt2", "vocab_size": 1024, "n_positions": 2048, "n_embd": 16,
                                     "n_layer": 4, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0})");
  std::string prompt;
  for (int word = 0; word < 1900; ++word) prompt += " file";
  job.write("job.yaml", read_file(job.path() / "job.yaml") + "sample_prompts: ['" + prompt + "']\n");
  test::Recorder log;
  const RunResult result =
      train(job.config(test::split("--max_steps 1 --sample_max_new_tokens 2 --per_device_train_batch_size 1")), log);
  CHECK(result.memory.training.peak_memory_bytes == Approx(result.peak_memory_bytes).epsilon(0.1));
}

TEST_CASE("the saved model runs as it is served, streamed if it must be, and otherwise in FP8") {
  const DeepJob job;
  job.write("model/config.json", R"({"model_type": "llama", "vocab_size": 8, "hidden_size": 1024,
                                     "num_hidden_layers": 16, "intermediate_size": 4096, "num_attention_heads": 8})");
  test::Recorder log;
  const RunConfig config = job.config({"--from_scratch", "false", "--lora_r", "1", "--max_length", "8",
                                       "--validation_file", job.path() / "rows.jsonl"});
  const Runtime runtime(test::offloading_device());
  Task task = open_task({config, runtime, log});
  const auto plan_in = [&](const Room& room) { return plan_run_memory(config, runtime, task, room, log); };
  const RunMemory roomy = plan_in({});
  CHECK(roomy.saved_precision == Precision::BF16);
  CHECK(roomy.saved_model.savings == Savings());

  const RunMemory streamed = plan_in(room_of(roomy.training.peak_memory_bytes));
  CHECK(streamed.training.savings == Savings());
  CHECK(streamed.saved_precision == Precision::BF16);
  CHECK(joined(streamed.saved_model.savings) == "offload_param");
  CHECK(plan_in(room_of(roomy.training.peak_memory_bytes, 0)).saved_precision == Precision::FP8);
}

}  // namespace
}  // namespace fp8train::trainer
