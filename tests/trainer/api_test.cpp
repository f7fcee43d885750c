// The public API for jobs and for language models, and the examples that use it.
#include "fp8train/fp8train.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/digits.hpp"
#include "support/ranks.hpp"
#include "trainer/process.hpp"

namespace fp8train::test {
namespace {

Config config_of(const Job& job, const std::string& overrides = "") {
  return Config(job.path() / "job.yaml", Words{"--output_dir", job.output()} + split(overrides));
}

Config from_arguments(const Words& words) {
  std::vector<const char*> argv = {"app"};
  for (const std::string& word : words) argv.push_back(word.c_str());
  return {static_cast<int>(argv.size()), argv.data()};
}

/// The number after the last `label` in a text.
double last_number(const std::string& text, const std::string& label) {
  INFO(text);
  REQUIRE(text.rfind(label) != std::string::npos);
  return std::stod(text.substr(text.rfind(label) + label.size()));
}

TEST_CASE("a Config reads main's arguments and gives any key's value") {
  const Job job;
  const std::string file = job.path() / "job.yaml";
  const Config config = from_arguments({"--seed", "7", "--config", file});
  CHECK(from_arguments({"--config=" + file}).get("from_scratch") == "true");
  CHECK(config.runtime_options().threads == 1);
  CHECK(config.get("seed") == "7");
  CHECK(config.get("fp8.opt_level") == "O3");
  CHECK_FALSE(config.get("data_dir"));
  CHECK(config.get_list("train_file") == Words{job.path() / "rows.jsonl"});
  CHECK_THROWS_WITH(config.get("train_file"), mentions("get_list"));
  CHECK_THROWS_AS(config.get("sead"), UsageError);

  for (const Words& words : {Words(), Words{"--help"}, Words{"--config"}, Words{"--config", file, "--config", file}})
    CHECK_THROWS_WITH(from_arguments(words), mentions("usage: app --config FILE"));
  CHECK_THROWS_WITH(from_arguments({"--sead", "7"}), mentions("did you mean 'seed'"));
  CHECK_THROWS_WITH(from_arguments({"--config=~guest/job.yaml"}), mentions("--config starts with ~guest"));
}

TEST_CASE("a Plan has the run's lengths and names what has no effect") {
  const Job job;
  const Config config = config_of(job, "--num_train_epochs 2 --warmup_ratio 1 --lora_dropout 0.1");
  const Plan plan = config.plan(Runtime({.device = "cpu"}), 10);
  CHECK(plan.steps == 6);
  CHECK(plan.eval_steps == 3);
  CHECK(plan.engine.schedule.total_steps == 6);
  REQUIRE(plan.warnings.size() == 2);
  CHECK_THAT(plan.warnings[0], mentions("lora_dropout has no effect"));
  CHECK_THAT(plan.warnings[1], mentions("covers all 6 steps"));
}

TEST_CASE("train() reports to its callbacks and stops and resumes") {
  const Job job;
  const Config config = config_of(
      job, "--validation_split 0.2 --max_steps 3 --max_length 10 --sample_prompts li\ast --sample_max_new_tokens 1");
  std::string log;
  Series losses;
  std::vector<EvaluationReport> evaluations;
  const Callbacks callbacks = {.on_info = [&](const std::string& text) { log += text + '\n'; },
                               .on_warning = [&](const std::string& text) { log += "warning: " + text + '\n'; },
                               .on_step = [&](const StepReport& report) { losses.push_back(report.loss); },
                               .on_evaluation = [&](const EvaluationReport& report) { evaluations.push_back(report); },
                               .should_stop = [&] { return losses.size() == 1; }};
  const TrainResult stopped = train(config, callbacks);
  CHECK((!stopped.finished && stopped.steps == 1));
  const TrainResult resumed = train(config, callbacks);
  CHECK((resumed.finished && resumed.steps == 3));
  REQUIRE(losses.size() == 3);
  CHECK(losses.back() == Approx(job.series("loss").back()));
  REQUIRE(evaluations.size() == 3);
  CHECK(evaluations.front().step == 0);
  CHECK(evaluations.back().step == 3);
  CHECK(evaluations.back().loss == Approx(job.series("eval_loss", "eval_loss").back()));
  CHECK_THAT(log, mentions("warning: train_file: cut 1 of 10") && mentions("after training, 'li\\x07st' is answered"));
  CHECK(train(config).finished);
}

TEST_CASE("train() returns its warnings, also without a callback") {
  const Job job;
  const TrainResult result = train(config_of(job, "--max_steps 1 --lora_dropout 0.1"));
  CHECK(std::ranges::count_if(result.warnings, [](const std::string& text) {
          return text.find("lora_dropout has no effect") != std::string::npos;
        }) == 1);
}

TEST_CASE("a batch made with the tokenizer has the loss of the same row in a file") {
  const Job job;
  job.write("rows.jsonl", R"({"text": "list all files"})");
  const Runtime runtime({.device = "cpu"});
  LanguageModel model(runtime, config_of(job));
  const TrainingData data = model.load_data();
  CHECK_FALSE(data.validation);
  Engine engine(runtime, model.module());
  const Engine::Evaluation evaluation(engine);

  std::vector<std::int32_t> ids = model.tokenizer().encode("list all files");
  ids.push_back(model.tokenizer().eos_id().value());
  const Loss own = model.loss({.input_ids = ids, .labels = ids, .lengths = {static_cast<std::int32_t>(ids.size())}});
  Sampler sampler(runtime, data.train.size());
  const auto [batches, targets] = data.train.load(sampler, 0);
  CHECK(own.count() == targets);
  CHECK(own.sum() == model.loss(batches.at(0)).sum());

  Sampler too_long(runtime, 2);
  CHECK_THROWS_WITH(data.train.load(too_long, 1), mentions("only 1"));
}

TEST_CASE("the SFT example resumes and saves a model bitwise identical to the program's") {
  const int ranks = GENERATE(1, 2);
  if (ranks > 1 && !has_mpirun()) SKIP_TEST("needs mpirun");
  const Words words = split(
      "--config job.yaml --packing --max_length 12 --dropout 0.1 --per_device_train_batch_size 1 --zero_stage 3 "
      "--gradient_accumulation_steps 2 --validation_split 0.3 --eval_steps 3 --lr_scheduler_type constant --max_steps");
  const Job program;
  const Job example;
  succeeded(Process(program, words + Words{"4"}, {.ranks = ranks}).wait());
  succeeded(Process(example, words + Words{"1"}, {.ranks = ranks, .program = FP8TRAIN_SFT}).wait());
  const Outcome outcome =
      succeeded(Process(example, words + Words{"4"}, {.ranks = ranks, .program = FP8TRAIN_SFT}).wait());
  CHECK(outcome.out.starts_with("step 2 loss"));
  // The program's last evaluation is of the saved file instead.
  CHECK(last_number(outcome.out, "step 3 eval_loss") ==
        Approx(program.series("eval_loss", "eval_loss").at(1)).epsilon(1e-5));
  CHECK((example.weights() == program.weights()));
  CHECK(read_file(example.output() / "tokenizer.json") == read_file(program.output() / "tokenizer.json"));
}

TEST_CASE("the MNIST example learns and leaves a checkpoint") {
  const Job job;
  write_digits(job, "train", 21);
  write_digits(job, "t10k", 13);
  const Words words =
      Words{"--config", source_path("configs/mnist.yaml")} +
      split("--data_dir . --output_dir out --per_device_train_batch_size 10 --learning_rate 2e-3 --num_train_epochs 6");
  const Outcome outcome =
      succeeded(Process(job, words, {.ranks = has_mpirun() ? 2 : 1, .program = FP8TRAIN_MNIST}).wait());
  CHECK(last_number(outcome.out, "eval_accuracy") == 1);
  CHECK_FALSE(std::filesystem::is_empty(job.output() / "checkpoint"));
}

}  // namespace
}  // namespace fp8train::test
