#include <cmath>
#include <numeric>

#include "fp8train/error.hpp"
#include "generate/generate.hpp"
#include "hub/export.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "io/json.hpp"
#include "models/fixture.hpp"
#include "models/pytorch_steps.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

Json gpt2_results() { return read_json(fixture_path("expected.json")); }

StepReport first_step(const std::filesystem::path& folder, const ModelOptions& options, std::size_t size = 3) {
  Loaded gpt2(folder, options);
  return train_step(gpt2, gpt2_results().at("steps").at(0).at("rows"), size);
}

TEST_CASE("GPT-2 gives PyTorch's logits under each option of its config") {
  const Json expected = gpt2_results();
  REQUIRE(expected.at("variants").size() > 1);
  for (const Json& variant : expected.at("variants")) {
    const ModelCopy copy(variant.at("model").get<std::string>());
    const std::string changes = variant.at("changes").dump();
    copy.change_config(changes);
    CAPTURE(changes);
    const std::vector<float> logits = Loaded(copy.path()).logits(expected.at("prompt").get<Tokens>());
    CHECK(largest_gap(logits, variant.at("logits").get<std::vector<float>>()) < 2e-5);
  }
}

TEST_CASE("FP32 training of GPT-2 equals PyTorch's step by step and in the exported weights") {
  const auto [micro_batch, recompute] = GENERATE(table<std::size_t, bool>({{3, false}, {1, false}, {2, true}}));
  const Json expected = gpt2_results();
  Loaded gpt2(fixture_path("tied"), {.dropout = 0}, pytorch_options(expected.at("training"), recompute));
  for (const Json& step : expected.at("steps")) {
    const StepReport report = train_step(gpt2, step.at("rows"), micro_batch);
    CHECK(report.loss == Approx(step.at("loss").get<double>()).epsilon(1e-5));
    CHECK(report.grad_norm == Approx(step.at("grad_norm").get<double>()).epsilon(1e-4));
  }

  const TempDir output;
  export_model(gpt2.runtime, *gpt2.model, gpt2.engine, {*gpt2.model, gpt2.files}, {.folder = output.path()});
  const HostTensors ours = read_tensors(output.path() / kWeightsFile);
  const HostTensors theirs = read_tensors(fixture_path("trained.safetensors"));
  CHECK(ours.size() == theirs.size());
  for (const auto& entry : theirs) {
    CAPTURE(entry.first);
    CHECK(ours.at(entry.first).shape == entry.second.shape);
    CHECK(largest_gap(ours.at(entry.first).values, entry.second.values) < 1e-4);
  }
}

TEST_CASE("greedy generation gives PyTorch's tokens up to the last position") {
  const Json expected = gpt2_results();
  Loaded gpt2(fixture_path("untied"));
  const Generation result =
      generate(*gpt2.model, gpt2.engine, gpt2.runtime.device(), expected.at("prompt").get<Tokens>());
  CHECK(result.tokens == expected.at("greedy").get<Tokens>());
  CHECK(result.stop_reason == StopReason::PositionLimit);
}

TEST_CASE("each dropout rate takes effect however the batch is split and yields to the override") {
  const std::string key = GENERATE("embd_pdrop", "attn_pdrop", "resid_pdrop");
  const ModelCopy copy;
  copy.change_config(R"({"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0})");
  const double without = first_step(copy.path(), {}).loss;
  copy.change_config("{\"" + key + "\": 0.5}");
  const double with = first_step(copy.path(), {}).loss;
  CHECK(with != Approx(without).epsilon(1e-4));
  CHECK(first_step(copy.path(), {}, 1).loss == Approx(with).epsilon(1e-6));
  CHECK(first_step(copy.path(), {.dropout = 0}).loss == without);
}

TEST_CASE("a model from scratch starts as in transformers and needs only its config") {
  const TempDir folder;
  folder.write("config.json", R"({"model_type": "gpt2", "vocab_size": 64, "n_positions": 64, "n_embd": 64, "n_head": 4,
                                  "n_layer": 2, "initializer_range": 0.1, "tie_word_embeddings": false})");
  const Loaded gpt2(folder.path(), {.from_scratch = true});
  CHECK(gpt2.model->parameters().size() == 2 + 2 * 12 + 2 + 1);
  for (const NamedParameter& named : gpt2.model->parameters()) {
    std::vector<float> values(named.parameter.numel());
    gpt2.engine.read(named.parameter, values);
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    double expected = named.name.ends_with("c_proj.weight") ? 0.1 / std::sqrt(2 * 2) : 0.1;
    if (named.parameter.shape().size() == 1) expected = named.name.ends_with("bias") ? 0 : 1;
    CAPTURE(named.name);
    CHECK(std::sqrt(squares / static_cast<double>(values.size())) == Approx(expected).epsilon(0.05));
  }
}

TEST_CASE("a batch that does not fit the model is refused") {
  Loaded gpt2(fixture_path("tied"));
  const auto loss = [&](const Tokens& tokens, const Tokens& labels, const Tokens& lengths) {
    return gpt2.model->loss(gpt2.runtime.device(), {tokens, labels, lengths});
  };
  CHECK_THROWS_WITH(loss({1, 53}, {1, 2}, {2}), mentions("token id 53"));
  CHECK_THROWS_WITH(loss(Tokens(17), Tokens(17), {17}), mentions("only 16 positions"));
  CHECK_THROWS_AS(loss({1, 2}, {1}, {2}), UsageError);
  CHECK_THROWS_AS(loss({1, 2}, {1, 2}, {3}), UsageError);
}

}  // namespace
}  // namespace fp8train::test
