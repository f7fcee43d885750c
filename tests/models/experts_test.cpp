// Routing, the balancing loss, and the work that experts do.
#include <cmath>

#include "backend/watched_backend.hpp"
#include "models/prompts.hpp"
#include "models/pytorch_steps.hpp"
#include "ops/routing.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

std::filesystem::path mixture_path(const std::string& name) { return source_path("tests/fixtures/families") / name; }

TEST_CASE("routing sorts by expert, breaks ties by index, and drops no token") {
  const Runtime runtime({.threads = 1});
  const std::vector<float> scores = {1, 0, 3, 2, /**/ 5, 0, 5, 5, /**/ 1, 0, 0, NAN};
  const Routing routing(Tensor::from_host(runtime.device(), {3, 4}, scores), 2);
  CHECK(Tokens(routing.offsets().begin(), routing.offsets().end()) == Tokens{0, 2, 2, 4, 6});
  CHECK(routing.counts().to_floats() == std::vector<float>{2, 0, 2, 2});

  const Tensor slots = routing.dispatch(Tensor::from_host(runtime.device(), {3, 1}, std::vector<float>{10, 20, 30}));
  CHECK(slots.to_floats() == std::vector<float>{20, 30, 10, 20, 10, 30});
  CHECK(routing.combine(slots).to_floats() == std::vector<float>{20, 40, 60});
}

TEST_CASE("the balancing loss is transformers', from the model's config or from the options") {
  const std::string name = GENERATE("qwen3_moe", "qwen3_5_moe");
  const bool recompute = GENERATE(false, true);
  CAPTURE(name, recompute);
  const Json expected = read_json(mixture_path("expected.json"));
  const Json& balanced = expected.at("balanced").at(name);
  const ModelCopy copy(mixture_path(name));
  const auto step = [&](std::optional<double> weight) {
    Loaded loaded(copy.path(), {.router_aux_loss_coef = weight}, pytorch_options(expected.at("training"), recompute));
    return train_step(loaded, expected.at("batches")[0], 3);
  };
  const auto check_balanced = [&](const StepReport& report) {
    CHECK(report.loss == Approx(balanced.at("loss").get<double>()).epsilon(1e-5));
    CHECK(report.grad_norm == Approx(balanced.at("grad_norm").get<double>()).epsilon(1e-5));
  };
  check_balanced(step(balanced.at("weight").get<double>()));
  copy.change_config(Json{{"output_router_logits", true}, {"router_aux_loss_coef", balanced.at("weight")}}.dump());
  check_balanced(step({}));
  CHECK(step(0).loss == Approx(expected.at("runs").at(name).at("losses")[0].get<double>()).epsilon(1e-5));
}

TEST_CASE("the balancing loss takes uneven and empty micro-batches, and stays out of an evaluation") {
  const Prompts batch = {"..aaaa"};
  const auto evaluate = [&](Loaded& loaded) {
    const Engine::Evaluation evaluation(loaded.engine);
    return loaded.model->loss(loaded.runtime.device(), batch.view()).sum();
  };
  Loaded plain(mixture_path("gemma4_moe"));
  Loaded balanced(mixture_path("gemma4_moe"), {.router_aux_loss_coef = 1});
  CHECK(evaluate(balanced) == evaluate(plain));

  const auto step = [&](Loaded& loaded) {
    for (const Prompts& part : {Prompts{""}, Prompts{"...."}, batch, Prompts{".a"}})
      loaded.engine.backward(loaded.model->loss(loaded.runtime.device(), part.view()));
    return loaded.engine.step().loss;
  };
  // Each token takes 2 of 4 experts: an even load gives 2, and the most uneven 4.
  const double added = step(balanced) - step(plain);
  CHECK(added > 1.5);
  CHECK(added < 4);
}

TEST_CASE("experts multiply only their own tokens, in FP8, and the router does not") {
  constexpr std::int64_t kExperts = 4;
  constexpr std::int64_t kChosen = 2;
  constexpr std::int64_t kLayers = 2;
  const Shape of_router = {kExperts, 16};
  const Shape of_down = {16, 8};
  std::int64_t expert_rows = 0;
  std::int64_t expert_matmuls = 0;
  std::int64_t router_matmuls = 0;
  const Device device = watched_device([&](const op::Operation& operation, Backend& real) {
    if (const auto* matmul = std::get_if<op::Matmul>(&operation); matmul != nullptr && !matmul->is_gradient) {
      if (matmul->b.shape() == of_router) router_matmuls += matmul->b.dtype() == DType::BF16 ? 1 : 0;
      if (matmul->b.shape() == of_down && matmul->b.dtype() == DType::E4M3) {
        expert_rows += matmul->a.size(0);
        ++expert_matmuls;
      }
    }
    real.run(operation);
  });
  PromptRun run(Runtime(device), "families/qwen3_moe", {});
  const Prompts batch = GENERATE(Prompts{"a"}, Prompts{"aaaaaaaa", "aaaaaaaaaa"});
  const Tensor logits = run.model->logits(device, batch.view());
  CHECK(router_matmuls == kLayers);
  CHECK(expert_rows == kLayers * kChosen * std::ssize(batch.tokens));
  CHECK(expert_matmuls <= kLayers * std::min(kExperts, kChosen * std::ssize(batch.tokens)));

  run.engine.backward(cross_entropy(logits, run.upload(batch.tokens)));
  const StepReport report = run.engine.step();
  CHECK_FALSE(report.skipped);
  const std::vector<std::string> reported = run.engine.summary().fp8_layers;
  CHECK(reported.at(3) == "model.layers.0.mlp.experts.down_proj");
  CHECK(report.layer_losses.size() == reported.size());
}

}  // namespace
}  // namespace fp8train::test
