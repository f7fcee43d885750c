// The reports as a real run writes them. tests/report has their parts.
#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/support.hpp"
#include "trainer/trainer.hpp"

namespace fp8train::trainer {
namespace {

using test::Job;
using test::Recorder;

std::string page_of(const Job& job) { return read_file(job.output() / "report.html"); }

TEST_CASE("the report follows a run through a checkpoint, a stop and a resume") {
  const Job job;
  const RunConfig config = job.config({"--max_steps", "6", "--save_steps", "2", "--weight_decay", "0.25"});
  struct Stopper : Recorder {
    std::function<bool()> stops;
    bool should_stop() override { return stops(); }
  } first;
  first.stops = [&] {
    if (first.steps.size() < 3) return false;
    CHECK_THAT(page_of(job), mentions("In progress") && mentions("2 of 6"));
    return true;
  };
  train(config, first);
  CHECK_THAT(page_of(job), mentions("Stopped") && mentions("3 of 6"));

  Recorder second;
  train(config, second);
  CHECK_THAT(first.log + second.log, !mentions("warning"));
  for (const char* part : {"<h1>out ", "Finished", "6 of 6", "step 1: ", "step 6: ", "Steps 1 to 6", "h.0.mlp.c_fc",
                           "Peak memory", "<dt>weight_decay</dt><dd>0.25<"})
    CHECK_THAT(page_of(job), mentions(part));
  CHECK(job.series("memory_bytes").back() > job.summary()["state_bytes"].get<double>());
}

TEST_CASE("the report of a failed run gives the cause") {
  const Job job;
  Recorder recorder;
  const RunConfig config = job.config({"--max_steps", "30", "--precision", "fp16", "--loss_scaler.mode", "static",
                                       "--loss_scaler.initial_scale", "1e15"});
  CHECK_THROWS_AS(train(config, recorder), DivergenceError);
  CHECK_THAT(page_of(job), mentions("Failed") && mentions(R"(class="notice")") && mentions("19 not finite"));
}

TEST_CASE("a run finishes without the reports that it cannot write") {
  const Job job;
  job.write("out/runs", "");
  job.write("out/report.html/file", "");
  Recorder recorder;
  train(job.config(), recorder);
  CHECK_THAT(recorder.log, mentions("without TensorBoard's events") && mentions("without an up-to-date report"));
  CHECK(job.summary()["steps"] == 3);
}

}  // namespace
}  // namespace fp8train::trainer
