#include <cmath>
#include <functional>

#include "backend/cpu/cpu_backend.hpp"
#include "report/fp8_watch.hpp"
#include "support/catch.hpp"
#include "support/tiny_lm.hpp"

namespace fp8train::report {
namespace {

using Warnings = std::vector<std::string>;

constexpr int kRows = 16;
constexpr int kWidth = 64;

struct Net : Module<Net> {
  Net() {
    register_module("hidden", hidden);
    register_module("lm_head", lm_head);
  }
  Tensor forward(const Tensor& x) { return lm_head(hidden(x)); }

  // As in a fused gated MLP, the input is so small a part of what the layer casts that it must be checked alone.
  Linear hidden{kWidth, std::int64_t{10} * kWidth};
  Linear lm_head{std::int64_t{10} * kWidth, 2};
};

/// What a watch says of some steps of a Net whose inputs, of magnitude 1, `plant` has changed.
Warnings warnings_of(const Fp8Options& fp8, const std::function<void(int step, std::vector<float>& inputs)>& plant) {
  const Runtime runtime(make_cpu_device({.threads = 1}));
  Net net;
  Engine engine(runtime, net, {.fp8 = fp8});
  Fp8Watch watch(engine.summary().fp8_layers, fp8);
  const Tensor labels = Tensor::from_host(runtime.device(), {kRows}, std::vector<std::int32_t>(kRows));
  Warnings warnings;
  for (int step = 0; step < 12; ++step) {
    std::vector<float> inputs(std::size_t{kRows} * kWidth);
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = std::sin(static_cast<float>(i + step));
    plant(step, inputs);
    engine.backward(cross_entropy(net(Tensor::from_host(runtime.device(), {kRows, kWidth}, inputs)), labels));
    if (const auto warning = watch.observe(engine.step())) warnings.push_back(*warning);
  }
  return warnings;
}

TEST_CASE("a planted outlier draws one warning whose suggestions work") {
  const auto outlier = [](int, std::vector<float>& inputs) { inputs[7] = 1e6F; };
  const Warnings warnings = warnings_of({}, outlier);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], mentions("in hidden:") && mentions("became zero") && !mentions("clamped"));
  CHECK_THAT(warnings[0], mentions(R"(fp8.recipe: blockwise, or with fp8.exclude: ["lm_head", "hidden"])"));
  CHECK(warnings_of({.recipe = Recipe::Blockwise}, outlier).empty());
  CHECK(warnings_of({.exclude = {"lm_head", "hidden"}}, outlier).empty());
  CHECK(warnings_of({}, [](int, std::vector<float>&) {}).empty());
}

TEST_CASE("inputs that outgrow a delayed scale draw a warning whose suggestions work") {
  const auto grow = [](int step, std::vector<float>& inputs) {
    for (float& input : inputs) input = std::ldexp(input, step - 12);
  };
  const Warnings warnings = warnings_of({.recipe = Recipe::Delayed}, grow);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], mentions("were clamped") && mentions("fp8.margin: 2, or with fp8.recipe: current"));
  CHECK(warnings_of({.recipe = Recipe::Delayed, .margin = 2}, grow).empty());
  CHECK(warnings_of({.recipe = Recipe::Current}, grow).empty());
}

TEST_CASE("an ordinary run draws no warning") {
  const Fp8Options fp8 = {.recipe = GENERATE(Recipe::Current, Recipe::Delayed, Recipe::Blockwise)};
  test::TinyRun run({.learning_rate = 3e-3, .fp8 = fp8});
  Fp8Watch watch(run.engine.summary().fp8_layers, fp8);
  for (int step = 0; step < 30; ++step) CHECK(watch.observe(run.step()).value_or("").empty());
}

TEST_CASE("rare spikes and skipped steps draw no warning") {
  Fp8Watch watch({"a"}, {});
  for (int step = 1; step <= 100; ++step) {
    const double lost = step % 3 == 0 || step > 50 ? 1 : 0;
    CHECK(!watch.observe({.step = step, .skipped = step > 50, .layer_losses = {{lost, lost}}}));
  }
}

TEST_CASE("layers that fail one after another share a few warnings") {
  constexpr int kLayers = 300;
  std::vector<std::string> names(kLayers);
  for (int i = 0; i < kLayers; ++i) names[i] = "h." + std::to_string(i);
  Fp8Watch watch(names, {.recipe = Recipe::Blockwise, .exclude = {}});
  StepReport report = {.layer_losses = std::vector<CastLosses>(kLayers)};
  Warnings warnings;
  for (report.step = 1; report.step <= kLayers; ++report.step) {
    report.layer_losses[report.step - 1].underflow = 0.9;
    if (const auto warning = watch.observe(report)) warnings.push_back(*warning);
  }
  REQUIRE(warnings.size() == 3);
  CHECK_THAT(warnings[0], mentions(R"(a run with fp8.exclude: ["h.0"])"));
  CHECK_THAT(warnings[1], mentions("in h.1, h.2, h.3 and 47 more:") && mentions("a run with precision: bf16"));
  CHECK_THAT(watch.flush().value_or(""), mentions("in h.151, h.152, h.153 and 142 more:"));
  CHECK(!watch.flush());
}

}  // namespace
}  // namespace fp8train::report
