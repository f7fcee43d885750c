// Stopping a job and going on with it, in one process.
#include <fstream>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/interrupted_run.hpp"

namespace fp8train::trainer {
namespace {

namespace fs = std::filesystem;
using namespace test;

void flip_last_byte(const fs::path& file) {
  std::string bytes = read_file(file);
  bytes.back() ^= 1;
  write_file(file, bytes);
}

fs::path state_file(const fs::path& checkpoint) {
  for (const auto& entry : fs::directory_iterator(checkpoint)) {
    if (entry.path().extension() == ".safetensors") return entry.path();
  }
  return {};
}

void check_same_run(const Job& job, const Job& uninterrupted) {
  CHECK((job.weights() == uninterrupted.weights()));
  for (const char* field : {"step", "loss", "learning_rate", "loss_scale", "num_tokens", "epoch"})
    CHECK(job.series(field) == uninterrupted.series(field));
  for (const char* field : {"step", "eval_loss"})
    CHECK(job.series(field, "eval_loss") == uninterrupted.series(field, "eval_loss"));
  for (const char* field : {"steps", "skipped_steps", "num_tokens"})
    CHECK(job.summary()[field] == uninterrupted.summary()[field]);
}

TEST_CASE("a run that is stopped or killed and started again ends as one that was left alone") {
  const Job uninterrupted;
  const Words words =
      test::split(
          "--max_steps 20 --save_steps 3 --per_device_train_batch_size 2 --gradient_accumulation_steps 2 --dropout 0.2 "
          "--fp8.recipe delayed --fp8.compute_dtype fp16 --loss_scaler.initial_scale 4194304 --eval_steps 1 "
          "--validation_file") +
      Words{uninterrupted.write("held.jsonl", R"({"input_ids": [5, 6, 7]})")};
  const Run alone(uninterrupted, words);
  REQUIRE(alone.steps.front().report.skipped);
  REQUIRE(!alone.steps.back().report.skipped);

  const Job job;
  CHECK(Run(job, words, {.stop_after = 1}).ending == Ending::Stopped);  // Just after an overflow.
  CHECK(Run(job, words, {.stop_after = 7}).first_step() == 2);          // Inside an epoch.
  CHECK(Run(job, words, {.kill_after = 11}).first_step() == 8);
  std::ofstream(job.output() / "metrics.jsonl", std::ios::app) << R"({"step":1)";
  CHECK(Run(job, words, {.stop_after = 20}).first_step() == 10);  // At an epoch's end.
  CHECK(!fs::exists(job.output() / "model.safetensors"));
  CHECK(Run(job, words, {.kill_while = "evaluating"}).steps.empty());
  CHECK(Run(job, words).ending == Ending::Finished);
  check_same_run(job, uninterrupted);
}

TEST_CASE("a damaged checkpoint is named and kept and an older one is used") {
  const Job uninterrupted;
  const Run alone(uninterrupted, kSixSteps);
  const std::function<void(const fs::path&)> damages[] = {
      [](const fs::path& folder) { flip_last_byte(state_file(folder)); },
      [](const fs::path& folder) { fs::remove(state_file(folder)); },
      [](const fs::path& folder) { flip_last_byte(folder / "trainer_state.json"); },
      [](const fs::path& folder) { fs::remove(folder / "manifest.json"); },
  };
  for (const auto& damage : damages) {
    const Job job;
    const Run killed(job, kSixSteps, {.kill_after = 5});
    damage(job.output() / "checkpoint-4");
    const Run resumed(job, kSixSteps);
    CHECK_THAT(resumed.log, mentions("warning: " + (job.output() / "checkpoint-4").string()));
    CHECK(resumed.first_step() == 3);
    CHECK(checkpoints(job) == Words{"checkpoint-4", "checkpoint-4.unused", "checkpoint-6"});
    check_same_run(job, uninterrupted);
  }
}

TEST_CASE("a checkpoint that cannot be read is not given up for an older one or a new start") {
  const Job job;
  const Run killed(job, kSixSteps, {.kill_after = 5});
  const auto make_unreadable = [&](const char* name) {
    const fs::path manifest = job.output() / name / "manifest.json";
    fs::remove(manifest);
    fs::create_symlink(manifest, manifest);  // A loop, since permissions do not stop root.
  };
  Words words = kSixSteps + kOverwrite;
  SECTION("the newest") { make_unreadable("checkpoint-4"); }
  SECTION("the newest, when an older one is named") {
    make_unreadable("checkpoint-4");
    words = words + Words{"--resume_from_checkpoint", job.output() / "checkpoint-2"};
  }
  SECTION("the one before a damaged one") {
    flip_last_byte(state_file(job.output() / "checkpoint-4"));
    make_unreadable("checkpoint-2");
  }
  CHECK_THROWS_WITH(Run(job, words), mentions("symbolic links"));
  CHECK(checkpoints(job) == Words{"checkpoint-2", "checkpoint-4"});
}

TEST_CASE("a run that may not resume is refused by name and changes nothing") {
  const Job job;
  const Run stopped(job, kSixSteps, {.stop_after = 4});
  const Job other;
  const Run of_other(other, kSixSteps + Words{"--model_name_or_path", job.path() / "model"});
  const auto check_refusal = [&](const Words& overrides, const std::string& message) {
    const auto before = contents(job.output());
    CHECK_THROWS_AS(Run(job, overrides), InputError);
    CHECK_THROWS_WITH(Run(job, overrides), mentions(message));
    CHECK((contents(job.output()) == before));
  };
  const std::string resume = "--resume_from_checkpoint";
  const std::string rows = read_file(job.path() / "rows.jsonl");
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"--seed", "7"}, "seed was 42 and is now 7"},
      {{"--fp8.opt_level", "O2"}, "fp8.opt_level was O3 and is now O2"},
      {{"--max_length", "8"}, "max_length was 32 and is now 8"},
      {{"--gradient_accumulation_steps", "2"}, "x ranks was 4 and is now 8"},
      {{"--train_file", job.write("more.jsonl", rows + rows)}, "train_file gives other examples"},
      {{resume, "false"}, "checkpoint-4 is there already"},
      {{resume, other.output() / "checkpoint-4"}, "checkpoint-4 is there already"},
      {{resume, job.output() / "checkpoint-3"}, "command line: resume_from_checkpoint: "},
  };
  for (const auto& [overrides, message] : cases) check_refusal(kSixSteps + overrides, message);
  check_refusal({"--max_steps", "3"}, "max_steps ends the run before it");

  flip_last_byte(state_file(job.output() / "checkpoint-4"));
  check_refusal(kSixSteps + Words{resume, job.output() / "checkpoint-4"}, "damaged");
  flip_last_byte(state_file(job.output() / "checkpoint-2"));
  check_refusal(kSixSteps, "no checkpoint in " + job.output().string() + " is intact");
}

TEST_CASE("an edit of the model's config stops a resume unless training does not depend on it") {
  const Job job;
  const Run stopped(job, kSixSteps, {.stop_after = 3});
  const nlohmann::json original = nlohmann::json::parse(read_file(job.path() / "model/config.json"));
  const auto edit = [&](const std::string& changes) {
    nlohmann::json config = original;
    config.update(nlohmann::json::parse(changes));
    job.write("model/config.json", config.dump());
  };
  edit(R"({"n_head": 4})");  // No weight changes its shape.
  CHECK_THROWS_WITH(Run(job, kSixSteps), mentions("config.json, 'n_head' was 2 and is now 4"));
  edit(R"({"transformers_version": "5.0.0", "eos_token_id": 1, "activation_function": "gelu_new"})");
  CHECK(Run(job, kSixSteps).first_step() == 4);
  edit(R"({"activation_function": "relu"})");
  CHECK_THROWS_WITH(Run(job, kSixSteps), mentions("'activation_function' was"));
}

TEST_CASE("what may change on resuming does not change the run") {
  const Job uninterrupted;
  const Run alone(uninterrupted, kSixSteps);
  const Job job;
  const Run stopped(job, kSixSteps, {.stop_after = 3});
  fs::rename(job.path() / "rows.jsonl", job.path() / "moved.jsonl");
  const Run resumed(job, test::split("--max_steps 6 --threads 2 --zero_stage 3 --save_steps 0 --train_file") +
                             Words{job.path() / "moved.jsonl"});
  CHECK(resumed.first_step() == 4);
  check_same_run(job, uninterrupted);
}

TEST_CASE("a finished run is left alone or extended but never shortened") {
  const Words constant = {"--lr_scheduler_type", "constant", "--save_steps", "2", "--max_steps"};
  const Job job;
  const Run first(job, constant + Words{"5"});
  const auto before = contents(job.output());
  CHECK(Run(job, constant + Words{"5"}).ending == Ending::FinishedEarlier);
  CHECK_THROWS_WITH(Run(job, constant + Words{"4"}), mentions("max_steps ends the run before it"));
  CHECK((contents(job.output()) == before));

  CHECK(Run(job, constant + Words{"7"}).first_step() == 6);
  const Job uninterrupted;
  const Run alone(uninterrupted, constant + Words{"7"});
  check_same_run(job, uninterrupted);
}

TEST_CASE("a named checkpoint continues in a new folder or rewinds its own") {
  const Job job;
  const Words words = kSixSteps + Words{"--save_total_limit", "0"};
  const Run first(job, words);
  const Series losses = job.series("loss");
  const std::string weights = job.weights();
  const Words from_second = words + Words{"--resume_from_checkpoint", job.output() / "checkpoint-2/"};

  const Job branch;
  const Run branched(job, from_second + Words{"--output_dir", branch.output()});
  CHECK(branch.series("loss") == Series(losses.begin() + 2, losses.end()));
  CHECK((branch.weights() == weights));

  const Job linked;
  fs::create_directory(linked.output());
  fs::create_directory_symlink(job.output() / "checkpoint-2", linked.output() / "checkpoint-2");
  CHECK(Run(job, kSixSteps + Words{"--output_dir", linked.output()}).first_step() == 3);
  CHECK(fs::exists(job.output() / "checkpoint-2"));  // Though save_total_limit has been passed.

  const Run rewound(job, from_second, {.stop_after = 3});
  CHECK(checkpoints(job) == Words{"checkpoint-2", "checkpoint-3", "checkpoint-4.unused", "checkpoint-6.unused"});
  CHECK(job.series("step") == Series{1, 2, 3});
}

TEST_CASE("the same command with a named checkpoint goes on from its own later ones") {
  const Job uninterrupted;
  const Words words = test::split("--max_steps 6 --save_steps 1 --save_total_limit");
  const Run alone(uninterrupted, words + Words{"0"});
  const Job job;
  const bool in_own_folder = GENERATE(false, true);
  const Words limited = words + Words{"1", "--output_dir", job.output()};
  if (in_own_folder) Run(uninterrupted, limited, {.stop_after = 2});
  const Words named =
      limited + kOverwrite +
      Words{"--resume_from_checkpoint", (in_own_folder ? job : uninterrupted).output() / "checkpoint-2"};
  CHECK(Run(uninterrupted, named, {.stop_after = 4}).first_step() == 3);
  CHECK(Run(uninterrupted, named).first_step() == 5);
  CHECK((job.weights() == uninterrupted.weights()));
}

TEST_CASE("a chat whose template prints the date resumes on another day and is saved with its template") {
  const Job job;
  job.write("rows.jsonl", R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})");
  const std::string text = "{{ strftime_now('%d') }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}";
  job.write("chat.jinja", text);
  const Words words = test::split("--config job.yaml --chat_template_path chat.jinja --save_steps 1 --max_steps");
  test::succeeded(job.run(words + Words{"1"}, {"TZ=WEST+12"}));
  CHECK_THAT(test::succeeded(job.run(words + Words{"2"}, {"TZ=EAST-14"})).err, mentions("resuming from"));
  CHECK(read_file(job.output() / "chat_template.jinja") == text);
}

TEST_CASE("an adapter on packed rows with a held-out share resumes bitwise identically") {
  const Words words = kSixSteps + test::split(
                                      "--from_scratch false --lora_r 2 --lora_dropout 0.2 --packing --max_length 16 "
                                      "--per_device_train_batch_size 2 --validation_split 0.2 --model_name_or_path");
  const Job base;
  const Run pretrained(base, {});
  const Job uninterrupted;
  const Job job;
  const Run alone(uninterrupted, words + Words{base.output()});
  const Run stopped(job, words + Words{base.output()}, {.stop_after = 3});
  CHECK(Run(job, words + Words{base.output()}).first_step() == 4);
  CHECK((read_file(job.output() / "adapter_model.safetensors") ==
         read_file(uninterrupted.output() / "adapter_model.safetensors")));
  CHECK(job.series("eval_loss", "eval_loss") == uninterrupted.series("eval_loss", "eval_loss"));
  CHECK(job.summary()["validation_examples"]["used"] == 2);
}

TEST_CASE("an adapter's checkpoint is neither resumed nor merged once its base has other weights") {
  const Job base;
  const Run pretrained(base, {});
  const Job job;
  const Words words =
      kSixSteps + test::split("--from_scratch false --lora_r 2 --model_name_or_path") + Words{base.output()};
  const Run stopped(job, words, {.stop_after = 1});
  const Words merge = test::split("export --from out/checkpoint-1 --to merged --overwrite");
  test::succeeded(job.run(merge));

  const Run trained_longer(base, kOverwrite + Words{"--max_steps", "4"});
  const auto before = contents(job.output());
  CHECK_THROWS_WITH(Run(job, words), mentions("has other weights"));
  CHECK_THAT(job.run(merge).err, mentions("has other weights"));
  CHECK((contents(job.output()) == before));
}

TEST_CASE("the answers before training are the same after resuming") {
  struct Answers : Observer {
    std::vector<Sample> samples;
    void on_samples(std::span<const Sample> given) override { samples.assign(given.begin(), given.end()); }
  } uninterrupted, resumed;
  const Words words = test::split("--max_steps 9 --learning_rate 0.1 --sample_prompts list --sample_max_new_tokens 3");
  train(Job().config(words), uninterrupted);
  const Job job;
  const Run stopped(job, words, {.stop_after = 8});
  train(job.config(words), resumed);
  REQUIRE(uninterrupted.samples.at(0).before.text != uninterrupted.samples.at(0).after->text);
  CHECK(resumed.samples.at(0).before.text == uninterrupted.samples.at(0).before.text);
}

}  // namespace
}  // namespace fp8train::trainer
