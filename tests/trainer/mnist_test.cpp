#include "hub/weight_rounding.hpp"
#include "io/safetensors.hpp"
#include "support/catch.hpp"
#include "support/digits.hpp"
#include "support/ranks.hpp"
#include "trainer/process.hpp"

namespace fp8train::test {
namespace {

/// configs/mnist.yaml on 21 images, which leave an epoch's last step a single one.
struct DigitsJob : Job {
  DigitsJob() {
    write_digits(*this, "train", 21);
    write_digits(*this, "t10k", 13);
  }

  Outcome start(const std::string& overrides, int ranks = 1, const Words& command = {}) const {
    const Words words = command + Words{"--config", source_path("configs/mnist.yaml")} +
                        split("--data_dir . --output_dir out --logging_steps 1 " + overrides);
    return Process(*this, words, {.ranks = ranks}).wait();
  }
};

TEST_CASE_METHOD(DigitsJob, "mnist learns, reports its accuracy and saves the weights that eval reads") {
  const std::string batch = "--per_device_train_batch_size 10";
  const Outcome outcome = succeeded(start(batch + " --learning_rate 2e-3"));
  const Series accuracies = series("eval_accuracy", "eval_loss");
  REQUIRE(accuracies.size() == 1 + 4);
  CHECK(accuracies.back() == 1);
  CHECK(summary()["eval_accuracy"] == 1);
  CHECK(summary()["parameters"] == 1'199'882);
  CHECK(summary()["num_tokens"] == 4 * 21);
  CHECK(series("loss_scale").front() > 1);
  CHECK_THAT(outcome.err, mentions("accuracy 100.00%") && mentions("images/s"));

  const nlohmann::json result = json_lines(succeeded(start(batch + " --json", 1, {"eval"})).out).at(0);
  CHECK(result["eval_loss"] == summary()["eval_loss"]);
  CHECK(result["eval_accuracy"] == 1);
  CHECK(result["examples"] == 13);
}

TEST_CASE_METHOD(DigitsJob, "mnist in 16 bits is rounded stochastically and scored as it is saved") {
  const auto trained_weights = [&](const std::string& dtype) {
    succeeded(start("--max_steps 1 --save_dtype " + dtype));
    const StoredTensor stored = open_safetensors(output() / "model.safetensors").at("fc2.weight");
    std::vector<float> values(stored.numel);
    stored.read(0, values);
    return values;
  };
  std::vector<float> expected = trained_weights("fp32");
  WeightRounding("fc2.weight", DType::BF16).round(0, expected);
  CHECK(trained_weights("bf16") == expected);
  CHECK(json_lines(succeeded(start("--json", 1, {"eval"})).out).at(0)["eval_loss"] == summary()["eval_loss"]);
}

TEST_CASE("mnist resumes bitwise identically, but not on other images") {
  const std::string words = "--per_device_train_batch_size 10 --save_steps 2 --max_steps ";
  const DigitsJob uninterrupted;
  const DigitsJob resumed;
  succeeded(uninterrupted.start(words + "4"));
  succeeded(resumed.start(words + "2"));
  const std::string resuming = words + "4 --resume_from_checkpoint out/checkpoint-2";
  write_digits(resumed, "train", 22);
  CHECK(resumed.start(resuming).status == 2);
  write_digits(resumed, "train", 21);
  CHECK_THAT(succeeded(resumed.start(resuming)).err, !mentions("step 1/4"));
  CHECK((resumed.weights() == uninterrupted.weights()));
}

TEST_CASE("mnist on two ranks follows one, though a rank has no image") {
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const std::string words = "--precision fp32 --max_steps 4 --per_device_train_batch_size ";
  const DigitsJob alone;
  const DigitsJob job;
  succeeded(alone.start(words + "10"));
  succeeded(job.start(words + "5 --zero_stage 3", 2));
  for (const char* field : {"loss", "grad_norm", "eval_loss", "eval_accuracy"}) {
    const Series expected = alone.series(field, field);
    const Series ours = job.series(field, field);
    REQUIRE(ours.size() == expected.size());
    for (std::size_t i = 0; i < ours.size(); ++i) CHECK(ours[i] == Approx(expected[i]).epsilon(1e-3));
  }
}

TEST_CASE_METHOD(DigitsJob, "mnist has a plan, in images, but no preview") {
  const Outcome plan = succeeded(start("--dry-run --per_device_train_batch_size 10"));
  CHECK_THAT(plan.out, mentions("12 steps, 3 per epoch; at most 10 images in a micro-batch"));
  const Outcome preview = start("", 1, {"preview"});
  CHECK(preview.status == 2);
  CHECK_THAT(preview.err, mentions("task mnist has only images"));
}

TEST_CASE_METHOD(DigitsJob, "an mnist run that is extended leaves the user's own files alone") {
  succeeded(start("--max_steps 1 --per_device_train_batch_size 2"));
  const std::filesystem::path own = write("out/config.json", "{}");
  succeeded(start("--max_steps 2 --per_device_train_batch_size 2"));
  CHECK(summary().at("steps") == 2);
  CHECK(std::filesystem::exists(own));
}

TEST_CASE_METHOD(DigitsJob, "mnist names the key of a bad folder, and writes nothing") {
  write("t10k-labels-idx1-ubyte", "labels");
  const Outcome outcome = start("");
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, mentions("data_dir: ") && mentions("t10k-labels-idx1-ubyte: this is not an IDX file"));
  CHECK(!std::filesystem::exists(output()));
}

}  // namespace
}  // namespace fp8train::test
