// What a LanguageModel gives besides its loss, and the example that needs it.
#include <cmath>

#include "fp8train/fp8train.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"
#include "support/ranks.hpp"
#include "trainer/process.hpp"

namespace fp8train::test {
namespace {

struct SmallModel {
  explicit SmallModel(const std::string& overrides = "")
      : model(runtime, Config(job.path() / "job.yaml", split("--dropout 0" + overrides))) {}

  Job job;
  Runtime runtime{{.device = "cpu", .threads = 1}};
  LanguageModel model;
  Batch batch{.input_ids = {5, 9, 7, 300, 2, 11, 4}, .labels = {5, -100, 7, 300, 2, 11, -100}, .lengths = {4, 3}};
};

TEST_CASE_METHOD(SmallModel, "logits, log-probabilities and the loss tell the same") {
  Engine engine(runtime, model.module(), {.precision = Precision::FP32});
  const Engine::Evaluation evaluation(engine);
  const std::vector<float> all = log_softmax(model.logits(batch)).to_floats();
  REQUIRE(all.size() == std::size_t{7} * 1024);
  const std::vector<float> expected = {0, 0, all[1024 + 7], all[2 * 1024 + 300], 0, all[4 * 1024 + 11], 0};
  CHECK(relative_error(model.log_probabilities(batch).to_floats(), expected) < 1e-6);
  CHECK(model.loss(batch).sum() == Approx(-(expected[2] + expected[3] + expected[5])));

  const auto [logits, labels] = model.target_logits(batch);
  CHECK(labels.to_floats() == std::vector<float>{7, 300, 11});
  CHECK(cross_entropy(logits, labels).sum() == Approx(model.loss(batch).sum()));
  CHECK(model.hidden_states(batch).shape() == Shape{7, model.hidden_size()});

  CHECK(model.log_probabilities({}).numel() == 0);
  CHECK(model.target_logits({}).logits.shape() == Shape{0, 1024});
  CHECK_THROWS_WITH(model.target_logits({.input_ids = {1, 2}, .labels = {1, 2}, .lengths = {9}}), mentions("lengths"));
}

TEST_CASE("each way to a language model's loss gives the same gradient") {
  const Job base;
  succeeded(base.train(split("--max_steps 1")));
  const std::string adapter = " --lora_r 2 --from_scratch=false --model_name_or_path " + base.output().string();
  const std::string lora = GENERATE(false, true) ? adapter : "";
  const auto first_step = [&](const std::function<Loss(SmallModel&)>& loss) {
    SmallModel small(lora);
    Engine engine(small.runtime, small.model.module(), {.precision = Precision::FP32, .gradient_checkpointing = true});
    engine.backward(loss(small));
    return engine.step().grad_norm;
  };
  const double fused = first_step([](SmallModel& s) { return s.model.loss(s.batch); });
  REQUIRE(fused > 0);
  CHECK(first_step([](SmallModel& s) { return sum_loss(sum(s.model.log_probabilities(s.batch))) / -3; }) ==
        Approx(fused).epsilon(1e-4));
  CHECK(first_step([](SmallModel& s) {
          const auto [logits, labels] = s.model.target_logits(s.batch);
          return cross_entropy(logits, labels);
        }) == Approx(fused).epsilon(1e-4));
}

struct RewardModel : Module<RewardModel> {
  explicit RewardModel(LanguageModel& language_model) : body(language_model), head(body.hidden_size(), 1) {
    register_module("body", body.module());
    register_module("head", head);
  }

  /// The first example is the better one.
  Loss forward(const Batch& pair) {
    const Tensor rewards = head(body.hidden_states(pair));
    return sum_loss(-log_sigmoid(rewards.slice(3, 4) - rewards.slice(6, 7)));
  }

  LanguageModel& body;
  Linear head;
};

TEST_CASE_METHOD(SmallModel, "a reward head trains the language model below it, which can then be saved") {
  RewardModel reward(model);
  Engine engine(runtime, reward, {.learning_rate = 1e-2, .groups = {{.match = "head", .learning_rate_factor = 0}}});
  std::vector<double> losses;
  while (engine.steps() < 20) {
    engine.backward(reward(batch));
    losses.push_back(engine.step().loss);
  }
  CHECK(losses.back() < losses.front() / 4);
  model.save(engine, job.output());
  CHECK_NOTHROW(LanguageModel(
      runtime, Config(job.path() / "job.yaml", {"--from_scratch=false", "--model_name_or_path", job.output()})));
}

TEST_CASE_METHOD(SmallModel, "generate() gives back what was just learned") {
  const std::vector<std::int32_t> prompt = model.tokenizer().encode("list");
  std::vector<std::int32_t> ids = model.tokenizer().encode("list all files");
  ids.push_back(model.tokenizer().eos_id().value());
  Engine engine(runtime, model.module(), {.learning_rate = 2e-2});
  while (engine.steps() < 60) {
    engine.backward(model.loss({.input_ids = ids, .labels = ids, .lengths = {static_cast<std::int32_t>(ids.size())}}));
    engine.step();
  }
  std::vector<std::int32_t> seen;
  CHECK(model.generate(engine, "list", {.on_token = [&](std::int32_t id) { seen.push_back(id); }}) == " all files");
  const Generation generation = model.generate(engine, prompt);
  CHECK(generation.stop_reason == StopReason::EndOfText);
  CHECK(generation.tokens == seen);
}

TEST_CASE("the distillation example approaches its teacher, on any number of ranks") {
  const Job job;
  succeeded(job.train(split("--max_steps 20 --output_dir teacher")));
  job.write("distill.yaml",
            "model_name_or_path: model\nfrom_scratch: true\ntrain_file: rows.jsonl\nlearning_rate: 1e-2\nthreads: "
            "1\ndropout: 0\n"
            "precision: fp32\nmax_steps: 12\noutput_dir: out\nsample_prompts: [list]\n");
  const auto teacher_terms = [&](int ranks, const std::string& overrides) {
    const Words words = split("distill.yaml teacher " + overrides);
    const std::string out = succeeded(Process(job, words, {.ranks = ranks, .program = FP8TRAIN_DISTILL}).wait()).out;
    Series terms;
    for (std::size_t at = out.find(" teacher "); at != std::string::npos; at = out.find(" teacher ", at + 1))
      terms.push_back(std::stod(out.substr(at + 9)));
    return terms;
  };
  const Series alone = teacher_terms(1, "--per_device_train_batch_size 4");
  REQUIRE(alone.size() == 12);
  CHECK(alone.back() < alone.front() / 2);
  if (!has_mpirun()) SKIP_TEST("needs mpirun");
  const Series divided =
      teacher_terms(2, "--per_device_train_batch_size 1 --gradient_accumulation_steps 2 --zero_stage 3");
  REQUIRE(divided.size() == 12);
  CHECK(divided.back() == Approx(alone.back()).epsilon(1e-3));
}

}  // namespace
}  // namespace fp8train::test
