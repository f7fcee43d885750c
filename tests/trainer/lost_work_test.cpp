// Whatever ends a run, intact weights are saved, and diverged ones replace nothing.
#include <cerrno>

#include "core/check.hpp"
#include "engine/checkpoint/system_calls.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/checkpoints.hpp"
#include "trainer/interrupted_run.hpp"
#include "trainer/loop.hpp"

namespace fp8train::trainer {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using namespace test;

std::string weights_after(const Words& words) {
  const Job job;
  const Run run(job, words);
  return job.weights();
}

/// A run whose disk fills up after one step, and gets room again after another or after some pauses.
struct FullDisk : Recorder {
  std::int64_t from_step = 0;
  std::int64_t until_step = 0;
  int until_pause = 0;
  std::int64_t stop_after = 0;
  std::string for_files_named;  ///< Or for all.

  bool is_full = false;
  int pauses = 0;
  std::chrono::seconds waited{0};

  Ending run(const Job& job, const Words& words) {
    const Interposer disk([&](const SystemCall& call) {
      const bool is_refused = call.kind == SystemCall::Write && call.path.string().find(job.output()) == 0 &&
                              call.path.string().find(for_files_named) != std::string::npos;
      return is_full && is_refused ? ENOSPC : 0;
    });
    return train(job.config(words), *this).ending;
  }

  void on_step(const StepRecord& record) override {
    Recorder::on_step(record);
    is_full = (is_full || record.report.step == from_step) && record.report.step != until_step;
  }
  bool should_stop() override { return std::ssize(steps) == stop_after; }
  void wait(std::chrono::seconds pause) override {
    waited += pause;
    if (++pauses == until_pause) is_full = false;
  }
};

TEST_CASE("a disk that is full for some steps costs no step and no line of metrics") {
  const Job job;
  FullDisk disk;
  disk.from_step = 1;
  disk.until_step = 5;
  CHECK(disk.run(job, kSixSteps) == Ending::Finished);
  CHECK_THAT(disk.log, mentions("writes the missing lines when it can") && mentions("goes on without this checkpoint"));
  CHECK(disk.pauses == 0);
  CHECK(job.series("step") == Series{1, 2, 3, 4, 5, 6});
  CHECK(checkpoints(job) == Words{"checkpoint-6"});
  CHECK((job.weights() == weights_after(kSixSteps)));
}

TEST_CASE("a run that is about to end waits for room on its disk") {
  const Job job;
  const Words words = kSixSteps + Words{"--save_dtype", "fp16"};
  FullDisk disk;
  disk.until_pause = 3;
  SECTION("for its model") {
    disk.from_step = 6;
    CHECK(disk.run(job, words) == Ending::Finished);
    CHECK_THAT(disk.log, !mentions("fp32"));
  }
  SECTION("for the checkpoint of a stop") {
    disk.from_step = disk.stop_after = 5;
    CHECK(disk.run(job, words) == Ending::Stopped);
    CHECK(Run(job, words).first_step() == 6);
  }
  CHECK_THAT(disk.log, mentions("No space left on device; make room on that disk"));
  CHECK(disk.pauses == 3);
  CHECK((job.weights() == weights_after(words)));
}

TEST_CASE("the wait for room is bounded and keeps the newest checkpoint") {
  const Job job;
  FullDisk disk;
  disk.from_step = 6;
  CHECK_THROWS_AS(disk.run(job, kSixSteps), DiskFullError);
  CHECK(disk.waited >= 10min);
  CHECK(disk.waited < 11min);
  CHECK(checkpoints(job) == Words{"checkpoint-4"});
  CHECK(Run(job, kSixSteps).first_step() == 5);
}

TEST_CASE("a summary that cannot be written does not fail the run") {
  const Job job;
  FullDisk disk;
  disk.from_step = 1;
  disk.for_files_named = "summary.json";
  CHECK(disk.run(job, {}) == Ending::Finished);
  CHECK_THAT(disk.log, mentions("the model is saved all the same"));
}

TEST_CASE("a failure in an evaluation or between steps saves the weights first") {
  struct Failing : Recorder {
    bool in_evaluation = false;
    void on_step(const StepRecord& record) override {
      Recorder::on_step(record);
      if (!in_evaluation && steps.size() == 4) throw std::runtime_error("a callback failed");
    }
    void on_progress(std::string_view activity, std::int64_t, std::int64_t) override {
      if (activity == "evaluating" && steps.size() == 4) throw OutOfMemoryError("no room");
    }
  } observer;
  observer.in_evaluation = GENERATE(false, true);
  const Job job;
  const Words words = test::split("--max_steps 6 --eval_steps 2 --validation_file") +
                      Words{job.path() / "rows.jsonl", "--save_steps", GENERATE("0", "500")};
  CHECK_THROWS_WITH(train(job.config(words), observer), observer.in_evaluation ? "no room" : "a callback failed");
  CHECK(Run(job, words).first_step() == 5);
  CHECK((job.weights() == weights_after(words)));
}

TEST_CASE("a step that runs out of memory after a micro-batch leaves the weights of the step before") {
  const Job job;
  const RunConfig config =
      job.config(test::split("--max_steps 3 --per_device_train_batch_size 1 --gradient_accumulation_steps 2"));
  Recorder observer;
  const Runtime runtime(config.runtime);
  Task task = open_task({config, runtime, observer});
  Sampler sampler(runtime, task.data->info().training_rows, sampler_options(config));
  const RunPlan plan = make_plan(config, sampler.steps_per_epoch());
  Engine& engine = task.model->load(engine_options(config, plan));
  CheckpointWriter writer(config, {.model_keys = "{}"}, task.model->info().attachments, 0, runtime, observer);
  RunLog log(observer);
  Loop loop({config, plan, runtime, task, engine, sampler, writer, log, observer}, {});
  REQUIRE(loop.run(0));

  engine.backward(task.objective->score(Split::Train, sampler.micro_batches(3).front(), sampler.step(3)).loss);
  loop.save_after_failure(OutOfMemoryError("no room"));
  CHECK(checkpoints(job) == Words{"checkpoint-3"});
}

TEST_CASE("a kill in the first evaluation costs no step") {
  const Job job;
  const Words words = test::split("--max_steps 6 --eval_steps 2 --eval_on_start false --validation_file") +
                      Words{job.path() / "rows.jsonl"};
  CHECK(!Run(job, words, {.kill_while = "evaluating"}).ending);
  CHECK(Run(job, words).first_step() == 3);
  CHECK(job.series("step", "eval_loss") == Series{2, 4, 6});
}

TEST_CASE("the clock saves a checkpoint that the next one replaces") {
  const Job job;
  const Words words = test::split("--max_steps 6 --save_minutes 1e-12 --save_total_limit 0");
  SECTION("after a kill") {
    const Run killed(job, words, {.kill_after = 2});
    CHECK(Run(job, words).first_step() == 2);
  }
  SECTION("in a run that is left alone") {
    CHECK_THAT(Run(job, words).log, mentions("checkpoint-1"));
    CHECK(checkpoints(job) == Words{"checkpoint-6"});
  }
  SECTION("unless save_steps is 0") {
    CHECK_THAT(Run(job, words + Words{"--save_steps", "0"}).log, !mentions("checkpoint-"));
  }
}

TEST_CASE("the clock asks for a checkpoint every 15 minutes unless saving is slow or has failed") {
  const Job job;
  CHECK(time_until_next_save(job.config(), 20s, false) == 15min);
  CHECK(time_until_next_save(job.config(), 2min, false) == 20min);
  CHECK(time_until_next_save(job.config(), 1s, true) == 1min);
  const RunConfig never = job.config({"--save_minutes", "0"});
  CHECK(!time_until_next_save(never, 1s, false));
  CHECK(time_until_next_save(never, 1s, true) == 1min);
}

TEST_CASE("a run that skipped every step fails and replaces no model") {
  const Job job;
  const Run good(job, {});
  const std::string weights = job.weights();
  const Outcome outcome = job.train(kOverwrite + test::split("--precision fp16 --loss_scaler.initial_scale 1e15"));
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, mentions("every step was skipped"));
  CHECK((job.weights() == weights));
}

TEST_CASE("a loss that is not finite fails and replaces no model") {
  const Job job;
  const Run good(job, {});
  const std::string weights = job.weights();
  const bool validates = GENERATE(false, true);
  const Words validation = {"--validation_file", "rows.jsonl"};
  const Words diverging = test::split("--precision fp32 --max_steps 1 --learning_rate 1e30");
  const Outcome outcome = job.train(diverging + kOverwrite + (validates ? validation : Words()));
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, mentions(validates ? "validation loss is not finite" : "training loss is not finite"));
  CHECK((job.weights() == weights));
  CHECK(checkpoints(job) == Words{"checkpoint-1"});

  succeeded(job.run(test::split("export --from out/checkpoint-1 --to diverged")));
  const Outcome eval =
      job.run(test::split("eval --config job.yaml --model_name_or_path diverged") + diverging + validation);
  CHECK(eval.status == 1);
  CHECK_THAT(eval.err, mentions("the validation loss is"));
}

TEST_CASE("the check before a model is replaced costs no step even without checkpoints") {
  const Job job;
  const Run earlier(job, {});
  const Words words = kOverwrite + test::split("--max_steps 3 --save_steps 0 --eval_steps 0 --validation_file") +
                      Words{job.path() / "rows.jsonl"};
  SECTION("after a kill") {
    CHECK(!Run(job, words, {.kill_while = "evaluating"}).ending);
    CHECK(Run(job, words).steps.empty());
  }
  SECTION("in a run that is left alone") {
    CHECK(Run(job, words).ending == Ending::Finished);
    CHECK(checkpoints(job).empty());
  }
  CHECK((job.weights() == weights_after({"--max_steps", "3"})));
}

TEST_CASE("a model that is trained in place and gets no checkpoint is saved beside its source") {
  const Job job;
  const Run pretrained(job, {"--save_steps", "0"});
  const std::string source = job.weights();
  FullDisk disk;
  disk.from_step = 1;
  disk.for_files_named = ".checkpoint-3";
  CHECK_THROWS_WITH(disk.run(job, kOverwrite + Words{"--max_steps", "3", "--from_scratch", "false",
                                                     "--model_name_or_path", job.output()}),
                    mentions("the trained one is in"));
  CHECK((job.weights() == source));
  CHECK(fs::file_size(job.output() / "trained/model.safetensors") == source.size());
}

TEST_CASE("a run whose adapter's base has moved still finishes") {
  struct Moving : Recorder {
    fs::path base;
    void on_start() override { fs::rename(base, base.string() + ".moved"); }
  } observer;
  const Job job;
  observer.base = job.path() / "base";
  const Run pretrained(job, {"--output_dir", observer.base});
  const Words words = test::split("--from_scratch false --lora_r 2 --save_dtype bf16 --model_name_or_path") +
                      Words{observer.base, "--validation_file", job.path() / "rows.jsonl"};
  CHECK(train(job.config(words), observer).ending == Ending::Finished);
  CHECK_THAT(observer.log, mentions("is saved, but cannot be loaded"));
  CHECK(is_file(job.output() / "summary.json"));
}

TEST_CASE("the checkpoints of skipped steps displace no earlier one") {
  const Job job;
  const Words words = test::split("--precision fp32 --learning_rate 1e30 --max_steps 9 --save_steps 1");
  const Run run(job, words, {.stop_after = 5});
  REQUIRE(!run.steps.front().report.skipped);
  REQUIRE(run.steps.at(1).report.skipped);
  CHECK(checkpoints(job).front() == "checkpoint-1");
}

}  // namespace
}  // namespace fp8train::trainer
