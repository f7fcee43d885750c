// The committed checkpoints must resume and export for good: never make them again, and never change what is expected
// of them. The trainer saved each after step 2 of the job.yaml beside them, one with `--lora_r 2`.
#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/support.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("the trainer's version-1 checkpoints resume and export") {
  const std::string kind = GENERATE("full", "lora");
  const fs::path fixtures = source_path("tests/fixtures/trainer");
  const fs::path checkpoint = fixtures / "version-1" / kind;
  const Job job;
  // A model's path is part of a run, and only a name on the hub is the same on every machine.
  job.write("hub/models--fixtures--llama/refs/main", "c0ffee");
  fs::create_directories(job.path() / "hub/models--fixtures--llama/snapshots");
  fs::copy(source_path("tests/fixtures/families/llama"), job.path() / "hub/models--fixtures--llama/snapshots/c0ffee");
  const auto run = [&](const Words& words) {
    return succeeded(job.run(words, {"HF_HUB_CACHE=" + (job.path() / "hub").string()}));
  };
  const Words train = {"--config", fixtures / "job.yaml", "--lora_r", kind == "lora" ? "2" : "0"};
  // Other kernels round otherwise. Before training, the evaluation gives 4.890.
  const auto near = [](double loss) { return Approx(loss).epsilon(0.01); };
  const double evaluated = kind == "lora" ? 4.220 : 3.068;
  const double next = kind == "lora" ? 4.591 : 3.302;

  run({"export", "--from", checkpoint, "--to", "model-2"});
  const Outcome eval = run({"eval", "--json", "--config", fixtures / "job.yaml", "--model_name_or_path", "model-2",
                            "--validation_file", fixtures / "rows.jsonl"});
  CHECK(json_lines(eval.out).at(0)["eval_loss"].get<double>() == near(evaluated));

  run(train + Words{"--resume_from_checkpoint", checkpoint});
  CHECK(job.series("step") == Series{3});
  CHECK(job.series("num_tokens") == Series{44});
  CHECK(job.series("loss").at(0) == near(next));
}

}  // namespace
}  // namespace fp8train::test
