// Ways to put chosen gradients into an Engine, and to get its gradients out.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "nn/module_impl.hpp"
#include "nn/parameter_impl.hpp"
#include "ops/loss.hpp"
#include "support/tiny_lm.hpp"

namespace fp8train::test {

/// One matrix, with a loss of one target whose gradient the test dictates.
class Dictated : public Module<Dictated> {
 public:
  Dictated(std::int64_t elements, float start) : weight({1, elements}, init::constant(start)) {
    register_parameter("weight", weight);
  }

  Loss forward(const std::vector<float>& gradient) {
    const ModelContext& context = impl().context();
    const auto loss = std::make_shared<detail::LossImpl>(
        detail::LossImpl{.totals = {context.device, std::vector<LossTotals>{{.sum = 1, .count = 1}}},
                         .tape = context.tape,
                         .pass = context.tape->pass()});
    context.tape->record([this, loss, scaled = gradient]() mutable {
      const auto seed = static_cast<float>(loss->seed.item());
      for (float& value : scaled) value *= seed;
      const Weight::Scratch scratch = weight.impl().weight.lock()->gradient_scratch();
      if (!scratch.fresh) std::ranges::transform(scaled, scratch.sum.to_floats(), scaled.begin(), std::plus());
      upload(scratch.sum, scaled.data());
    });
    return Loss({{.impl = loss}});
  }

  Parameter weight;
};

/// A step of these options subtracts kDescentRate × the gradient: without momentum, and with a huge epsilon, Adam is
/// plain descent. The rate is large, so that the change in a weight shows all of a gradient's digits.
inline constexpr float kDescentRate = 1024;
inline EngineOptions plain_descent(EngineOptions options) {
  options.adam_beta1 = 0;
  options.adam_epsilon = 1e15;
  options.learning_rate = kDescentRate * options.adam_epsilon;
  return options;
}

/// Steps an Engine that has plain_descent() options, and returns the gradient that it applied.
inline std::vector<float> applied_gradient(Engine& engine, const ModuleBase& model, StepReport* report = nullptr) {
  std::vector<float> change = values_of(engine, model);
  const StepReport step = engine.step();
  if (report != nullptr) *report = step;
  const std::vector<float> after = values_of(engine, model);
  for (std::size_t i = 0; i < change.size(); ++i) change[i] = (change[i] - after[i]) / kDescentRate;
  return change;
}

inline const std::vector<OptLevel> kAllLevels = {OptLevel::O0, OptLevel::O1, OptLevel::O2, OptLevel::O3, OptLevel::O4};
inline const std::vector<Recipe> kAllRecipes = {Recipe::Current, Recipe::Delayed, Recipe::Blockwise, Recipe::Mxfp8};

}  // namespace fp8train::test
