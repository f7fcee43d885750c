// New tokens, rows that train apart, and layers that train in full beside adapters.
#include "hub/vocabulary.hpp"

#include "fp8train/math.hpp"
#include "hub/saving.hpp"
#include "io/json.hpp"
#include "nn/parameter_impl.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

using Modules = std::vector<std::string>;

/// A fixture with two more tokens. Their rows train apart, and those of `others`.
struct Grown {
  Grown(const std::string& name, const std::optional<LoraOptions>& lora, const EngineOptions& options,
        const Tokens& others = {17})
      : files(model_path(name).string()),
        first(static_cast<std::int32_t>(read_model_config(files).vocab_size)),
        model(load_model(files, {.dropout = 0, .lora = lora, .new_tokens = {.first = first, .end = first + 2}})),
        engine(runtime, with_rows(others), options) {}

  CausalLm& with_rows(Tokens ids) const {
    ids.insert(ids.end(), {first, first + 1});
    train_token_rows(*model, ids);
    return *model;
  }

  Tokens example() const { return {5, first, 17, 3, first + 1, first, 9}; }

  double step() {
    const Tokens tokens = example();
    const Tokens lengths = {7};
    engine.backward(model->loss(runtime.device(), {.tokens = tokens, .labels = tokens, .lengths = lengths}));
    return engine.step().loss;
  }

  std::vector<float> logits() {
    const Engine::Evaluation evaluation(engine);
    return model->next_logits(runtime.device(), example());
  }

  Runtime runtime{{.threads = 1}};
  ModelFiles files;
  std::int32_t first;
  std::unique_ptr<CausalLm> model;
  Engine engine;
};

TEST_CASE("new tokens start from the mean row, in spare rows or in new ones") {
  const ModelFiles files(model_path(GENERATE("gpt2", "llama", "gemma4")).string());
  const std::unique_ptr<CausalLm> before = load_model(files);
  const std::int64_t rows = before->config().vocab_size;
  const std::int64_t first = rows - GENERATE(0, 1, 5);
  const std::unique_ptr<CausalLm> after = load_model(files, {.new_tokens = {.first = first, .end = first + 2}});
  CHECK(after->config().vocab_size == std::max(rows, first + 2));
  for (std::size_t i = 0; i < token_tables(*before).size(); ++i) {
    const Parameter old_table = token_tables(*before)[i].layer->table();
    const Parameter table = token_tables(*after)[i].layer->table();
    std::vector<float> mean(table.shape()[1]);
    for (std::int64_t row = 0; row < first; ++row) {
      const std::vector<float> values = initial_row(old_table, row);
      CHECK(initial_row(table, row) == values);
      for (std::size_t k = 0; k < mean.size(); ++k) mean[k] += values[k] / static_cast<float>(first);
    }
    CHECK(largest_gap(initial_row(table, first), mean) < 1e-6);
    CHECK(largest_gap(initial_row(table, first + 1), mean) < 1e-6);
    for (std::int64_t row = first + 2; row < rows; ++row) CHECK(initial_row(table, row) == initial_row(old_table, row));
  }
}

TEST_CASE("a checkpoint from before some rows trained apart loads as the model that it was") {
  const ModelFiles files(model_path(GENERATE("gpt2", "llama")).string());
  const auto lora = GENERATE(std::optional<LoraOptions>(), std::optional(LoraOptions{.rank = 2}));
  const Runtime runtime({.threads = 1});
  const TempDir folder;
  const Tokens lengths = {12};
  const auto logits = [&](const Tokens& apart) {
    const std::unique_ptr<CausalLm> model = load_model(files, {.dropout = 0, .lora = lora});
    train_token_rows(*model, apart);
    Engine engine(runtime, *model, {.precision = Precision::FP32, .learning_rate = apart.empty() ? 0.01 : 0.1});
    engine.backward(
        model->loss(runtime.device(), {.tokens = kTwoExamples, .labels = kTwoExamples, .lengths = lengths}));
    engine.step();
    if (apart.empty()) {
      engine.save(folder.path());
    } else {
      engine.load(folder.path());
    }
    const Engine::Evaluation evaluation(engine);
    return model->next_logits(runtime.device(), kTwoExamples);
  };
  const std::vector<float> saved = logits({});
  CHECK(largest_gap(logits({kTwoExamples[0], kTwoExamples[5]}), saved) < 1e-5);
}

TEST_CASE("rows that train apart get the gradient that they would in their tables") {
  const ModelFiles files(model_path(GENERATE("gpt2", "llama", "gemma4")).string());
  const std::string way = GENERATE("loss", "log_probabilities", "logits");
  const Runtime runtime({.threads = 1});
  // With this epsilon, an update is in proportion to the gradient.
  const auto step = [&](const Tokens& ids) {
    const std::unique_ptr<CausalLm> model = load_model(files, {.dropout = 0});
    train_token_rows(*model, ids);
    Engine engine(runtime, *model,
                  {.precision = Precision::FP32, .learning_rate = 1, .adam_epsilon = 10, .max_grad_norm = 0});
    const Tokens lengths = {12};
    const TokenBatch batch{.tokens = kTwoExamples, .labels = kTwoExamples, .lengths = lengths};
    const Device& device = runtime.device();
    if (way == "loss") engine.backward(model->loss(device, batch));
    if (way == "log_probabilities") engine.backward(sum_loss(-model->log_probabilities(device, batch)));
    if (way == "logits")
      engine.backward(
          cross_entropy(model->logits(device, batch), Tensor::from_host(device, {12}, shifted_labels(batch))));
    engine.step();
    const TempDir folder;
    export_model(runtime, *model, engine, {*model, files}, {.folder = folder.path(), .dtype = DType::F32});
    return read_tensors(folder.path() / kWeightsFile);
  };
  const HostTensors apart = step({3, 9, 10, 11, 40});
  const HostTensors expected = step({});
  REQUIRE(apart.size() == expected.size());
  for (const auto& [name, tensor] : expected) {
    CAPTURE(way, name);
    CHECK(largest_gap(apart.at(name).values, tensor.values) < 1e-5);
  }
}

TEST_CASE("a run with new tokens computes what its saved result and its checkpoint do") {
  const auto [name, modules] = GENERATE(table<std::string, std::optional<Modules>>({
      {"gpt2", std::nullopt},
      {"gemma4", std::nullopt},
      {"gemma3_vision", std::nullopt},
      {"gpt2", Modules{}},
      {"gpt2", Modules{"lm_head", "ln_f", "mlp.c_fc"}},
      {"opt_post_norm", Modules{}},
      {"llama", Modules{}},
      {"llama", Modules{"lm_head", "norm"}},
      {"qwen3", Modules{"embed_tokens", "layers.0"}},
      {"gemma4", Modules{}},
      {"gemma3_vision", Modules{"norm"}},
  }));
  CAPTURE(name, modules.value_or(Modules{"all"}));
  Grown run(name, modules ? std::optional(LoraOptions{.rank = 2, .modules_to_save = *modules}) : std::nullopt,
            {.precision = Precision::FP32, .learning_rate = 0.01});
  const std::vector<float> before = run.logits();
  for (int step = 0; step < 3; ++step) run.step();
  REQUIRE(largest_gap(run.logits(), before) > 0.01);

  const TempDir dir;
  const ExportSource source(*run.model, run.files);
  const ExportOptions saved{.folder = dir.path() / "saved", .dtype = DType::F32};
  export_model(run.runtime, *run.model, run.engine, source, saved);
  CHECK(read_model_config(ModelFiles(saved.folder.string())).vocab_size == run.first + 2);
  CHECK(largest_gap(Loaded(saved.folder).logits(run.example()), run.logits()) < 1e-4);

  convert(saved.folder, {.folder = dir.path() / "merged", .dtype = DType::F32});
  CHECK(largest_gap(Loaded(dir.path() / "merged").logits(run.example()), run.logits()) < 1e-4);
  run.engine.save(dir.path() / "checkpoint", export_attachments(*run.model, source, saved));
  convert_checkpoint(open_checkpoint(dir.path() / "checkpoint"), {},
                     {.folder = dir.path() / "exported", .dtype = DType::F32});
  CHECK(read_file(dir.path() / "exported" / kWeightsFile) == read_file(dir.path() / "merged" / kWeightsFile));
}

TEST_CASE("new rows learn at a rate at which nothing else does, and their tables stay frozen") {
  Grown run("gpt2", LoraOptions{.rank = 2},
            {.precision = GENERATE(Precision::FP8, Precision::BF16, Precision::FP16), .learning_rate = 1e-9}, {});
  const double first_loss = run.step();
  for (int step = 0; step < 40; ++step) run.step();
  CHECK(run.step() < 0.9 * first_loss);

  const TempDir folder;
  export_model(run.runtime, *run.model, run.engine, {*run.model, run.files}, {.folder = folder.path()});
  CHECK(run.model->head_weight().impl().frozen);
  CHECK(read_json(folder.path() / kAdapterConfigFile).at("trainable_token_indices") ==
        Json{{"wte", {run.first, run.first + 1}}});
  const HostTensors tensors = read_tensors(folder.path() / kAdapterWeightsFile);
  CHECK(tensors.at("base_model.model.transformer.wte.token_adapter.trainable_tokens_delta").shape ==
        Shape{2, run.model->hidden_size()});
  const std::vector<float>& b = tensors.at("base_model.model.transformer.h.0.mlp.c_fc.lora_B.weight").values;
  CHECK(largest_gap(b, std::vector<float>(b.size())) < 1e-6);
}

TEST_CASE("an adapter that has only the head of a tied model unties it") {
  const TempDir adapter;
  Loaded loaded(model_path("gpt2"), {.lora = LoraOptions{.rank = 2, .modules_to_save = {"lm_head"}}});
  save(loaded, {.folder = adapter.path()});
  CHECK(read_json(adapter.path() / kAdapterConfigFile).at("modules_to_save") == Json{"lm_head", "transformer.wte"});
  CHECK(has_tied_head(*Loaded(adapter.path()).model));

  // As PEFT would save it, with a head that has doubled.
  HostTensors tensors = read_tensors(adapter.path() / kAdapterWeightsFile);
  REQUIRE(tensors.erase("base_model.model.transformer.wte.weight") == 1);
  for (float& value : tensors.at("base_model.model.lm_head.weight").values) value *= 2;
  const ModelCopy scratch;
  scratch.set_weights(tensors);
  adapter.write(kAdapterWeightsFile, read_file(scratch.path() / kWeightsFile));
  std::vector<float> doubled = loaded.logits();
  for (float& logit : doubled) logit *= 2;
  const TempDir merged;
  convert(adapter.path(), {.folder = merged.path()});
  CHECK(largest_gap(Loaded(adapter.path()).logits(), doubled) < 1e-5);
  CHECK(largest_gap(Loaded(merged.path()).logits(), doubled) < 1e-5);
}

TEST_CASE("modules to save and token indices that cannot work are refused") {
  const ModelFiles files(model_path("qwen2").string());
  const auto saving = [&](const Modules& names) {
    return load_model(files, {.lora = LoraOptions{.modules_to_save = names}});
  };
  CHECK_THROWS_WITH(saving({"head_lm"}), mentions("'head_lm'") && mentions("embed_tokens"));
  CHECK_THROWS_WITH(saving({"q_proj", "k_proj"}), mentions("v_proj is fused"));
  CHECK_THROWS_WITH(saving({"layers"}), mentions("name fewer"));

  const Grown run("qwen2", LoraOptions(), kFp32);
  const TempDir adapter;
  export_model(run.runtime, *run.model, run.engine, {*run.model, run.files}, {.folder = adapter.path()});
  const auto [indices, problem] = GENERATE(table<std::string, std::string>({
      {"[1, 2]", "has the shape [3, 16]"},
      {"[1, 2, -3]", "list of token ids"},
      {"[1, 2, 99999999999]", "list of token ids"},
      {"null", "trainable_token_indices"},
  }));
  Json config = read_json(adapter.path() / kAdapterConfigFile);
  config["trainable_token_indices"] = Json::parse(indices);
  adapter.write(kAdapterConfigFile, config.dump());
  CHECK_THROWS_WITH(Loaded(adapter.path()), mentions(problem));
}

}  // namespace
}  // namespace fp8train::test
