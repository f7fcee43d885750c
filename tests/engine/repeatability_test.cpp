// What may change without changing a bit of the result.
#include <functional>

#include "engine/probes.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

struct Variation {
  std::function<void(EngineOptions&)> change = [](EngineOptions&) {};
  int threads = 1;
  bool evaluates = false;
};

/// The weights and the delayed scales after a few steps with dropout and accumulation.
std::vector<float> outcome(Recipe recipe, const Variation& variation) {
  EngineOptions options{.learning_rate = 0.01, .fp8 = {.recipe = recipe}};
  variation.change(options);
  TinyRun run(options, 0.1F, variation.threads);
  std::vector<float> numbers;
  for (int step = 0; step < 4; ++step) {
    run.engine.backward(run.model(TokenRows{.first_example = 3}.add(step, 150, 140)));
    if (variation.evaluates) run.held_out_loss();
    numbers.push_back(static_cast<float>(run.step().fp8_underflow));
    if (variation.evaluates) run.held_out_loss();
  }

  const Fp8Casts& casts = run.model.impl().context().casts;
  for (int layer = 0; layer < std::ssize(casts.layers()); ++layer) {
    for (const auto role : {Fp8Casts::Role::Input, Fp8Casts::Role::OutputGradient}) {
      const AmaxHistory& history = casts.history(layer, role);
      numbers.push_back(history.range());
      numbers.insert(numbers.end(), history.amaxes().begin(), history.amaxes().end());
    }
  }
  const std::vector<float> weights = run.weights();
  numbers.insert(numbers.end(), weights.begin(), weights.end());
  return numbers;
}

TEST_CASE("recomputation and evaluation and threads and kept weights change no bit") {
  const Recipe recipe = GENERATE(from_range(kAllRecipes));
  const std::vector<float> expected = outcome(recipe, {});
  const auto is_same = [&](const Variation& variation) { return outcome(recipe, variation) == expected; };

  CHECK(is_same({.change = [](EngineOptions& options) { options.gradient_checkpointing = true; }}));
  CHECK(is_same({.evaluates = true}));
  CHECK(is_same({.threads = 3}));
  CHECK(is_same({.change = [](EngineOptions& options) { options.opt_level = OptLevel::O2; }}));
  CHECK(is_same({.change = [](EngineOptions& options) { options.zero_stage = 3; }}));
  CHECK_FALSE(is_same({.change = [](EngineOptions& options) { options.seed = 7; }}));
}

/// Applies one block twice, around a path that bypasses it.
struct Looped : Module<Looped> {
  Looped() {
    layers.emplace_back(4, 4);
    register_module("input", input);
    register_module("layers", layers);
  }

  Loss forward(const Device& device) {
    const Tensor x = input(Tensor::from_host(device, {3}, std::vector{2, 0, 1}));
    const Tensor y = add(layers[0](activate(layers[0](x), Activation::Gelu)), x);
    return cross_entropy(y, Tensor::from_host(device, {3}, std::vector{0, 1, 3}));
  }

  Embedding input{3, 4};
  ModuleList<Linear> layers;
};

TEST_CASE("a block that is called twice is recomputed twice and rounded once") {
  const auto train = [](bool recomputes) {
    const Runtime runtime;
    Looped model;
    Engine engine(runtime, model, {.learning_rate = 0.1, .gradient_checkpointing = recomputes});
    for (int step = 0; step < 3; ++step) {
      engine.backward(model(runtime.device()));
      engine.step();
    }
    return values_of(engine, model);
  };
  CHECK(train(true) == train(false));
}

}  // namespace
}  // namespace fp8train::test
