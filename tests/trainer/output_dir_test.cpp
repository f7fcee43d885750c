// What a run keeps, replaces and removes in output_dir.
#include "engine/checkpoint/manifest.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/checkpoints.hpp"
#include "trainer/interrupted_run.hpp"

namespace fp8train::trainer {
namespace {

namespace fs = std::filesystem;
using namespace test;

TEST_CASE("the newest checkpoints are kept and the last step is one") {
  const auto [words, kept] = GENERATE(table<std::string, std::string>({
      {"--max_steps 7 --save_steps 2", "checkpoint-6 checkpoint-7"},
      {"--max_steps 3", "checkpoint-3"},
      {"--max_steps 8 --save_steps 0.25 --save_total_limit 3", "checkpoint-4 checkpoint-6 checkpoint-8"},
      {"--max_steps 12 --save_steps 3 --save_total_limit 1", "checkpoint-12"},
      {"--max_steps 3 --save_steps 1 --save_total_limit 0", "checkpoint-1 checkpoint-2 checkpoint-3"},
      {"--max_steps 3 --save_steps 0", ""},
  }));
  const Job job;
  const Run run(job, test::split(words));
  CHECK(checkpoints(job) == test::split(kept));
}

TEST_CASE("overwrite_output_dir resumes an unfinished run and starts any other over") {
  const Job job;
  const Run stopped(job, kSixSteps + kOverwrite, {.stop_after = 3});
  CHECK(Run(job, kSixSteps + kOverwrite).first_step() == 4);
  CHECK(Run(job, kSixSteps + kOverwrite, {.stop_after = 3}).first_step() == 1);
  CHECK(checkpoints(job) == Words{"checkpoint-2", "checkpoint-3"});

  job.write("out/checkpoint-9/optimizer.pt", "another trainer's");
  const Run changed(job, kSixSteps + kOverwrite + Words{"--seed", "7"}, {.stop_after = 1});
  CHECK_THAT(changed.log, mentions("seed was 42 and is now 7; starting over"));
  CHECK(checkpoints(job) == Words{"checkpoint-1", "checkpoint-9.unused"});
  CHECK(job.series("step") == Series{1});
}

TEST_CASE("overwrite_output_dir alone does not remove a checkpoint that a newer program could continue") {
  const Job job;
  const Run stopped(job, kSixSteps, {.stop_after = 1});
  const fs::path file = job.output() / "checkpoint-1/manifest.json";
  std::string text = read_file(file);
  const std::string version = R"("version": 1)";
  text.replace(text.find(version), version.size(), R"("version": 2)");
  write_file(file, checkpoint::seal_manifest(text.substr(text.find('\n') + 1)));

  const auto before = contents(job.output());
  CHECK_THROWS_WITH(Run(job, kSixSteps + kOverwrite), mentions("newer") && mentions("--resume_from_checkpoint false"));
  CHECK((contents(job.output()) == before));
  CHECK(Run(job, kSixSteps + kOverwrite + Words{"--resume_from_checkpoint", "false"}).first_step() == 1);
}

TEST_CASE("a run warns at its start if its checkpoints will not fit") {
  const Job job;
  fs::create_directory(job.output());
  const auto free_bytes = static_cast<double>(fs::space(job.output()).available);
  // At O3 a checkpoint is 2.5 times a model in BF16, so this disk holds two and the model, but not three.
  const auto warns = [&](const std::string& words, std::int64_t checkpoints = 10) {
    test::Recorder observer;
    check_room_for_checkpoints(job.config(test::split("--save_dtype bf16 " + words)),
                               {.checkpoints = checkpoints, .model_bytes = static_cast<std::int64_t>(free_bytes / 6.7)},
                               observer);
    return !observer.log.empty();
  };
  CHECK(warns(""));
  CHECK(warns("--save_total_limit 1 --precision bf16"));
  CHECK(!warns("--save_total_limit 1"));
  CHECK(!warns("--save_total_limit 0", 2));
  CHECK(!warns("", 0));
  job.write("out/checkpoint-1/manifest.json", "");
  CHECK(!warns(""));

  const Words endless = test::split("--max_steps 2000000000 --save_steps 1 --save_total_limit 0");
  CHECK_THAT(Run(Job(), endless, {.stop_after = 1}).log, mentions("too little for the model and checkpoints"));
}

struct KilledAfterSavingTheModel : Observer {
  void on_info(const std::string& message) override {
    if (message.starts_with("saved the model")) throw Killed();
  }
};

TEST_CASE("a kill after the model is saved costs no step and does not stop the same command") {
  const Job job;
  KilledAfterSavingTheModel killer;
  CHECK_THROWS_AS(train(job.config(), killer), Killed);
  const Run again(job, {});
  CHECK(again.ending == Ending::Finished);
  CHECK(again.steps.empty());
  CHECK_THROWS_AS(Run(job, {"--seed", "7"}), InputError);
}

TEST_CASE("a move of the model that was killed is completed by a writer and left alone by a reader") {
  const Job job;
  const Run first(job, {});
  const std::string weights = job.weights();
  job.write("out/.export.incomplete/.obsolete", "");
  fs::rename(job.output() / "model.safetensors", job.output() / ".export.incomplete/model.safetensors");
  const auto before = contents(job.output());
  for (const char* words : {"generate --model out --prompt a", "export --from out --to copy"})
    CHECK_THAT(job.run(test::split(words)).err, mentions("run the command that was saving it again"));
  CHECK((contents(job.output()) == before));

  test::succeeded(job.run(test::split(GENERATE("--config job.yaml", "export --from out --to out --overwrite"))));
  CHECK((job.weights() == weights));
  CHECK(!fs::exists(job.output() / ".export.incomplete"));
}

TEST_CASE("a model that is trained in its own folder is never trained twice") {
  const Job job;
  const Run pretrained(job, {});
  const Words in_place = kOverwrite + Words{"--from_scratch", "false",        "--model_name_or_path",
                                            job.output(),     "--save_steps", GENERATE("0", "500")};
  KilledAfterSavingTheModel killer;
  CHECK_THROWS_AS(train(job.config(in_place), killer), Killed);
  const std::string trained_once = job.weights();

  CHECK(Run(job, in_place).steps.empty());
  CHECK(Run(job, in_place).ending == Ending::FinishedEarlier);
  for (const char* change : {"--resume_from_checkpoint false", "--seed 7"})
    CHECK_THROWS_WITH(Run(job, in_place + test::split(change)), mentions("may have put its result there already"));
  CHECK((job.weights() == trained_once));
}

TEST_CASE("a user's file under a report's name is left alone") {
  const auto [name, content] = GENERATE(table<std::string, std::string>({
      {"summary.json", R"({"mine": true})"},
      {"metrics.jsonl", "{\"step\":1,\"epoch\":0.5,\"loss\":2.5}\n"},
      {"metrics.jsonl", R"({"text": "a row of data"})"},
      {"resolved_config.yaml", "model: mine\n"},
      {"report.html", "<!DOCTYPE html>\n<title>Mine</title>\n"},
  }));
  const Job job;
  const fs::path file = job.write("out/" + name, content);
  const auto before = contents(job.output());
  for (const Words& words : {Words(), kOverwrite})
    CHECK_THROWS_WITH(Run(job, words), mentions(file.string() + ", which fp8train did not write"));
  CHECK((contents(job.output()) == before));
}

TEST_CASE("a run's own reports give way to the next run even if they are truncated") {
  const Job job;
  const Run killed(job,
                   {"--validation_file", job.path() / "rows.jsonl", "--eval_steps", "1", "--logging_steps",
                    GENERATE("0", "1"), "--save_steps", "0"},
                   {.kill_after = 2});
  if (const int size = GENERATE(-1, 0, 12); size >= 0) fs::resize_file(job.output() / "metrics.jsonl", size);
  CHECK(Run(job, {}).ending == Ending::Finished);
}

TEST_CASE("data under the name of a model's file is left alone and other data may lie in output_dir") {
  const Job job;
  const fs::path clashing = job.write("out/added_tokens.json", token_rows(4));
  CHECK_THROWS_WITH(Run(job, kOverwrite + Words{"--train_file", clashing}), mentions("would replace its own data"));
  fs::rename(clashing, job.output() / "rows.jsonl");
  CHECK(Run(job, {"--train_file", job.output() / "rows.jsonl"}).ending == Ending::Finished);
  CHECK(read_file(job.output() / "rows.jsonl") == token_rows(4));
}

}  // namespace
}  // namespace fp8train::trainer
