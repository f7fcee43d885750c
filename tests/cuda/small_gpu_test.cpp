// A run with no memory key, on a GPU that its model's state would fill several times.
#include "cublaslt/mock.hpp"
#include "diagnostics/selftest/result_cache.hpp"
#include "diagnostics/selftest/suites.hpp"
#include "emulator/machine.hpp"
#include "io/files.hpp"
#include "own_cache_folder.hpp"
#include "support/catch.hpp"
#include "trainer/interrupted_run.hpp"

namespace fp8train::test {
namespace {

using emulator::Timing;

constexpr int kCapability = 89;
constexpr std::int64_t kSmallBytes = 10'000'000;
constexpr std::int64_t kLargeBytes = 1'000'000'000;

struct DeepJob : Job {
  DeepJob() {
    write("model/config.json", R"({"model_type": "llama", "vocab_size": 4096, "hidden_size": 128,
                                   "intermediate_size": 384, "num_hidden_layers": 16, "num_attention_heads": 2})");
    write("rows.jsonl", token_rows(4));
  }
};

const Words kOnGpu = split("--device cuda --max_steps 2 --save_dtype fp32");

/// Its kernels have other tests, and cuBLASLt takes all the workspace that it is offered.
struct TrustedGpu {
  TrustedGpu(std::int64_t memory_bytes, Timing timing)
      : machine({.gpus = {{.capability = kCapability, .memory_bytes = memory_bytes}}, .timing = timing}) {
    watch.takes_all_workspace = true;
    selftest::ResultCache results = selftest::ResultCache::of(probe_gpu().gpu.value());
    for (const selftest::Suite& suite : selftest::gpu_suites()) results.record(suite.name, "");
  }

  OwnCacheFolder cache;
  emulator::Machine machine;
  emulator::LtWatch watch;
};

std::string weights_on_large_gpu() {
  const TrustedGpu gpu(kLargeBytes, Timing::Early);
  const DeepJob job;
  CHECK_THAT(Run(job, kOnGpu).log, !mentions("turned on"));
  return job.weights();
}

TEST_CASE("a model of several times the GPU's memory trains as planned and as on a large one") {
  const std::string expected = weights_on_large_gpu();
  {
    const TrustedGpu gpu(kSmallBytes, Timing::Late);
    const DeepJob job;
    Recorder recorder;
    const trainer::RunResult result = trainer::train(job.config(kOnGpu), recorder);
    const trainer::MemoryPlan& plan = result.memory.training;
    CAPTURE(recorder.log, plan.state_bytes, plan.peak_memory_bytes, result.peak_memory_bytes);
    CHECK(plan.state_bytes > 3 * kSmallBytes);
    CHECK_THAT(recorder.log, mentions("offload_optimizer, offload_param") && !mentions("may run out"));
    // The workspace is the same in both, and would blunt the comparison.
    const auto of_tensors = [](std::int64_t peak) { return peak - cublaslt_workspace_bytes(kCapability); };
    CHECK(of_tensors(result.peak_memory_bytes) == Approx(of_tensors(plan.peak_memory_bytes)).epsilon(0.05));
    CHECK((job.weights() == expected));
  }
  const TrustedGpu gpu(kSmallBytes, Timing::Random);
  const DeepJob job;
  const Words saving = kOnGpu + split("--save_steps 1");
  run_job(job, saving, {.kill_after = 2});
  CHECK(Run(job, saving).first_step() == 2);
  CHECK((job.weights() == expected));
}

TEST_CASE("offloading changes nothing in DPO with an adapter or in what follows the training") {
  struct Sampled : Recorder {
    void on_samples(std::span<const trainer::Sample> samples) override {
      replies += samples.front().after.value_or(trainer::Answer()).text;
    }
    std::string replies;
  };
  const TrustedGpu gpu(kLargeBytes, Timing::Random);
  const DeepJob job;
  job.write("model/config.json", R"({"model_type": "llama", "vocab_size": 1024, "hidden_size": 16, "eos_token_id": 0,
                                     "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2})");
  run_job(job, split("--device cpu --max_steps 1 --output_dir") + Words{job.path() / "base"});
  job.write("pairs.jsonl", R"({"prompt": "file", "chosen": " list all", "rejected": " no"})");
  job.write("job.yaml",
            "task: dpo\nmodel_name_or_path: base\ntrain_file: pairs.jsonl\nvalidation_file: pairs.jsonl\nlora_r: 2\n"
            "learning_rate: 1e-2\nsample_prompts: [file]\nsample_max_new_tokens: 3\noverwrite_output_dir: true\n");
  const auto outcome = [&](const std::string& on) {
    Sampled run;
    const Words keys = {"--offload_optimizer", on, "--offload_param", on, "--activation_offloading", on};
    trainer::train(job.config(kOnGpu + keys), run);
    CHECK_FALSE(run.replies.empty());
    return std::tuple(read_file(job.output() / "adapter_model.safetensors"), job.summary()["eval_loss"].get<double>(),
                      run.replies);
  };
  CHECK((outcome("true") == outcome("false")));
}

TEST_CASE("no step pins memory") {
  struct Counting : Recorder {
    explicit Counting(const emulator::Machine& watched) : machine(watched) {}
    void on_start() override { pinnings.push_back(machine.counters().pinnings); }
    void on_step(const trainer::StepRecord& /*record*/) override { on_start(); }

    const emulator::Machine& machine;
    std::vector<std::int64_t> pinnings;
  };
  const TrustedGpu gpu(kLargeBytes, Timing::Late);
  const Job job;
  Counting run(gpu.machine);
  trainer::train(job.config(split("--device cuda --max_steps 3 --activation_offloading")), run);
  CHECK(run.pinnings.front() > 2);  // Two are the buffers for uploads.
  CHECK(run.pinnings == std::vector(4, run.pinnings.front()));
}

TEST_CASE("a GPU that is too small for any savings is refused before a kernel runs") {
  const TrustedGpu gpu(kSmallBytes / 4, Timing::Late);
  const DeepJob job;
  CHECK_THROWS_WITH(run_job(job, kOnGpu), mentions("does not fit in memory") && mentions("pinned host memory"));
  CHECK(gpu.machine.counters().launches == 0);
}

}  // namespace
}  // namespace fp8train::test
