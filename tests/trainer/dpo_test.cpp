// task: dpo.
#include <fmt/core.h>

#include <cmath>

#include "fp8train/language_model.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "trainer/interrupted_run.hpp"
#include "trainer/process.hpp"

namespace fp8train::test {
namespace {

std::string pair_row(int number) {
  return fmt::format(R"({{"prompt": "file {}", "chosen": " list all {}", "rejected": " no{}"}})", number, number % 3,
                     std::string(number % 4, '!')) +
         '\n';
}

/// Trains base/, whose config has dropout, on the 10 pairs of pairs.jsonl. held.jsonl has another.
struct DpoJob : Job {
  DpoJob() {
    succeeded(train(split("--output_dir base --max_steps 2 --save_steps 0 --precision fp32")));
    std::string rows;
    for (int row = 0; row < 10; ++row) rows += pair_row(row);
    write("pairs.jsonl", rows);
    write("held.jsonl", pair_row(11));
    write("job.yaml",
          "task: dpo\nmodel_name_or_path: base\ntrain_file: pairs.jsonl\nvalidation_file: held.jsonl\nbeta: 0.3\n"
          "per_device_train_batch_size: 4\nlearning_rate: 1e-3\nthreads: 1\noutput_dir: out\n");
  }

  struct Answer {
    double log_probability;
    double tokens;
  };

  /// By way of SFT's cross-entropy, which shares no code with DPO's loss.
  Answer held_answer(const std::string& model, const std::string& side) const {
    const auto result = nlohmann::json::parse(
        succeeded(run(split(fmt::format("eval --json --precision fp32 --validation_file held.jsonl "
                                        "--model_name_or_path {} --completion_column {}",
                                        model, side))))
            .out);
    const double tokens = result["targets"];
    return {-tokens * result["eval_loss"].get<double>(), tokens};
  }
};

constexpr const char* kScoring = "scoring the pairs with the reference model";

TEST_CASE("DPO's loss and rewards follow from the log-probabilities of the saved model and of its base") {
  const std::string variant = GENERATE("--loss_type sigmoid", "--loss_type ipo", "--lora_r 2 --learning_rate 1e-2");
  CAPTURE(variant);
  const DpoJob job;
  succeeded(job.train(split("--precision fp32 --num_train_epochs 3 " + variant)));
  const auto [chosen, chosen_tokens] = job.held_answer("out", "chosen");
  const auto [rejected, rejected_tokens] = job.held_answer("out", "rejected");
  const double gain = chosen - job.held_answer("base", "chosen").log_probability;
  const double other_gain = rejected - job.held_answer("base", "rejected").log_probability;
  const bool is_ipo = variant.ends_with("ipo");
  const double loss = is_ipo ? std::pow(gain / chosen_tokens - other_gain / rejected_tokens - 1 / 0.6, 2)
                             : std::log1p(std::exp(-0.3 * (gain - other_gain)));

  const nlohmann::json summary = job.summary();
  CHECK(gain > other_gain + 0.1);
  CHECK(summary["eval_loss"] == Approx(loss).margin(1e-4));
  CHECK(summary["eval_rewards/chosen"] == Approx(0.3 * gain).margin(1e-4));
  CHECK(summary["eval_rewards/rejected"] == Approx(0.3 * other_gain).margin(1e-4));
  CHECK(summary["eval_rewards/margins"] == Approx(0.3 * (gain - other_gain)).margin(1e-4));
  CHECK(summary["eval_rewards/accuracies"] == 1);
  CHECK(summary["examples"]["used"] == 10);
  CHECK(summary["steps"] == 9);
  CHECK(job.series("loss").front() == Approx(is_ipo ? 1 / 0.36 : std::log(2)));
}

TEST_CASE("DPO's first step has no reward in any precision") {
  const DpoJob job;
  succeeded(job.train(split("--max_steps 2 --precision " + std::string(GENERATE("fp8", "bf16", "fp16")))));
  CHECK(job.series("rewards/margins").front() == Approx(0).margin(1e-6));
  CHECK(job.series("eval_rewards/margins", "eval_loss").front() == 0);
}

TEST_CASE("after DPO in FP8, the saved model is compared with the reference as both are served") {
  const DpoJob job;
  const std::string lora = GENERATE("", " --lora_r 2");
  succeeded(job.train(split("--max_steps 2 --precision fp8 --fp8.compute_dtype fp32" + lora)));
  const double gain =
      job.held_answer("out", "chosen").log_probability - job.held_answer("base", "chosen").log_probability;
  CHECK(job.summary()["eval_rewards/chosen"] == Approx(0.3 * gain).margin(1e-5));
}

TEST_CASE("DPO in FP8 that replaces its own reference is evaluated in FP8") {
  const DpoJob job;
  CHECK_THAT(succeeded(job.train(split("--max_steps 2 --precision fp8 --output_dir base --overwrite_output_dir"))).err,
             mentions("evaluated in FP8") && mentions("the saved model has validation loss 0."));
}

TEST_CASE("a chat model is still one after DPO on plain strings") {
  const DpoJob job;
  job.write("base/chat_template.jinja", "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}");
  CHECK_THAT(Run(job, split("--max_steps 1")).log, mentions("go through no chat template"));
  CHECK_THAT(succeeded(job.run(split("generate --model out --prompt a --max-new-tokens 1"))).err,
             mentions("through the model's chat template"));
}

TEST_CASE("a DPO run resumes with the reference that it saved") {
  const DpoJob whole;
  const DpoJob job;
  const Words words = kSixSteps + split("--precision fp8");
  CHECK_THAT(Run(whole, words).log, mentions(kScoring));
  CHECK(Run(job, words, {.kill_after = 3}).ending == std::nullopt);
  const Run resumed(job, words);
  CHECK(resumed.first_step() == 3);
  CHECK_THAT(resumed.log, !mentions(kScoring));
  CHECK(job.weights() == whole.weights());
  CHECK(job.series("eval_loss", "eval_loss") == whole.series("eval_loss", "eval_loss"));
}

TEST_CASE("a short DPO run scores only its own pairs, and the others when it is extended") {
  const DpoJob whole;
  const DpoJob job;
  const Words constant = split("--lr_scheduler_type constant --max_steps");
  run_job(whole, constant + Words{"4"});
  run_job(job, constant + Words{"1"});
  SECTION("by the same reference") {
    CHECK_THAT(Run(job, constant + Words{"4"}).log, mentions(kScoring) && mentions("resuming from"));
    CHECK(job.weights() == whole.weights());
  }
  SECTION("and never by another") {
    job.write("base/model.safetensors", job.weights());
    CHECK_THROWS_WITH(Run(job, constant + Words{"4"}), mentions("no longer holds the reference model"));
  }
}

TEST_CASE("DPO on several ranks equals DPO on one, though a rank has no pair") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const std::string stage = GENERATE("1", "3 --lora_r 2");
  const DpoJob alone;
  const DpoJob job;
  const std::string words = "--config job.yaml --precision fp32 --max_steps 4 --zero_stage " + stage;
  succeeded(alone.run(split(words)));
  succeeded(Process(job, split(words + " --per_device_train_batch_size 2"), {.ranks = 2}).wait());
  for (const char* field : {"loss", "rewards/margins", "eval_loss"}) {
    const Series expected = alone.series(field, field);
    const Series ours = job.series(field, field);
    REQUIRE(ours.size() == expected.size());
    for (std::size_t i = 0; i < ours.size(); ++i) CHECK(ours[i] == Approx(expected[i]).margin(1e-4));
  }
}

TEST_CASE("the library gives no rejected answers as examples to learn") {
  const DpoJob job;
  const Runtime runtime;
  LanguageModel model(runtime, Config(job.path() / "job.yaml"));
  CHECK_THROWS_WITH(model.load_data(), mentions("run DPO with train()"));
}

TEST_CASE("DPO can be planned and previewed, but eval has no reference") {
  const DpoJob job;
  CHECK_THAT(succeeded(job.train({"--dry-run"})).out, mentions("10 pairs"));
  CHECK_THAT(succeeded(job.run(split("preview --config job.yaml"))).out,
             mentions("pair 1, chosen") && mentions("pair 1, rejected"));
  const Outcome outcome = job.run(split("eval --config job.yaml"));
  CHECK(outcome.status != 0);
  CHECK_THAT(outcome.err, mentions("only the run itself evaluates it"));
}

}  // namespace
}  // namespace fp8train::test
