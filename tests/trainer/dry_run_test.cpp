#include "trainer/dry_run.hpp"

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "trainer/process.hpp"
#include "trainer/support.hpp"

namespace fp8train::test {
namespace {

void write_llama(const Job& job, int width, int layers) {
  const nlohmann::json config = {{"model_type", "llama"},        {"vocab_size", 1024},
                                 {"hidden_size", width},         {"intermediate_size", 4 * width},
                                 {"num_hidden_layers", layers},  {"num_attention_heads", width / 64},
                                 {"max_position_embeddings", 32}};
  job.write("model/config.json", config.dump());
}

TEST_CASE("a dry run predicts the real run's memory and traffic and writes nothing") {
  const auto [ranks, flags] =
      GENERATE(std::pair(1, "--gradient_checkpointing true"), std::pair(1, "--lora_r 4"),
               std::pair(2, "--zero_stage 1"), std::pair(2, "--zero_stage 3"),
               std::pair(2, "--zero_stage 2 --per_device_train_batch_size 1 --gradient_accumulation_steps 5"));
  if (ranks > 1 && !has_mpirun()) SKIP_TEST("there is no mpirun");
  const Job job;
  write_llama(job, 384, 2);
  // A first run leaves weights for the others to start from, which LoRA needs.
  succeeded(job.train(split("--max_steps 1 --output_dir base")));
  const Words words =
      split("--config job.yaml --model_name_or_path base --from_scratch false --max_steps 3") + split(flags);

  const nlohmann::json plan = nlohmann::json::parse(
      succeeded(job.run(words + split("--dry-run --json --world-size " + std::to_string(ranks)))).out);
  CHECK_FALSE(std::filesystem::exists(job.output()));
  succeeded(ranks == 1 ? job.run(words) : Process(job, words, {.ranks = ranks}).wait());
  const nlohmann::json real = job.summary();
  for (const char* key : {"parameters", "steps", "state_bytes", "sent_bytes_per_step"}) CHECK(plan[key] == real[key]);
  CHECK(plan["peak_memory_bytes"].get<double>() == Approx(real["peak_memory_bytes"].get<double>()).epsilon(0.05));
  CHECK(plan["fits"] == true);
}

TEST_CASE("a dry run counts an evaluation that needs more than any step") {
  const Job job;
  write_llama(job, 64, 1);
  job.write("rows.jsonl", token_rows(1));
  job.write("long.jsonl", token_rows(30));
  const Words words = split("--config job.yaml --per_device_train_batch_size 32 --max_steps 2");
  const auto planned_peak = [&](const std::string& more) {
    const std::string plan = succeeded(job.run(words + split("--dry-run --json " + more))).out;
    return nlohmann::json::parse(plan)["peak_memory_bytes"].get<double>();
  };
  const double planned = planned_peak("--validation_file long.jsonl");
  CHECK(planned > 1.3 * planned_peak(""));
  succeeded(job.run(words + split("--validation_file long.jsonl --eval_steps 0")));
  CHECK(planned >= job.summary()["peak_memory_bytes"].get<double>());  // Its only evaluation makes no FP8 copies.
  succeeded(job.run(words + split("--validation_file long.jsonl --eval_steps 1 --overwrite_output_dir")));
  CHECK(planned == Approx(job.summary()["peak_memory_bytes"].get<double>()).epsilon(0.1));
}

TEST_CASE("a plan covers a batch that has neither the most tokens nor the most targets") {
  const Job job;
  job.write("model/config.json", R"({"model_type": "llama", "vocab_size": 8, "hidden_size": 16, "num_hidden_layers": 1,
                                     "intermediate_size": 256, "num_attention_heads": 1})");
  std::string rows;
  for (const auto& [tokens, targets] : {std::pair(512, 1), std::pair(400, 390), std::pair(511, 389)}) {
    std::vector<int> labels(tokens - targets, kIgnoreLabel);
    labels.resize(tokens, 5);
    rows += nlohmann::json{{"input_ids", std::vector(tokens, 5)}, {"labels", labels}}.dump() + "\n";
  }
  job.write("rows.jsonl", rows);
  const Words words = split("--config job.yaml --per_device_train_batch_size 1 --max_steps 3 --max_length 512");
  const nlohmann::json plan = nlohmann::json::parse(succeeded(job.run(words + split("--dry-run --json"))).out);
  succeeded(job.run(words));
  CHECK(plan["peak_memory_bytes"].get<double>() >= job.summary()["peak_memory_bytes"].get<double>());
}

TEST_CASE("a plan that does not fit names the keys that make it fit") {
  const Job job;
  write_llama(job, 8192, 16);  // 17 billion parameters.
  Recorder log;
  const Words gpus = split("--device cuda --precision bf16 --offload_optimizer false --offload_param false");
  const auto plan = [&](const Words& overrides) {
    return trainer::dry_run(job.config(overrides), {.world_size = 4, .memory_bytes = std::int64_t{24} << 30}, log);
  };
  const trainer::DryRun tight = plan(gpus);
  REQUIRE_FALSE(tight.fits());
  // 90%, less NCCL's buffers for three other ranks.
  CHECK(static_cast<double>(tight.available.device_bytes) == Approx(0.9 * 0x1p30 * 24 - 3 * 430e6));
  REQUIRE(tight.suggestions.size() >= 4);
  CHECK(tight.suggestions.front().change == "--zero_stage 1");
  CHECK(tight.suggestions.back().change == "--offload_param auto");

  const trainer::DryRun cured = plan(split("--device cuda --precision bf16 --zero_stage 3"));
  CHECK(cured.memory.peak_memory_bytes == tight.suggestions.back().memory.peak_memory_bytes);
  CHECK(cured.fits());
  CHECK(cured.suggestions.empty());
  CHECK(cured.memory.host_memory_bytes + cured.memory.kept_bytes >= cured.memory.state_bytes);
  CHECK(cured.memory.state_bytes > 4 * cured.memory.kept_bytes);

  CHECK_THAT(succeeded(job.train(split("--dry-run --memory-gb 1"))).out, mentions("It needs more ranks"));
  CHECK(job.train(split("--world-size 2")).status == 2);
}

TEST_CASE("a plan from config.json alone is that of full batches") {
  const Job job;
  write_llama(job, 64, 2);
  std::string rows;
  for (int row = 0; row < 4; ++row) rows += nlohmann::json{{"input_ids", std::vector(32, 5)}}.dump() + "\n";
  job.write("rows.jsonl", rows);
  std::filesystem::remove(job.path() / "model/tokenizer.json");
  const Words words = split("--model_name_or_path model --per_device_train_batch_size 4 --lora_r 2 --dry-run");
  const auto plan = [&](const std::string& more) {
    return nlohmann::json::parse(succeeded(job.run(words + split("--json " + more))).out);
  };

  nlohmann::json assumed = plan("--memory-gb 1");
  CHECK(assumed["trainable_parameters"] == 2 * 2 * (4 * (64 + 64) + 3 * (64 + 256)));
  CHECK(assumed["steps"].is_null());
  assumed["steps"] = assumed["steps_per_epoch"] = 1;
  CHECK(assumed == plan("--memory-gb 1 --train_file rows.jsonl"));
  CHECK(plan("--task dpo")["peak_memory_bytes"] > assumed["peak_memory_bytes"]);
  CHECK_THAT(succeeded(job.run(words)).out, mentions("assumed to have all 32 tokens"));
}

TEST_CASE("a plan counts the arithmetic and the copies of every micro-batch") {
  const Job job;
  write_llama(job, 1024, 8);
  Recorder log;
  const auto plan = [&](const std::string& more) {
    const Words words = split("--device cuda --train_file [] --gradient_accumulation_steps 128 " + more);
    return trainer::dry_run(job.config(words), {.memory_bytes = std::int64_t{80} << 30}, log).memory;
  };
  const trainer::MemoryPlan plain = plan("");
  const double forward = 2 * static_cast<double>(plain.parameters) * 128 * 4 * 32;
  CHECK(plain.step.flop == Approx(3 * forward).epsilon(0.02));
  CHECK(plain.step.bytes_to_device + plain.step.bytes_to_host == 0);
  CHECK(plain.host_memory_bytes == 0);

  const trainer::MemoryPlan offloaded = plan("--activation_offloading");
  CHECK(offloaded.step.flop == Approx(4 * forward).epsilon(0.1));
  const double inputs = 128.0 * 4 * 32 * 1024 * 2 * 8;  // Of 8 blocks, in BF16.
  CHECK(offloaded.step.bytes_to_host == Approx(inputs).epsilon(0.3));
  CHECK(offloaded.step.bytes_to_device == offloaded.step.bytes_to_host);
}

}  // namespace
}  // namespace fp8train::test
