#include "hub/lora.hpp"

#include "engine/checkpoint/checkpoint.hpp"
#include "fp8train/error.hpp"
#include "hub/companion_files.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "hub/saving.hpp"
#include "io/json.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

const EngineOptions kQuick{.precision = Precision::FP32, .learning_rate = 0.02};

ModelOptions lora(Names targets = {}, double dropout = 0) {
  return {.dropout = 0, .lora = LoraOptions{.rank = 3, .alpha = 5, .dropout = dropout, .targets = std::move(targets)}};
}

void train(Loaded& loaded, int steps) {
  for (int step = 0; step < steps; ++step) step_on_examples(loaded);
}

/// A folder with an adapter that has learned something.
struct AdapterFolder : TempDir {
  explicit AdapterFolder(const fs::path& base = model_path("qwen2")) {
    Loaded loaded(base, lora({"v_proj"}), kQuick);
    train(loaded, 2);
    save(loaded, {.folder = path()});
  }

  void change_config(const std::string& changes) const {
    Json config = read_json(path() / kAdapterConfigFile);
    config.update(Json::parse(changes));
    write(kAdapterConfigFile, config.dump());
  }
};

TEST_CASE("an adapter starts as its base and merges into what it has become") {
  const auto [name, targets, saved_targets, modules] = GENERATE(table<std::string, Names, Names, std::size_t>({
      {"gpt2", {}, {"c_attn", "c_fc", "c_proj"}, 8},
      {"gpt2", {"mlp.c_proj"}, {"transformer.h.0.mlp.c_proj", "transformer.h.1.mlp.c_proj"}, 2},
      {"opt_post_norm", {"all-linear"}, {"fc1", "fc2", "k_proj", "out_proj", "q_proj", "v_proj"}, 12},
      {"opt_post_norm", {"project_in", "project_out"}, {"project_in", "project_out"}, 2},
      {"qwen2", {"v_proj", "q_proj"}, {"q_proj", "v_proj"}, 4},
      {"qwen3", {"k_proj", "up_proj"}, {"k_proj", "up_proj"}, 4},
      {"llama", {"1.mlp.gate_proj"}, {"model.layers.1.mlp.gate_proj"}, 1},
      {"phi3", {}, {"down_proj", "gate_up_proj", "o_proj", "qkv_proj"}, 8},
      {"qwen3_moe", {}, {"k_proj", "o_proj", "q_proj", "v_proj"}, 8},
      {"gemma4", {"k_proj", "per_layer_projection"}, {"k_proj", "per_layer_projection"}, 6},
      {"gemma3_vision", {"0.self_attn.q_proj"}, {"model.language_model.layers.0.self_attn.q_proj"}, 1},
      {"qwen3_5", {"in_proj_a", "in_proj_qkv", "q_proj"}, {"in_proj_a", "in_proj_qkv", "q_proj"}, 3},
  }));
  CAPTURE(name, targets);
  const std::vector<float> base = Loaded(model_path(name)).logits();
  Loaded adapted(model_path(name), lora(targets), kQuick);
  CHECK(adapted.logits() == base);
  const double first_loss = step_on_examples(adapted).loss;
  train(adapted, 2);
  CHECK(step_on_examples(adapted).loss < first_loss);

  const TempDir folder;
  save(adapted, {.folder = folder.path()});
  CHECK(read_json(folder.path() / kAdapterConfigFile).at("target_modules") == Json(saved_targets));
  CHECK(read_tensors(folder.path() / kAdapterWeightsFile).size() == 2 * modules);
  CHECK(largest_gap(adapted.logits(), base) > 1e-3);
  CHECK(Loaded(folder.path()).logits() == adapted.logits());
  CHECK(largest_gap(Loaded(folder.path(), {.merge_adapter = true}).logits(), adapted.logits()) < 5e-5);
}

TEST_CASE("a saved adapter computes what its run did, bit for bit, in every precision") {
  const EngineOptions options{.precision = GENERATE(Precision::FP8, Precision::BF16, Precision::FP16),
                              .learning_rate = 1e-3};
  Loaded adapted(model_path("qwen2"), lora({"q_proj", "v_proj", "down_proj"}), options);
  const std::vector<float> before = adapted.logits();
  train(adapted, 8);
  const TempDir folder;
  save(adapted, {.folder = folder.path()});
  REQUIRE(adapted.logits() != before);

  const std::unique_ptr<CausalLm> model = load_model(ModelFiles(folder.path().string()));
  for (const NamedParameter& named : model->parameters()) named.parameter.freeze();
  Engine engine(adapted.runtime, *model, options);
  const Engine::Evaluation evaluation(engine);
  CHECK(model->next_logits(adapted.runtime.device(), kTwoExamples) == adapted.logits(kTwoExamples));
}

TEST_CASE("an adapter is refused on a base with other weights, unless it has no fingerprint") {
  const ModelCopy base(model_path("qwen2"));
  const AdapterFolder adapter(base.path());
  HostTensors weights = base.weights();
  weights.at("model.layers.1.mlp.up_proj.weight").values[3] += 1;
  base.set_weights(weights);
  const TempDir merged;
  CHECK_THROWS_WITH(Loaded(adapter.path()), mentions("has other weights") && mentions("base_fingerprint.txt"));
  CHECK_THROWS_WITH(convert(adapter.path(), {.folder = merged.path()}), mentions("has other weights"));
  fs::remove(adapter.path() / "base_fingerprint.txt");
  CHECK_NOTHROW(Loaded(adapter.path()));
}

TEST_CASE("an adapter keeps to the commit of the hub that it was trained on") {
  const TempDir cache;
  const auto publish = [&](char digit, const std::string& model) {
    const std::string commit(40, digit);
    cache.write("models--acme--base/refs/main", commit);
    const fs::path snapshot = cache.path() / "models--acme--base/snapshots" / commit;
    fs::create_directories(snapshot);
    convert(model_path(model), {.folder = snapshot});
    for (const std::string_view name : kTokenizerFiles)
      cache.write(fs::path("models--acme--base/.no_exist") / commit / name, "");
    return commit;
  };
  const HubOptions hub{.cache = cache.path(), .offline = true};
  const std::string commit = publish('a', "qwen2");
  const ModelFiles base("acme/base", hub);
  const std::unique_ptr<CausalLm> model = load_model(base, lora());
  const Runtime runtime({.threads = 1});
  const TempDir adapter;
  export_model(runtime, *model, Engine(runtime, *model, kFp32), {*model, base}, {.folder = adapter.path()});
  CHECK(read_json(adapter.path() / kAdapterConfigFile).at("revision") == commit);

  publish('b', "llama");
  CHECK(load_model(ModelFiles(adapter.path().string(), hub))->config().model_type == "qwen2");
}

TEST_CASE("merging changes the targets alone and starts from the file's values") {
  Loaded adapted(model_path("qwen2"), lora({"v_proj"}), {.precision = Precision::FP8, .learning_rate = 0.02});
  train(adapted, 2);
  const TempDir adapter;
  const TempDir merged;
  save(adapted, {.folder = adapter.path()});
  convert(adapter.path(), {.folder = merged.path(), .dtype = DType::F32});

  const HostTensors matrices = read_tensors(adapter.path() / kAdapterWeightsFile);
  const HostTensors actual = read_tensors(merged.path() / kWeightsFile);
  for (auto& [name, expected] : read_tensors(model_path("qwen2") / kWeightsFile)) {
    if (name.ends_with("v_proj.weight")) {
      const std::string prefix = "base_model.model." + name.substr(0, name.rfind('.'));
      const std::vector<float>& a = matrices.at(prefix + ".lora_A.weight").values;
      const std::vector<float>& b = matrices.at(prefix + ".lora_B.weight").values;
      for (std::size_t i = 0; i < expected.values.size(); ++i)
        for (std::size_t k = 0; k < 3; ++k) expected.values[i] += 5.0F / 3 * b[i / 16 * 3 + k] * a[k * 16 + i % 16];
    }
    CAPTURE(name);
    CHECK(largest_gap(actual.at(name).values, expected.values) < 1e-6);
  }
}

TEST_CASE("recomputation changes no bit of an adapter with dropout") {
  const Precision precision = GENERATE(Precision::FP8, Precision::BF16);
  const auto trained = [&](double dropout, bool recompute) {
    Loaded loaded(model_path("qwen2"), lora({}, dropout),
                  {.precision = precision, .learning_rate = 0.02, .gradient_checkpointing = recompute});
    train(loaded, 2);
    return loaded.logits();
  };
  const std::vector<float> plain = trained(0.3, false);
  CHECK(trained(0.3, true) == plain);
  CHECK(trained(0, false) != plain);
}

TEST_CASE("an adapter's dropout does not depend on how a step is split") {
  const auto norm = [](int micro_batches) {
    Loaded loaded(model_path("qwen2"), lora({}, 0.5), kQuick);
    return step_on_examples(loaded, micro_batches).grad_norm;
  };
  CHECK(norm(2) == Approx(norm(1)).epsilon(1e-5));
}

TEST_CASE("a checkpoint exports as the run would have") {
  const bool with_lora = GENERATE(false, true);
  const ModelCopy base(model_path(GENERATE("gpt2", "qwen2")));
  base.write("tokenizer.json", "the tokenizer");
  Loaded loaded(base.path(), with_lora ? lora() : ModelOptions(), {.precision = Precision::FP8, .learning_rate = 0.02});
  train(loaded, 2);

  const TempDir dir;
  const ExportOptions run{
      .folder = dir.path() / "run", .dtype = DType::F32, .chat_template = "its", .stop_tokens = {7}};
  loaded.engine.save(dir.path() / "checkpoint", export_attachments(*loaded.model, {*loaded.model, loaded.files}, run));
  save(loaded, run);
  convert(run.folder, {.folder = dir.path() / "expected", .dtype = DType::F32});
  if (!with_lora) fs::remove_all(base.path());

  CheckpointContents checkpoint = open_checkpoint(dir.path() / "checkpoint");
  const ExportOptions options{.folder = dir.path() / "actual", .dtype = DType::F32};
  convert_checkpoint(checkpoint, {}, options);
  CHECK(files_in(options.folder) == files_in(dir.path() / "expected"));
  CHECK(read_file(options.folder / "chat_template.jinja") == "its");

  checkpoint.weights.erase(checkpoint.weights.begin());
  CHECK_THROWS_WITH(convert_checkpoint(checkpoint, {}, options), mentions("has no weight"));
  checkpoint.attachments.clear();
  CHECK_THROWS_WITH(convert_checkpoint(checkpoint, {}, options), mentions("does not say what model"));
}

TEST_CASE("an adapter and a model replace each other, but an adapter never its base") {
  const ModelCopy base(model_path("qwen2"));
  const ModelCopy output;
  const Loaded adapted(base.path(), lora());
  save(adapted, {.folder = output.path()});
  CHECK_FALSE(fs::exists(output.path() / kWeightsFile));
  CHECK_FALSE(fs::exists(output.path() / kConfigFile));
  convert(output.path(), {.folder = output.path()});
  CHECK_FALSE(fs::exists(output.path() / kAdapterConfigFile));
  CHECK_FALSE(fs::exists(output.path() / kBaseFingerprintFile));
  CHECK(output.weights() == base.weights());
  CHECK_THROWS_WITH(save(adapted, {.folder = base.path() / "."}), mentions("holds the base model"));
}

TEST_CASE("an adapter without a tokenizer has its base's") {
  const ModelCopy base(model_path("qwen2"));
  const AdapterFolder adapter(base.path());
  const fs::path of_base = base.write("tokenizer.json", "");
  base.write("chat_template.jinja", "");
  const ModelFiles files(adapter.path().string());
  CHECK(fs::equivalent(files.require("tokenizer.json"), of_base));
  const fs::path own = adapter.write("tokenizer.json", "");
  CHECK(files.require("tokenizer.json") == own);
  CHECK_FALSE(files.find("chat_template.jinja"));
}

TEST_CASE("LoRA settings that cannot work are refused") {
  const ModelFiles files(model_path("qwen2").string());
  for (const std::string target : {"qkv_proj", "proj", "lm_head", "embed_tokens"})
    CHECK_THROWS_WITH(load_model(files, lora({"q_proj", target})),
                      mentions("'" + target + "'") && mentions("q_proj, k_proj"));
  CHECK_THROWS_WITH(load_model(files, {.from_scratch = true, .lora = LoraOptions()}), mentions("from_scratch"));
  CHECK_THROWS_WITH(load_model(files, {.lora = LoraOptions{.rank = 0}}), mentions("rank"));
  CHECK_THROWS_WITH(Loaded(AdapterFolder().path(), lora()), mentions("an adapter itself"));
}

TEST_CASE("an adapter that cannot be merged is refused by name") {
  const auto [changes, word] = GENERATE(table<std::string, std::string>({
      {R"({"peft_type": "IA3"})", "IA3"},
      {R"({"use_dora": true})", "use_dora"},
      {R"({"alpha_pattern": {"v_proj": 2}})", "alpha_pattern"},
      {R"({"init_lora_weights": "pissa"})", "pissa"},
      {R"({"r": 4})", "v_proj.lora_A.weight' has the shape [3, 16]"},
      {R"({"base_model_name_or_path": "/no/such/model"})", "base_model_name_or_path"},
      {R"({"base_model_name_or_path": ")" + model_path("gpt2").string() + "\"}", "is not LoRA on one of"},
  }));
  const AdapterFolder adapter;
  adapter.change_config(changes);
  fs::remove(adapter.path() / "base_fingerprint.txt");
  CHECK_THROWS_AS(Loaded(adapter.path()), InputError);
  CHECK_THROWS_WITH(Loaded(adapter.path()), mentions("adapter_config.json") && mentions(word));
}

TEST_CASE("an adapter cannot be its own base") {
  const AdapterFolder adapter;
  adapter.change_config(Json{{"base_model_name_or_path", adapter.path().string()}}.dump());
  CHECK_THROWS_WITH(Loaded(adapter.path()), mentions("an adapter too"));
}

TEST_CASE("rank-stabilised adapters are scaled by the root of the rank") {
  const AdapterFolder adapter;
  const std::vector<float> expected = Loaded(adapter.path()).logits();
  adapter.change_config(R"({"use_rslora": true, "lora_alpha": 2.886751345948, "use_dora": false, "rank_pattern": {}})");
  CHECK(largest_gap(Loaded(adapter.path(), {.merge_adapter = GENERATE(false, true)}).logits(), expected) < 1e-5);
}

}  // namespace
}  // namespace fp8train::test
