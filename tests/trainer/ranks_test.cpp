// The built program under mpirun, and its signals.
#include "support/ranks.hpp"

#include <fmt/format.h>

#include <csignal>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/process.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

const Words kEndless = split("--config job.yaml --max_steps 1000000 --save_steps 0 --lr_scheduler_type constant");

std::int64_t count(const std::string& text, const std::string& part) {
  std::int64_t found = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

void check_close(const Series& ours, const Series& expected, double tolerance = 1e-5) {
  REQUIRE(ours.size() == expected.size());
  for (std::size_t i = 0; i < ours.size(); ++i) CHECK(ours[i] == Approx(expected[i]).epsilon(tolerance));
}

Outcome train_on(int ranks, const Job& job, const std::string& overrides) {
  return succeeded(Process(job, split("--config job.yaml " + overrides), {.ranks = ranks}).wait());
}

TEST_CASE("7 examples or 1 on 4 ranks count once each in training and evaluation") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const auto [examples, stage] = GENERATE(table<int, std::string>({{7, "3"}, {1, "2"}}));
  const Job alone;
  const Job job;
  for (const Job* each : {&alone, &job}) each->write("rows.jsonl", token_rows(examples));
  const std::string words =
      "--precision fp32 --dropout 0.1 --num_train_epochs 2 --validation_file rows.jsonl --sample_prompts list "
      "--sample_max_new_tokens 2 --per_device_train_batch_size ";
  const Outcome expected = train_on(1, alone, words + "8");
  const Outcome outcome = train_on(4, job, words + "1 --gradient_accumulation_steps 2 --zero_stage " + stage);

  CHECK(job.series("num_tokens") == alone.series("num_tokens"));
  for (const char* field : {"loss", "grad_norm", "eval_loss"})
    check_close(job.series(field, field), alone.series(field, field), 1e-4);
  CHECK(outcome.out == expected.out);
  CHECK(count(outcome.err, "step 1/2 ") == 1);
  CHECK(job.summary()["world_size"] == 4);
  CHECK(job.summary()["sent_bytes_per_step"] > 0);
  CHECK(job.summary()["state_bytes"] < alone.summary()["state_bytes"]);
}

TEST_CASE("eval divides the examples among ranks and prints once") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const Job job;
  train_on(1, job, "--precision fp32 --validation_file rows.jsonl");
  const Words words = split(
      "eval --json --model_name_or_path out --validation_file rows.jsonl --precision fp32 --zero_stage 3 "
      "--per_device_train_batch_size 3");
  const auto lines = json_lines(succeeded(Process(job, words, {.ranks = 3}).wait()).out);
  REQUIRE(lines.size() == 1);
  CHECK(lines[0]["examples"] == 10);
  CHECK(lines[0]["targets"] == 55);
  check_close({lines[0]["eval_loss"]}, {job.summary()["eval_loss"]});
}

TEST_CASE("a run goes from 4 ranks to 3 to 1 and repeats or loses no example") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const Job alone;
  const Job job;
  for (const Job* each : {&alone, &job}) each->write("rows.jsonl", token_rows(29));
  const std::string words =
      "--precision fp32 --dropout 0.1 --lr_scheduler_type constant --save_steps 2 --per_device_train_batch_size ";
  train_on(1, alone, words + "12 --max_steps 7");
  train_on(4, job, words + "3 --max_steps 2 --zero_stage 3");
  train_on(3, job, words + "2 --max_steps 4 --zero_stage 1 --gradient_accumulation_steps 2");
  CHECK_THAT(train_on(1, job, words + "12 --max_steps 7").err, mentions("resuming from") && !mentions("step 4/"));
  CHECK(job.series("num_tokens") == alone.series("num_tokens"));
  check_close(job.series("loss"), alone.series("loss"), 1e-4);
}

// As reported against MS-AMP, where such a gradient took a path that FP8 could not.
TEST_CASE("SFT at stage 2 with gradient checkpointing trains gradients larger than the reduce bucket") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const Job plain;
  const Job job;
  const std::string words = "--zero_stage 2 --per_device_train_batch_size 1 --max_steps 8 --save_dtype fp32";
  for (const Job* each : {&plain, &job})
    each->write("rows.jsonl", R"({"prompt": "where am I? =>", "completion": " pwd"})"
                              "\n"
                              R"({"prompt": "list the files =>", "completion": " ls"})");
  train_on(2, plain, words);
  train_on(2, job, words + " --gradient_checkpointing --reduce_bucket_size 128");
  CHECK((job.weights() == plain.weights()));
  CHECK(job.series("loss").back() < job.series("loss").front() - 0.5);
}

// As reported against MS-AMP, where each level failed in its own way.
TEST_CASE("a DeepSpeed file trains at stage 3 and O1 to O3 with BF16 and clipping and overlap_comm") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const std::string level = GENERATE("O1", "O2", "O3");
  const std::string words = "--max_steps 6 --save_dtype fp32 ";
  const Job job;
  job.write("ds.json", R"({"train_batch_size": 4, "gradient_clipping": 0.25, "bf16": {"enabled": true},
      "zero_optimization": {"stage": 3, "overlap_comm": true, "contiguous_gradients": true, "reduce_bucket_size": 5e2},
      "msamp": {"enabled": true, "opt_level": ")" +
                           level + R"("}})");
  const Job plain;
  for (const Job* each : {&plain, &job})
    each->write("job.yaml",
                "model_name_or_path: model\nfrom_scratch: true\ntrain_file: rows.jsonl\n"
                "learning_rate: 1e-2\nthreads: 1\noutput_dir: out\n");
  train_on(2, job, words + "--deepspeed ds.json");
  train_on(2, plain, words + "--per_device_train_batch_size 2 --max_grad_norm 0.25 --fp8.opt_level " + level);

  CHECK(job.summary()["zero_stage"] == 3);
  CHECK(job.summary()["opt_level"] == level);
  CHECK(job.summary()["skipped_steps"] == 0);
  CHECK(std::ranges::min(job.series("grad_norm")) > 0.25);
  CHECK(job.series("loss").back() < job.series("loss").front() - 0.25);
  CHECK((job.weights() == plain.weights()));
}

TEST_CASE("forgetting mpirun costs no checkpoint even with overwrite_output_dir") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const Job job;
  train_on(2, job, "--save_steps 1 --overwrite_output_dir");
  fs::remove(job.output() / "summary.json");  // As if it had been killed just before the end.
  const auto before = contents(job.output());
  const Outcome outcome = job.train(split("--save_steps 1 --overwrite_output_dir"));
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, mentions("x ranks was 8 and is now 4"));
  CHECK((contents(job.output()) == before));
}

TEST_CASE("an error is shown once with its status and nothing is written") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const auto [overrides, message] = GENERATE(table<std::string, std::string>({
      {"--learning_rte 1", "unknown key"},
      {"--output_dir rows.jsonl/out", "cannot create the folder"},
      {"--max_length 33", "the model has only 32 positions"},
      {"--zero_stage 3 --sample_prompts " + std::string(100, '@'), "sample_prompts, item 1"},
  }));
  const Job job;
  const Outcome outcome = Process(job, split("--config job.yaml " + overrides), {.ranks = 2}).wait();
  INFO(outcome.err);
  CHECK(outcome.status == 2);
  CHECK(count(outcome.err, message) == 1);
  CHECK(!fs::exists(job.output()));
}

TEST_CASE("a signal to one rank or to all saves on all and exits with 75") {
  const auto [ranks, target, signal] = GENERATE(
      table<int, int, int>({{1, 0, SIGINT}, {1, 0, SIGHUP}, {2, 1, SIGTERM}, {2, Process::kLauncher, SIGUSR1}}));
  if (ranks > 1 && !has_mpirun()) SKIP_TEST("needs mpirun");
  const Job job;
  Process process(job, kEndless + Words{"--zero_stage", "3"}, {.ranks = ranks});
  process.wait_for_steps(1);
  const Outcome second = job.train({"--overwrite_output_dir"});
  CHECK(second.status == 2);
  CHECK_THAT(second.err, mentions("another run is using"));

  process.signal(target, signal);
  const Outcome outcome = process.wait();
  INFO(outcome.err);
  REQUIRE(outcome.status == 75);
  CHECK(count(outcome.err, "stopped by a signal") == 1);
  const Series speeds = job.series("tokens_per_second");
  CHECK(fs::exists(job.output() / ("checkpoint-" + std::to_string(speeds.size()))));

  train_on(1, job,
           "--lr_scheduler_type constant --per_device_train_batch_size " + std::to_string(4 * ranks) + " --max_steps " +
               std::to_string(speeds.size() + 1));
  Series all = job.series("tokens_per_second");
  all.pop_back();
  CHECK(all == speeds);
}

TEST_CASE("a run under nohup outlives its terminal") {
  const Job job;
  Process process(job, Words{FP8TRAIN_PROGRAM} + kEndless, {.program = "nohup"});
  process.wait_for_steps(1);
  process.signal(0, SIGHUP);
  CHECK_NOTHROW(process.wait_for_steps(static_cast<int>(count(read_file(job.output() / "metrics.jsonl"), "\n")) + 3));
}

TEST_CASE("ranks that see different files at one path are refused before the first step") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const Job job;
  for (const std::string rank : {"0", "1"})
    train_on(1, job, fmt::format("--max_steps 1 --output_dir node{0}/base --seed {0}", rank));
  // As on two nodes, whose disks have the same paths.
  const auto train_in_own_folders = [&](const Words& words) {
    const Words shell = {"-c", R"(cd "node$OMPI_COMM_WORLD_RANK" && exec "$0" --config ../job.yaml "$@")",
                         FP8TRAIN_PROGRAM};
    const Outcome outcome = Process(job, shell + words, {.ranks = 2, .program = "sh"}).wait();
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, !mentions("step 1/"));
    return outcome.err;
  };
  CHECK_THAT(train_in_own_folders({"--output_dir", "out"}), mentions("choose one that all ranks share"));
  CHECK_THAT(
      train_in_own_folders(split("--model_name_or_path base --from_scratch false --output_dir") + Words{job.output()}),
      mentions("rank 1 finds another model"));
}

TEST_CASE("a second SIGINT stops a run that cannot finish its step") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const Job job;
  Process process(job, kEndless, {.ranks = 2});
  process.wait_for_steps(1);
  process.signal(1, SIGSTOP);
  process.signal_until_gone(0, SIGINT);
  CHECK(process.wait().status == 128 + SIGINT);
}

TEST_CASE("a killed rank ends the job and the same command goes on from the last checkpoint") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const Job job;
  const std::string words = "--zero_stage 3 --save_steps 1 --save_total_limit 1 --lr_scheduler_type constant ";
  Process process(job, split("--config job.yaml " + words + "--max_steps 1000000"), {.ranks = 2});
  process.wait_for_steps(3);
  process.signal(1, SIGKILL);
  const Outcome outcome = process.wait();
  CHECK(outcome.status == 128 + SIGKILL);
  CHECK_THAT(outcome.err, mentions("rank 1"));

  const std::size_t steps = job.series("step").size() + 2;
  CHECK_THAT(train_on(2, job, words + "--max_steps " + std::to_string(steps)).err, mentions("resuming from"));
  CHECK(job.series("step").size() == steps);
}

}  // namespace
}  // namespace fp8train::test
