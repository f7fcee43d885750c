// Batches that are mostly prompt, and the ways to score them.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>

#include "engine/probes.hpp"
#include "models/fixture.hpp"

namespace fp8train::test {

/// An example has a character for each token: 'a' is supervised, and '.' is not.
struct Prompts {
  Prompts(std::initializer_list<std::string> examples) {
    for (const std::string& example : examples) {
      lengths.push_back(static_cast<std::int32_t>(example.size()));
      for (const char kind : example) {
        tokens.push_back(static_cast<std::int32_t>((3 + 7 * tokens.size()) % 23));
        labels.push_back(kind == 'a' ? tokens.back() : kIgnoreLabel);
      }
    }
  }

  TokenBatch view() const { return {tokens, labels, lengths, first_example}; }

  Tokens tokens;
  Tokens labels;
  Tokens lengths;
  std::optional<std::int64_t> first_example = 3;
};

/// A fixture's model with dropout, on any device. Its adapters start with a B that gives A a gradient.
struct PromptRun {
  PromptRun(Runtime given, const std::string& fixture, const EngineOptions& options, bool lora = false)
      : runtime(std::move(given)), model(load(fixture, lora)), engine(runtime, *model, options) {}

  Loss loss(const Prompts& batch) const { return model->loss(runtime.device(), batch.view()); }

  /// The same, with every layer run on every token.
  Loss unskipped_loss(const Prompts& batch) const {
    return cross_entropy(model->logits(runtime.device(), batch.view()), upload(shifted_labels(batch.view())));
  }

  Tensor upload(const Tokens& values) const {
    return Tensor::from_host(runtime.device(), {std::ssize(values)}, values);
  }

  /// Needs plain_descent() options.
  std::vector<float> gradient_of(const Loss& of_batch) {
    engine.backward(of_batch);
    return applied_gradient(engine, *model, &report);
  }

  static std::unique_ptr<CausalLm> load(const std::string& fixture, bool lora) {
    ModelOptions options{.dropout = 0.2F};
    if (lora) options.lora = {.rank = 3, .dropout = 0.2};
    auto loaded = load_model(ModelFiles((source_path("tests/fixtures") / fixture).string()), options);
    for (const NamedParameter& named : loaded->parameters())
      if (named.name.ends_with(".lora.b")) named.parameter.set_initializer(init::normal(0.1F));
    return loaded;
  }

  Runtime runtime;
  std::unique_ptr<CausalLm> model;
  Engine engine;
  StepReport report;
};

/// largest_gap(), as a share of the largest magnitude in `expected`.
inline double relative_gap(const std::vector<float>& values, const std::vector<float>& expected) {
  return largest_gap(values, expected) / largest_gap(expected, std::vector<float>(expected.size()));
}

}  // namespace fp8train::test
