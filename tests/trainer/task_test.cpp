#include "trainer/task.hpp"
#include "support/catch.hpp"
#include "support/digits.hpp"
#include "trainer/evaluation.hpp"
#include "trainer/loop.hpp"
#include "trainer/support.hpp"

namespace fp8train::trainer {
namespace {

TEST_CASE("every value of the key task has parts that agree on a batch's targets") {
  const TaskKind kind = GENERATE(from_range(kTaskKinds));
  CAPTURE(kind.name);
  const test::Job job;
  test::write_digits(job, "train", 3);
  test::write_digits(job, "t10k", 2);
  const std::string pair = R"({"prompt": "a", "chosen": " b c", "rejected": " d"})";
  if (kind.reads_pairs) job.write("rows.jsonl", pair + '\n' + pair + '\n' + pair);
  const RunConfig config = job.config({"--task", std::string(kind.name), "--data_dir", job.path(), "--max_length", "8",
                                       "--validation_file", job.path() / "rows.jsonl"});
  test::Recorder observer;
  const Runtime runtime(config.runtime);
  const Task task = open_task({config, runtime, observer});
  CHECK(task.data->info().training_rows > 2);
  CHECK(!task.data->info().fingerprint.empty());

  const Engine::Evaluation evaluation(task.model->load(evaluation_options(config, Precision::FP32)));
  CHECK(task.model->info().saved_bytes > 0);
  const Selection rows = {.examples = {0, 1}};
  for (const Split split : {Split::Train, Split::Validation})
    CHECK(task.objective->score(split, rows, rows).loss.count() == task.data->measure(split, rows).targets);
}

/// Another objective's loss, with the number of rows as a metric.
struct CountingObjective : Objective {
  std::unique_ptr<Objective> inner;

  Score score(Split split, const Selection& rows, const Selection& step) override {
    return {.loss = inner->score(split, rows, step).loss, .metrics = [rows] {
              return Metrics{{"rows", static_cast<double>(rows.examples.size())}};
            }};
  }
};

TEST_CASE("an objective's own metrics are logged as means over the targets of a step and of an evaluation") {
  const test::Job job;
  const RunConfig config =
      job.config(test::split("--max_steps 1 --save_steps 0 --shuffle false --per_device_train_batch_size 2 "
                             "--gradient_accumulation_steps 2 --validation_file " +
                             (job.path() / "rows.jsonl").string()));
  test::Recorder observer;
  const Runtime runtime(config.runtime);
  Task task = open_task({config, runtime, observer});
  auto objective = std::make_unique<CountingObjective>();
  objective->inner = std::move(task.objective);
  task.objective = std::move(objective);

  Sampler sampler(runtime, task.data->info().training_rows, sampler_options(config));
  const RunPlan plan = make_plan(config, sampler.steps_per_epoch());
  Engine& engine = task.model->load(engine_options(config, plan));
  CheckpointWriter writer(config, {}, task.model->info().attachments, 0, runtime, observer);
  RunLog log(observer);
  log.open_files(
      {.folder = job.output(), .metrics_file = job.write("out/metrics.jsonl", ""), .run = {.total_steps = 1}}, {});
  Loop loop({config, plan, runtime, task, engine, sampler, writer, log, observer}, {});
  REQUIRE(loop.run(0));
  CHECK(job.series("rows") == test::Series{4.0 / (1 + 2 + 3 + 4)});
  CHECK(job.series("eval_rows", "eval_loss") == test::Series{10.0 / 55});
}

/// Another objective's loss, plus half the mean of the rows' indices.
struct TwoTermObjective : Objective {
  TwoTermObjective(std::unique_ptr<Objective> first, Device on) : inner(std::move(first)), device(std::move(on)) {}

  Score score(Split split, const Selection& rows, const Selection& step) override {
    const std::vector<float> indices(rows.examples.begin(), rows.examples.end());
    return {.loss = inner->score(split, rows, step).loss +
                    sum_loss(Tensor::from_host(device, {std::ssize(indices)}, indices)) / 2};
  }

  std::unique_ptr<Objective> inner;
  Device device;
};

TEST_CASE("an evaluation takes each term's mean over its own targets") {
  const test::Job job;
  const RunConfig config = job.config({"--validation_file", job.path() / "rows.jsonl"});
  test::Recorder observer;
  const Runtime runtime(config.runtime);
  Task task = open_task({config, runtime, observer});
  Engine& engine = task.model->load(evaluation_options(config, Precision::FP32));
  const double one_term = evaluate(runtime, task, engine, 3, observer).loss;
  task.objective = std::make_unique<TwoTermObjective>(std::move(task.objective), runtime.device());
  CHECK(evaluate(runtime, task, engine, 3, observer).loss == Approx(one_term + 4.5 / 2));
}

}  // namespace
}  // namespace fp8train::trainer
