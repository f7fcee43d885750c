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
  const auto [ranks, flags] = GENERATE(std::pair(1, "--gradient_checkpointing true"), std::pair(1, "--lora_r 4"),
                                       std::pair(2, "--zero_stage 1"), std::pair(2, "--zero_stage 3"));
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
  const Words gpus = split("--device cuda --precision bf16");
  const auto plan = [&](const Words& overrides, std::int64_t gigabytes) {
    return trainer::dry_run(job.config(overrides), {.world_size = 4, .memory_bytes = gigabytes << 30}, log);
  };
  const trainer::DryRun tight = plan(gpus, 24);
  REQUIRE_FALSE(tight.fits(tight.memory.peak_memory_bytes));
  // 90%, less NCCL's buffers for three other ranks.
  CHECK(static_cast<double>(tight.available_bytes.value_or(0)) == Approx(0.9 * 0x1p30 * 24 - 3 * 430e6));
  REQUIRE(tight.savings.size() >= 4);
  CHECK(tight.savings.front().change == "--zero_stage 1");
  CHECK(tight.savings.back().change == "--offload_optimizer true");

  const trainer::DryRun cured =
      plan(split("--device cuda --zero_stage 3 --fp8.opt_level O4 --offload_optimizer true"), 24);
  CHECK(cured.memory.peak_memory_bytes == tight.savings.back().peak_memory_bytes);
  CHECK(cured.fits(cured.memory.peak_memory_bytes));
  CHECK(cured.savings.empty());
  CHECK(cured.memory.state_bytes > 4 * cured.memory.kept_bytes);

  CHECK_THAT(succeeded(job.train(split("--dry-run --memory-gb 1"))).out, mentions("It needs more ranks"));
  CHECK(job.train(split("--world-size 2")).status == 2);
}

}  // namespace
}  // namespace fp8train::test
