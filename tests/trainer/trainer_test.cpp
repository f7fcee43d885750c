#include "trainer/trainer.hpp"

#include "io/files.hpp"
#include "support/catch.hpp"
#include "trainer/evaluation.hpp"
#include "trainer/output_dir.hpp"
#include "trainer/support.hpp"

namespace fp8train::trainer {
namespace {

namespace fs = std::filesystem;
using namespace test;

Recorder run(const Job& job, const Words& overrides = {}) {
  Recorder recorder;
  train(job.config(overrides), recorder);
  return recorder;
}

TEST_CASE("metrics count every token and use the short last batch") {
  const Job job;
  run(job, {"--num_train_epochs", "2", "--shuffle", "no", "--lr_scheduler_type", "step", "--lr_gamma", "0.5",
            "--validation_file", job.path() / "rows.jsonl"});
  CHECK(job.series("step") == Series{1, 2, 3, 4, 5, 6});
  CHECK(job.series("num_tokens") == Series{14, 44, 65, 79, 109, 130});
  CHECK(job.series("learning_rate") == Series{1e-2, 1e-2, 1e-2, 5e-3, 5e-3, 5e-3});
  CHECK(job.series("epoch").back() == 2);
  CHECK(job.series("step", "eval_loss") == Series{0, 3, 6});
  CHECK(job.series("loss").back() < job.series("loss")[2]);

  const auto summary = job.summary();
  CHECK(summary["device"] == "cpu");
  CHECK(summary["precision"] == "fp8");
  CHECK(summary["opt_level"] == "O3");
  CHECK(summary["steps"] == 6);
  CHECK(summary["fp8_layers"].size() == 4);
  CHECK(summary["other_layers"] == Words{"lm_head"});
  CHECK(summary["peak_memory_bytes"] > summary["state_bytes"]);
  CHECK(summary["eval_loss"] == job.series("eval_loss", "eval_loss").back());
}

TEST_CASE("a logged line has the speed of the steps since the last one") {
  const Job job;
  const auto steps = run(job, {"--max_steps", "5", "--logging_steps", "2", "--eval_steps", "0", "--validation_file",
                               job.path() / "rows.jsonl"})
                         .steps;
  CHECK(job.series("step") == Series{2, 4, 5});
  CHECK(job.series("step", "eval_loss") == Series{5});
  const auto tokens = static_cast<double>(steps[3].num_tokens - steps[1].num_tokens);
  CHECK(job.series("tokens_per_second")[1] == Approx(tokens / (steps[3].seconds - steps[1].seconds)));
}

TEST_CASE("micro-batches train as one batch does even with dropout") {
  const Job undivided;
  const Job split;
  run(undivided, {"--precision", "fp32", "--dropout", "0.3"});
  run(split, {"--precision", "fp32", "--dropout", "0.3", "--per_device_train_batch_size", "1",
              "--gradient_accumulation_steps", "4"});
  for (const char* field : {"loss", "grad_norm"}) {
    for (int step = 0; step < 3; ++step)
      CHECK(split.series(field).at(step) == Approx(undivided.series(field).at(step)).epsilon(1e-4));
  }
}

TEST_CASE("evaluating and answering prompts leave the model bitwise identical") {
  const Job plain;
  const Job watched;
  run(plain, {"--fp8.recipe", "delayed"});
  run(watched, {"--fp8.recipe", "delayed", "--validation_file", watched.path() / "rows.jsonl", "--eval_steps", "1",
                "--sample_prompts", "list", "--sample_max_new_tokens", "2"});
  CHECK((read_file(plain.output() / "model.safetensors") == read_file(watched.output() / "model.safetensors")));
}

TEST_CASE("dropped and cut examples and layers outside FP8 are reported") {
  const Job job;
  const fs::path more = job.write("more.jsonl", R"({"input_ids": [1, 2], "labels": [-100, -100]})");
  const std::string log =
      run(job, {"--train_file", job.path() / "rows.jsonl", more, "--max_length", "8", "--fp8.exclude", "mlp.c_fc"}).log;
  CHECK_THAT(log, mentions("warning: train_file: dropped 1 of 11 examples"));
  CHECK_THAT(log, mentions("warning: train_file: cut 3 of 11 examples at max_length 8"));
  CHECK_THAT(log, mentions("h.0.mlp.c_fc"));
  CHECK(job.summary()["examples"] == nlohmann::json{{"read", 11}, {"used", 10}, {"dropped", 1}, {"truncated", 3}});
}

TEST_CASE("every skipped step is reported whatever logging_steps is") {
  const Job job;
  Recorder recorder;
  CHECK_THROWS_AS(
      train(job.config({"--precision", "fp16", "--loss_scaler.initial_scale", "1e15", "--logging_steps", "100"}),
            recorder),
      DivergenceError);
  for (const char* step : {"1", "2", "3"})
    CHECK_THAT(recorder.log, mentions(std::string("warning: skipped step ") + step));
  const auto lines = json_lines(read_file(job.output() / "metrics.jsonl"));
  REQUIRE(lines.size() == 3);
  CHECK(lines[0]["skipped"] == true);
  CHECK(lines[0].at("grad_norm").is_null());
}

TEST_CASE("a refused run changes nothing in output_dir") {
  const Job job;
  run(job);
  const auto before = contents(job.output());
  const std::string overwrite = "--overwrite_output_dir";
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"--resume_from_checkpoint", "false"}, "already holds a model"},
      {{overwrite, "--validation_file", job.write("bad.jsonl", "{")}, "bad.jsonl:1"},
      {{overwrite, "--train_file", "absent.jsonl"}, "command line: train_file: cannot read"},
      {{overwrite, "--from_scratch", "false"}, "model.safetensors"},
      {{overwrite, "--fp8.exclude", "nothing"}, "command line: fp8.exclude: 'nothing'"},
      {{overwrite, "--max_length", "33"}, "max_length is 33, but the model has only 32 positions"},
      {{overwrite, "--learning_rate", "1e39"}, "learning_rate: must be from 0 to 3.40282e+38, not 1e+39"},
      {{overwrite, "--sample_prompts", std::string(100, '@')}, "sample_prompts, item 1"},
  };
  for (const auto& [overrides, message] : cases) {
    CHECK_THROWS_AS(run(job, overrides), InputError);
    CHECK_THROWS_WITH(run(job, overrides), mentions(message));
    CHECK((contents(job.output()) == before));
  }
  run(job, {overwrite, "--max_steps", "1"});
  CHECK(job.series("step") == Series{1});
}

TEST_CASE("a file that saving would replace or remove needs overwrite_output_dir even without weights") {
  const std::string name = GENERATE("config.json", "tokenizer.json", "vocab.json", "model-00001-of-00002.safetensors");
  const Job job;
  const fs::path file = job.write("out/" + name, "the user's");
  CHECK_THROWS_WITH(run(job), mentions("would replace or remove " + file.string()));
  CHECK(read_file(file) == "the user's");

  fs::remove(file);
  fs::create_directory(file);
  CHECK_THROWS_WITH(run(job, {"--overwrite_output_dir"}), mentions(name + " is a folder"));
}

TEST_CASE("a refused run leaves no new folder") {
  const Job job;
  CHECK_THROWS_AS(run(job, {"--output_dir", job.path() / "a/b/", "--max_length", "33"}), InputError);
  CHECK(!fs::exists(job.path() / "a"));
}

TEST_CASE("an output_dir that cannot take the model is refused") {
  const Job job;
  CHECK_THROWS_WITH(run(job, {"--output_dir", job.path() / "rows.jsonl/out"}), mentions("output_dir: cannot create"));
  CHECK_THROWS_AS(OutputDir(job.config()).require_room(INT64_MAX), InputError);
  fs::create_directories(job.output() / "summary.json");
  CHECK_THROWS_WITH(run(job), mentions("summary.json is a folder"));
}

TEST_CASE("a second run in the same output_dir is refused until the first ends") {
  const Job job;
  {
    const OutputDir first(job.config());
    CHECK_THROWS_WITH(run(job, {"--overwrite_output_dir"}), mentions("another run is using"));
    CHECK_THROWS_WITH(run(job), mentions("another run is using"));
  }
  CHECK_NOTHROW(run(job));
}

TEST_CASE("a tokenizer file that saving could not copy is named before training") {
  const Job job;
  fs::resize_file(job.write("model/vocab.json", ""), 1 << 30);
  Recorder recorder;
  CHECK_THROWS_WITH(train(job.config(), recorder), mentions("vocab.json") && mentions("limit for this file"));
  CHECK(recorder.steps.empty());
}

TEST_CASE("a failure after the last step does not lose the model") {
  struct FailsToEvaluate : Observer {
    void on_progress(std::string_view activity, std::int64_t, std::int64_t) override {
      if (activity == "evaluating") throw OutOfMemoryError("no room");
    }
  } observer;
  const Job job;
  CHECK_THROWS_AS(
      train(job.config({"--eval_on_start", "false", "--validation_file", job.path() / "rows.jsonl"}), observer),
      OutOfMemoryError);
  CHECK(holds_model(job.output()));
}

TEST_CASE("weights beyond the range of fp16 are saved in fp32") {
  const Job job;
  const std::string log =
      run(job, {"--precision", "fp32", "--save_dtype", "fp16", "--learning_rate", "1e6", "--max_steps", "1"}).log;
  CHECK_THAT(log, mentions("saved the model in fp32"));
  CHECK(holds_model(job.output()));
}

TEST_CASE("weights that the last step made non-finite do not replace a model") {
  const Job job;
  run(job);
  const std::string weights = read_file(job.output() / "model.safetensors");
  CHECK_THROWS_AS(run(job, {"--overwrite_output_dir", "--precision", GENERATE("fp8", "fp32"), "--max_steps", "1",
                            "--learning_rate", "1e30", "--weight_decay", "1e30"}),
                  DivergenceError);
  CHECK((read_file(job.output() / "model.safetensors") == weights));
}

TEST_CASE("the last loss that a run reports is that of the saved file as it is served") {
  const auto [trained_in, served_in] =
      GENERATE(table<std::string, std::string>({{"--precision fp32", "fp32"},
                                                {"--precision fp8", "bf16"},
                                                {"--precision fp8 --fp8.compute_dtype fp16", "fp16"}}));
  const Job job;
  const Words validation = {"--validation_file", job.path() / "rows.jsonl"};
  Words words = validation + split(trained_in + " --overwrite_output_dir");
  if (GENERATE(false, true)) {
    run(job, {"--output_dir", job.path() / "base"});
    words = words + split("--from_scratch false --lora_r 2 --model_name_or_path") + Words{job.path() / "base"};
  }
  const auto loss_of_file = [&, precision = served_in](const std::string& dtype) {
    Recorder recorder;
    const RunResult result = train(job.config(words + Words{"--save_dtype", dtype}), recorder);
    const EvaluationResult of_file = evaluate(
        job.config(validation + Words{"--model_name_or_path", job.output(), "--precision", precision}), recorder);
    CHECK(of_file.targets == 55);
    for (const double reported : {result.evaluation->loss, job.summary()["eval_loss"].get<double>(),
                                  job.series("eval_loss", "eval_loss").back()})
      CHECK(reported == of_file.loss);
    return of_file.loss;
  };
  CHECK(loss_of_file("bf16") != loss_of_file("fp32"));
}

TEST_CASE("eval computes in FP8 only if it is asked to") {
  const Job job;
  run(job);
  const auto loss = [&](const Words& precision) {
    Recorder recorder;
    const Words words = {"--model_name_or_path", job.output(), "--validation_file", job.path() / "rows.jsonl"};
    return evaluate(job.config(words + precision), recorder).loss;
  };
  CHECK(loss({}) == loss({"--precision", "bf16"}));
  CHECK(loss({}) != loss({"--precision", "fp8"}));
}

}  // namespace
}  // namespace fp8train::trainer
