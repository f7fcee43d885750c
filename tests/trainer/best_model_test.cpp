// The evaluation at step 0, load_best_model_at_end and early_stopping_patience.
#include <algorithm>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "trainer/interrupted_run.hpp"
#include "trainer/process.hpp"

namespace fp8train::test {
namespace {

/// The held-out row has the trained tokens in another order, so its loss falls while the model learns which tokens
/// occur, and rises once it learns their order.
struct OverfittingJob : Job {
  OverfittingJob() {
    write("held.jsonl", R"({"input_ids": [9, 8, 7, 6, 10, 8, 6, 9, 7]})");
    write("job.yaml", read_file(path() / "job.yaml") +
                          "validation_file: held.jsonl\nprecision: fp32\nlr_scheduler_type: constant\nmax_steps: 60\n"
                          "eval_steps: 3\n");
  }

  Series losses() const { return series("eval_loss", "eval_loss"); }
  Series evaluated_steps() const { return series("step", "eval_loss"); }
  std::int64_t best_step() const {
    const Series all = losses();
    return static_cast<std::int64_t>(evaluated_steps().at(std::ranges::min_element(all) - all.begin()));
  }
};

const Words kBest = {"--load_best_model_at_end"};
const Words kPatience = {"--early_stopping_patience", "2"};

std::string weights_after(std::int64_t steps) {
  const OverfittingJob job;
  run_job(job, {"--max_steps", std::to_string(steps)});
  return job.weights();
}

TEST_CASE("step 0 is evaluated by default, once, and changes no result") {
  const OverfittingJob job;
  const OverfittingJob without;
  const Words words = split("--max_steps 4 --precision fp8");
  run_job(job, words, {.stop_after = 1});
  run_job(job, words);
  run_job(without, words + split("--eval_on_start false"));
  CHECK(job.evaluated_steps() == Series{0, 3, 4});
  CHECK(without.evaluated_steps() == Series{3, 4});
  CHECK(job.weights() == without.weights());

  run_job(job, words + kOverwrite + split("--eval_steps 0"));
  CHECK(job.evaluated_steps() == Series{4});
  run_job(job, words + kOverwrite + split("--eval_steps 0 --eval_on_start"));
  CHECK(job.evaluated_steps() == Series{0, 4});
}

TEST_CASE("the best model is saved, and its checkpoint outlasts save_total_limit") {
  const OverfittingJob job;
  const std::string save_steps = GENERATE("0", "1", "500");
  CAPTURE(save_steps);
  run_job(job, kBest + Words{"--save_total_limit", "1", "--save_steps", save_steps});
  const std::int64_t best = job.best_step();
  REQUIRE((best > 3 && best < 50));
  CHECK(job.summary()["best_step"] == best);
  CHECK(job.summary()["eval_loss"] == std::ranges::min(job.losses()));
  CHECK(job.losses().size() == 1 + 20);
  CHECK(job.weights() == weights_after(best));
  Words expected = {"checkpoint-" + std::to_string(best), "checkpoint-60"};
  std::ranges::sort(expected);
  CHECK(checkpoints(job) == (save_steps == "0" ? Words{} : expected));
}

TEST_CASE("the last step can be the best") {
  const OverfittingJob job;
  run_job(job, kBest + split("--max_steps 4"));
  CHECK(job.summary()["best_step"] == 4);
  CHECK(job.evaluated_steps() == Series{0, 3, 4});
  CHECK(checkpoints(job) == Words{"checkpoint-4"});
}

TEST_CASE("a run that stops early is finished, and goes on with more patience") {
  const OverfittingJob job;
  CHECK_THAT(Run(job, kPatience).log, mentions("stopping early"));
  const std::int64_t steps = job.summary()["steps"];
  CHECK(steps == job.best_step() + 6);
  CHECK(job.summary()["stopped_early"] == true);
  CHECK(std::ssize(job.losses()) == 1 + steps / 3);
  CHECK(job.weights() == weights_after(steps));

  CHECK(Run(job, kPatience).ending == trainer::Ending::FinishedEarlier);
  CHECK(Run(job, split("--early_stopping_patience 3")).first_step() == steps + 1);
  CHECK(job.summary()["steps"] == steps + 3);
}

TEST_CASE("the best model and the patience survive a stop or a kill at any step") {
  const Words words = kBest + kPatience + Words{"--save_total_limit", "1", "--save_steps", GENERATE("3", "4")};
  const OverfittingJob whole;
  run_job(whole, words);
  const std::int64_t best = whole.best_step();
  for (const std::int64_t step : {best, best + 1, best + 3, best + 4, best + 6}) {
    for (const Interruption& interruption : {Interruption{.stop_after = step}, {.kill_after = step}}) {
      CAPTURE(best, interruption.stop_after, interruption.kill_after);
      const OverfittingJob job;
      CHECK(Run(job, words, interruption).ending != trainer::Ending::Finished);
      run_job(job, words);
      CHECK(job.weights() == whole.weights());
      CHECK(job.losses() == whole.losses());
    }
  }
}

TEST_CASE("losses on other validation data are not compared") {
  const OverfittingJob job;
  run_job(job, kBest, {.stop_after = 55});
  job.write("held.jsonl", R"({"input_ids": [100, 200, 300]})");
  CHECK_THAT(Run(job, kBest).log, mentions("the validation data has changed"));
  CHECK(job.summary()["best_step"] > 55);
}

TEST_CASE("nothing replaces a finished run's best model by a worse one unasked") {
  const OverfittingJob job;
  run_job(job, kBest);
  const std::string best = job.weights();
  CHECK(Run(job, {}).ending == trainer::Ending::FinishedEarlier);
  std::filesystem::remove_all(job.output() / ("checkpoint-" + std::to_string(job.best_step())));
  CHECK_THROWS_WITH(Run(job, kBest + split("--max_steps 61")), mentions("whose checkpoint is gone"));
  CHECK(job.weights() == best);
}

TEST_CASE("a checkpoint that has become the best stays so under other eval_steps") {
  const Words words = kBest + split("--save_steps 3 --save_total_limit 1");
  const OverfittingJob whole;
  run_job(whole, words);
  const OverfittingJob job;
  run_job(job, words, {.kill_after = whole.best_step() + 1});
  CHECK_THAT(Run(job, words + split("--eval_steps 59")).log, !mentions("not compared"));
  CHECK(job.weights() == whole.weights());
}

TEST_CASE("a result that is worse than the start gets a warning, also after a resume") {
  const OverfittingJob job;
  CHECK_THAT(Run(job, split("--max_steps 4")).log, !mentions("has risen"));
  job.write("held.jsonl", R"({"input_ids": [100, 200, 300]})");
  run_job(job, kOverwrite + split("--max_steps 8"), {.stop_after = 2});
  CHECK_THAT(Run(job, split("--max_steps 8")).log, mentions("resuming from") && mentions("has risen from"));
}

TEST_CASE("all ranks stop early and load the best model") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const OverfittingJob job;
  const Words words = split("--config job.yaml --zero_stage 3 --per_device_train_batch_size 2") + kBest + kPatience;
  succeeded(Process(job, words, {.ranks = 2}).wait());
  CHECK(job.summary()["steps"] == job.best_step() + 6);
  CHECK(job.summary()["eval_loss"] == std::ranges::min(job.losses()));
}

}  // namespace
}  // namespace fp8train::test
