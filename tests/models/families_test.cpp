// All families but GPT-2, on the models that tests/reference/make_family_fixtures.py writes.
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "fp8train/error.hpp"
#include "fp8train/math.hpp"
#include "generate/generate.hpp"
#include "hub/export.hpp"
#include "models/family.hpp"
#include "models/pytorch_steps.hpp"
#include "ops/kv_cache.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

std::string family_path(const std::string& name) { return (source_path("tests/fixtures/families") / name).string(); }

Json pytorch_results() { return read_json(family_path("expected.json")); }

std::vector<std::string> first_families() {
  return {"opt", "opt_post_norm", "opt_bare", "llama", "mistral", "qwen2", "qwen3"};
}

auto each_family() {
  std::vector<std::string> names = first_families();
  names.insert(names.end(), kLaterFamilies.begin(), kLaterFamilies.end());
  return Catch::Generators::from_range(names);
}

/// Also GPT-2.
std::vector<std::string> one_of_each_kind() {
  return {fixture_path("tied").string(), family_path("opt"),        family_path("opt_post_norm"),
          family_path("llama"),          family_path("qwen3"),      family_path("olmo3"),
          family_path("gemma4"),         family_path("gemma4_moe"), family_path("qwen3_5_moe")};
}

TEST_CASE("each family gives PyTorch's logits under each option and spelling of its config") {
  const Json expected = pytorch_results();
  REQUIRE(expected.at("variants").size() > 7);
  for (const Json& variant : expected.at("variants")) {
    const auto name = variant.at("model").get<std::string>();
    const std::string changes = variant.at("changes").dump();
    CAPTURE(name, changes);
    const ModelCopy copy(family_path(name));
    copy.change_config(changes);
    const std::vector<float> logits = Loaded(copy.path()).logits(expected.at("prompt").get<Tokens>());
    CHECK(largest_gap(logits, variant.at("logits").get<std::vector<float>>()) < 2e-5);
  }
}

TEST_CASE("each family trains as in PyTorch and is exported under transformers' names") {
  const std::string name = GENERATE(each_family());
  const bool recompute = GENERATE(false, true);
  CAPTURE(name, recompute);
  const Json expected = pytorch_results();
  const Json& run = expected.at("runs").at(name);
  Loaded loaded(family_path(name), {.dropout = 0}, pytorch_options(expected.at("training"), recompute));
  for (std::size_t step = 0; step < expected.at("batches").size(); ++step) {
    const StepReport report = train_step(loaded, expected.at("batches")[step], recompute ? 2 : 3);
    CHECK(report.loss == Approx(run.at("losses")[step].get<double>()).epsilon(1e-5));
    CHECK(report.grad_norm == Approx(run.at("grad_norms")[step].get<double>()).epsilon(1e-4));
  }

  const TempDir output;
  export_model(loaded.runtime, *loaded.model, loaded.engine, {*loaded.model, loaded.files},
               {.folder = output.path(), .dtype = DType::F32});
  const auto shapes_in = [](const std::filesystem::path& folder) {
    std::map<std::string, Shape> shapes;
    for (const auto& entry : read_tensors(folder / "model.safetensors")) shapes[entry.first] = entry.second.shape;
    return shapes;
  };
  CHECK(shapes_in(output.path()) == shapes_in(family_path(name)));
  const std::vector<float> logits = Loaded(output.path()).logits(expected.at("prompt").get<Tokens>());
  CHECK(largest_gap(logits, run.at("logits").get<std::vector<float>>()) < 2e-4);
}

TEST_CASE("a micro-batch without tokens changes nothing") {
  const EngineOptions options{.precision = GENERATE(Precision::FP32, Precision::FP8),
                              .gradient_checkpointing = GENERATE(false, true)};
  const Json rows = pytorch_results().at("batches").at(0);
  for (const std::string& folder : one_of_each_kind()) {
    CAPTURE(folder);
    Loaded plain(folder, {}, options);
    Loaded padded(folder, {}, options);
    padded.engine.backward(padded.model->loss(padded.runtime.device(), {.first_example = 0}));
    const StepReport expected = train_step(plain, rows, 3);
    const StepReport report = train_step(padded, rows, 3);
    CHECK(report.loss == expected.loss);
    // FP8 gradients are rounded with other random numbers in a later micro-batch.
    CHECK(report.grad_norm == Approx(expected.grad_norm).epsilon(options.precision == Precision::FP8 ? 0.02 : 1e-6));
  }
}

TEST_CASE("logits from the KV cache equal those from the full text") {
  const Tokens text = pytorch_results().at("prompt").get<Tokens>();
  for (const std::string& folder : one_of_each_kind()) {
    Loaded loaded(folder);
    detail::KvCache cache;
    for (const std::int64_t count : {5, 1, 1, 4, 1}) {
      CAPTURE(folder, cache.length());
      const std::vector<float> expected = loaded.logits({text.begin(), text.begin() + cache.length() + count});
      const Engine::Evaluation evaluation(loaded.engine);
      const auto more = std::span(text).subspan(cache.length(), count);
      CHECK(largest_gap(loaded.extend(cache, more), expected) < 1e-5);
    }
    CHECK_THROWS_WITH(loaded.extend(cache, Tokens(5)), mentions("17 tokens"));
    CHECK_THROWS_WITH(loaded.extend(cache, Tokens(1)), mentions("Evaluation"));
  }
}

TEST_CASE("generation starts a new cache where LongRoPE changes its frequencies") {
  Loaded loaded(family_path("phi3"));
  Tokens text = {5, 17, 3, 40, 9, 21};
  const Tokens reply =
      generate(*loaded.model, loaded.engine, loaded.runtime.device(), text, {.max_new_tokens = 8}).tokens;
  REQUIRE(reply.size() == 8);
  for (const std::int32_t token : reply) {
    const std::vector<float> logits = loaded.logits(text);
    CHECK(token == std::ranges::max_element(logits) - logits.begin());
    text.push_back(token);
  }

  const Engine::Evaluation evaluation(loaded.engine);
  detail::KvCache cache;
  loaded.extend(cache, Tokens(8));
  CHECK_THROWS_WITH(loaded.extend(cache, Tokens(1)), mentions("new cache"));
}

TEST_CASE("the cache keeps its rows as it grows") {
  const ModelCopy copy(family_path("qwen2"));
  copy.change_config(R"({"max_position_embeddings": 300})");
  Loaded loaded(copy.path());
  const Engine::Evaluation evaluation(loaded.engine);
  Tokens text;
  detail::KvCache cache;
  std::vector<float> logits;
  while (text.size() < 300) {
    text.push_back(static_cast<std::int32_t>(text.size() * text.size() % 53));
    logits = loaded.extend(cache, std::span(text).last(1));
  }
  CHECK(largest_gap(logits, loaded.model->next_logits(loaded.runtime.device(), text)) < 1e-5);
}

TEST_CASE("weights load without their prefix and beside buffers that have no use") {
  const auto [name, surplus] = GENERATE(table<std::string, std::string>(
      {{"opt", "decoder.version"}, {"qwen2", "layers.0.self_attn.rotary_emb.inv_freq"}}));
  const ModelCopy copy(family_path(name));
  HostTensors renamed = {{surplus, {{1}, {3}}}};
  for (const auto& entry : copy.weights()) renamed[entry.first.substr(std::string("model.").size())] = entry.second;
  copy.set_weights(renamed);
  CHECK(Loaded(copy.path()).logits() == Loaded(family_path(name)).logits());
}

TEST_CASE("each family's dropout takes effect and yields to the override") {
  const auto [name, key] = GENERATE(table<std::string, std::string>({{"opt", "dropout"},
                                                                     {"opt_post_norm", "attention_dropout"},
                                                                     {"qwen2", "attention_dropout"},
                                                                     {"phi3", "resid_pdrop"}}));
  const Json expected = pytorch_results();
  const ModelCopy copy(family_path(name));
  copy.change_config(R"({"dropout": 0})");
  copy.change_config("{\"" + key + "\": 0.5}");
  const auto first_loss = [&](const ModelOptions& options) {
    Loaded loaded(copy.path(), options);
    return train_step(loaded, expected.at("batches")[0], 3).loss;
  };
  const Approx without = Approx(expected.at("runs").at(name).at("losses")[0].get<double>()).epsilon(1e-5);
  CHECK(first_loss({}) != without);
  CHECK(first_loss({.dropout = 0}) == without);
}

TEST_CASE("each family starts from scratch as in transformers") {
  const ModelCopy copy(family_path(GENERATE(from_range(first_families()))));
  copy.change_config(R"({"init_std": 0.1, "initializer_range": 0.1, "hidden_size": 64})");
  const Loaded loaded(copy.path(), {.from_scratch = true});
  for (const NamedParameter& named : loaded.model->parameters()) {
    std::vector<float> values(named.parameter.numel());
    loaded.engine.read(named.parameter, values);
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    const double expected = named.parameter.shape().size() == 2 ? 0.1 : named.name.ends_with("bias") ? 0 : 1;
    CAPTURE(named.name);
    CHECK(std::sqrt(squares / static_cast<double>(values.size())) == Approx(expected).epsilon(0.15));
  }
}

TEST_CASE("each later family starts from scratch with norms that keep the scale, and learns") {
  const std::string name = GENERATE(from_range(kLaterFamilies));
  CAPTURE(name);
  Loaded loaded(family_path(name), {.from_scratch = true}, {.learning_rate = 0.01});
  const Json rows = pytorch_results().at("batches").at(0);
  const double first = train_step(loaded, rows, 3).loss;
  CHECK(first == Approx(std::log(53)).epsilon(0.02));
  for (int step = 0; step < 8; ++step) train_step(loaded, rows, 3);
  CHECK(train_step(loaded, rows, 3).loss < 0.95 * first);

  if (name.ends_with("vision")) return;  // Its config has the keys below elsewhere.
  const ModelCopy copy(family_path(name));
  copy.change_config(R"({"rms_norm_eps": 1e-6, "logits_scaling": 1})");
  Loaded fresh(copy.path(), {.from_scratch = true});
  const Engine::Evaluation evaluation(fresh.engine);
  const Tensor hidden =
      fresh.model->hidden_states(fresh.runtime.device(), {.tokens = Tokens{5, 17}, .lengths = Tokens{2}});
  CHECK(mean(hidden * hidden).item() == Approx(1).epsilon(0.05));
}

TEST_CASE("a window leaves a model its positions, and YaRN adds to them") {
  const auto [config, positions] = GENERATE(table<std::string, std::int64_t>({
      {R"("model_type": "mistral")", 131072},
      {R"("model_type": "qwen2", "use_sliding_window": true)", 32768},
      {R"("model_type": "qwen2", "rope_scaling": {"type": "yarn", "factor": 4})", 131072},
      {R"("model_type": "gemma3", "text_config": {"max_position_embeddings": 99})", 99},
  }));
  INFO(config);
  CHECK(parse_model_config("{" + config + "}", "config.json").max_positions == positions);
}

TEST_CASE("Phi-3's copy of transformers' code is no code of its own, and is not named in what is saved") {
  const ModelCopy copy(family_path("phi3"));
  copy.change_config(R"({"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}})");
  CHECK_FALSE(Loaded(copy.path()).model->config().json->contains("auto_map"));
}

TEST_CASE("a feature that a family cannot honour is refused by name") {
  const auto [name, changes, named] = GENERATE(table<std::string, std::string, std::string>({
      {"opt", R"({"layerdrop": 0.1})", "'layerdrop'"},
      {"opt", R"({"layer_norm_elementwise_affine": false})", "'layer_norm_elementwise_affine'"},
      {"opt", R"({"num_attention_heads": 3})", "'num_attention_heads'"},
      {"llama", R"({"is_causal": false})", "'is_causal'"},
      {"llama", R"({"hidden_act": "gelu"})", "'hidden_act' is \"gelu\""},
      {"llama", R"({"rope_parameters": {"rope_type": "axial"}})", "'rope_parameters.rope_type' is \"axial\""},
      {"llama", R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "'rope_scaling.type' is \"dynamic\""},
      {"llama", R"({"rope_scaling": {"type": "linear"}})", "'rope_scaling.factor'"},
      {"llama", R"({"rope_scaling": "linear"})", "'rope_scaling'"},
      {"llama", R"({"rope_parameters": {"full_attention": {}}})", "'rope_parameters.full_attention'"},
      {"llama", R"({"rope_parameters": {"rope_theta": 0}})", "'rope_parameters.rope_theta'"},
      {"llama", R"({"partial_rotary_factor": 0.5})", "'partial_rotary_factor'"},
      {"llama", R"({"rope_interleaved": true})", "'rope_interleaved'"},
      {"llama", R"({"head_dim": 7})", "'head_dim'"},
      {"llama", R"({"head_dim": 514})", "'head_dim'"},
      {"mistral", R"({"sliding_window": 0})", "'sliding_window'"},
      {"qwen2", R"({"num_key_value_heads": 3})", "'num_key_value_heads'"},
      {"qwen3", R"({"layer_types": ["linear_attention"]})", "linear_attention"},
      {"qwen3", R"({"layer_types": ["full_attention"]})", "lists 1 layers"},
      {"qwen3", R"({"per_layer_config": {"0": {"head_dim": 4}}})", "'per_layer_config'"},
      {"smollm3", R"({"no_rope_layers": [1]})", "'no_rope_layers'"},
      {"phi3", R"({"auto_map": {"AutoModelForCausalLM": "other.Model"}})", "'auto_map'"},
      {"phi3", R"({"rope_parameters": {"partial_rotary_factor": 0.4}})", "'rope_parameters.partial_rotary_factor'"},
      {"phi3", R"({"rope_scaling": {"type": "su", "long_factor": [1], "short_factor": [1]}})", "long_factor' must"},
      {"granite4", R"({"layer_types": ["attention", "mamba"]})", "mamba"},
      {"granite4", R"({"layer_types": null})", "Mamba"},
      {"granite4", R"({"num_local_experts": 2})", "'num_local_experts'"},
      {"olmo3", R"({"rope_parameters": {"rope_theta": 9}})", "'rope_parameters.full_attention'"},
      {"gemma3", R"({"attn_logit_softcapping": 50})", "'attn_logit_softcapping'"},
      {"gemma3", R"({"use_bidirectional_attention": true})", "'use_bidirectional_attention'"},
      {"gemma3", R"({"hidden_activation": "silu"})", "'hidden_activation'"},
      {"gemma3_vision", R"({"text_config": null})", "'text_config'"},
      {"gemma4", R"({"use_bidirectional_attention": "all"})", "'use_bidirectional_attention'"},
      {"gemma4", R"({"num_kv_shared_layers": 3})", "'num_kv_shared_layers'"},
      {"gemma4", R"({"per_layer_config": {"1": {"skip": ["mlp"]}}})", "'per_layer_config.1.skip'"},
      {"gemma4", R"({"vocab_size_per_layer_input": 9})", "'vocab_size_per_layer_input'"},
      {"qwen3_moe", R"({"num_experts_per_tok": 5})", "'num_experts_per_tok'"},
      {"qwen3_moe", R"({"num_local_experts": 1000000})", "'num_local_experts'"},
      {"qwen3_moe", R"({"mlp_only_layers": ["a"]})", "'mlp_only_layers'"},
      {"gemma3_vision", R"({"text_config": {"final_logit_softcapping": 2}})", "'final_logit_softcapping'"},
      {"qwen3_5", R"({"linear_num_key_heads": 3})", "'linear_num_key_heads'"},
      {"qwen3_5", R"({"attn_output_gate": false})", "'attn_output_gate'"},
  }));
  INFO(changes);
  const ModelCopy copy(family_path(name));
  copy.change_config(changes);
  const ModelFiles files(copy.path().string());
  CHECK_THROWS_AS(load_model(files), InputError);
  CHECK_THROWS_WITH(load_model(files), mentions(named));
}

TEST_CASE("published configs give the published numbers of parameters") {
  const char* data = std::getenv("FP8TRAIN_TEST_DATA");
  if (data == nullptr) SKIP_TEST("FP8TRAIN_TEST_DATA is not set");
  const auto [name, expected] = GENERATE(table<std::string, std::int64_t>({{"gpt2", 124'439'808},
                                                                           {"opt-125m", 125'239'296},
                                                                           {"opt-350m", 331'196'416},
                                                                           {"llama-2-7b", 6'738'415'616},
                                                                           {"llama-3.2-1b", 1'235'814'400},
                                                                           {"smollm2-135m", 134'515'008},
                                                                           {"smollm2-135m_v4_style", 134'515'008},
                                                                           {"qwen2.5-0.5b-instruct", 494'032'768},
                                                                           {"qwen3-0.6b", 596'049'920}}));
  const TempDir folder;
  std::filesystem::copy(std::filesystem::path(data) / "model_configs" / (name + ".json"), folder.path() / kConfigFile);
  const std::unique_ptr<CausalLm> model = load_model(ModelFiles(folder.path().string()), {.from_scratch = true});
  std::int64_t count = 0;
  for (const NamedParameter& named : model->parameters()) count += named.parameter.numel();
  INFO(name);
  CHECK(count == expected);
  CHECK(model->architecture() == model->config().json->at("architectures").at(0).get<std::string>());
}

TEST_CASE("the shapes of published models give transformers' numbers of parameters") {
  const auto [shape, expected] = GENERATE(table<std::string, std::int64_t>({
      {R"("model_type": "smollm3")", 3'075'098'624},
      {R"("model_type": "phi3")", 3'821'079'552},
      {R"("model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128, "num_experts": 128)", 30'532'122'624},
      {R"("model_type": "qwen3_5_moe", "text_config": {})", 34'660'610'688},
      {R"("model_type": "gemma3", "text_config": {"hidden_size": 2560, "intermediate_size": 10240,
          "num_hidden_layers": 34})",
       3'880'263'168},
      {R"("model_type": "gemma4_text", "hidden_size": 2816, "intermediate_size": 2112, "num_attention_heads": 16,
          "num_key_value_heads": 8, "num_global_key_value_heads": 2, "attention_k_eq_v": true, "num_experts": 128,
          "enable_moe_block": true, "top_k_experts": 8, "moe_intermediate_size": 704,
          "hidden_size_per_layer_input": 0)",
       25'233'141'760},
  }));
  INFO(shape);
  const std::unique_ptr<CausalLm> model = build_model(parse_model_config("{" + shape + "}", "config.json"));
  std::int64_t count = 0;
  for (const NamedParameter& named : model->parameters())
    if (!named.name.ends_with("layer_scalar")) count += named.parameter.numel();
  CHECK(count == expected);
}

}  // namespace
}  // namespace fp8train::test
