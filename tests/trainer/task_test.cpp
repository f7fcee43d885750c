#include "trainer/task.hpp"

#include "support/catch.hpp"
#include "support/digits.hpp"
#include "trainer/evaluation.hpp"
#include "trainer/support.hpp"

namespace fp8train::trainer {
namespace {

TEST_CASE("every value of the key task has parts that agree on a batch's targets") {
  const TaskKind kind = GENERATE(from_range(kTaskKinds));
  CAPTURE(kind.name);
  const test::Job job;
  test::write_digits(job, "train", 3);
  test::write_digits(job, "t10k", 2);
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
  CHECK(task.objective->loss(rows, rows).count() == task.data->measure(Split::Train, rows).targets);
  CHECK(task.objective->score(rows).loss.count() == task.data->measure(Split::Validation, rows).targets);
}

}  // namespace
}  // namespace fp8train::trainer
