// The export command, and adapters in the other commands.
#include "io/files.hpp"
#include "support/catch.hpp"
#include "train/support.hpp"

namespace fp8train::test {
namespace {

TEST_CASE("export gives one model from a LoRA run's adapter and from its checkpoint") {
  const Job job;
  succeeded(job.train(split("--output_dir base --max_steps 1")));
  succeeded(job.train(split("--model_name_or_path base --from_scratch false --lora_r 2 --max_steps 2 --save_steps 2")));
  succeeded(job.run(split("export --from out --to merged")));
  succeeded(job.run(split("export --from out/checkpoint-2 --to from-checkpoint")));
  CHECK(read_file(job.path() / "merged/model.safetensors") ==
        read_file(job.path() / "from-checkpoint/model.safetensors"));
  CHECK(read_file(job.path() / "merged/model.safetensors") != read_file(job.path() / "base/model.safetensors"));

  const auto evaluate = [&](const std::string& model) {
    return succeeded(job.run(split("eval --validation_file rows.jsonl --model_name_or_path " + model))).out;
  };
  CHECK(evaluate("out") == evaluate("merged"));

  for (const std::string from : {"out", "out/checkpoint-2"})
    CHECK_THAT(job.run(split("export --to base --overwrite --from " + from)).err, mentions("holds the base model"));
  CHECK_THAT(job.run(split("generate --prompt a --model out/checkpoint-2")).err,
             mentions("is a checkpoint; make a model of it with 'fp8train export"));
}

TEST_CASE("export refuses with 2 what would lose a model or cannot be read") {
  const Job job;
  succeeded(job.train(split("--max_steps 1 --save_steps 1")));
  job.write("pointer/config.json", read_file(job.output() / "config.json"));
  job.write("pointer/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  const auto before = contents(job.path());
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"--from out", "--to"},
      {"--from out --to out", "--overwrite"},
      {"--from out --to out/checkpoint-1 --overwrite", "holds a checkpoint"},
      {"--from out --to job.yaml", "is a file"},
      {"--from out --to new --dtype int4", "bf16"},
      {"--from out --to new --dtype fp8", "Conv1D"},
      {"--from out/checkpoint-9 --to new", "no such folder"},
      {"--from pointer --to new", "Git LFS pointer"},
  };
  for (const auto& [words, cause] : cases) {
    const Outcome outcome = job.run(split("export " + words));
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, mentions(cause));
  }
  CHECK(contents(job.path()) == before);

  succeeded(job.run(split("export --from out/checkpoint-1 --to out --overwrite --dtype fp16")));
  CHECK_THAT(read_file(job.output() / "config.json"), mentions("\"float16\""));
}

}  // namespace
}  // namespace fp8train::test
