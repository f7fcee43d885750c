#include "hub/load.hpp"
#include "fp8train/error.hpp"
#include "models/fixture.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

const std::string kEmbedding = "transformer.wte.weight";

void load(const TempDir& folder) { load_model(ModelFiles(folder.path().string())); }

TEST_CASE("a config is read without weights") {
  const TempDir folder;
  folder.write("config.json", R"({"model_type": "gpt2", "torch_dtype": "float16"})");
  folder.write("generation_config.json", R"({"eos_token_id": [7, 50256]})");
  const ModelFiles files(folder.path().string());
  const ModelConfig config = read_model_config(files);
  CHECK(config.vocab_size == 50257);
  CHECK(config.max_positions == 1024);
  CHECK(config.bos_token_id == 50256);
  CHECK(config.eos_token_ids == Tokens{50256, 7});
  CHECK(config.dtype == DType::F16);

  std::int64_t parameters = 0;
  for (const auto& named : load_model(files, {.from_scratch = true})->parameters())
    parameters += named.parameter.numel();
  CHECK(parameters == 124'439'808);
  CHECK_THROWS_WITH(load(folder), mentions("has no model.safetensors"));
}

TEST_CASE("special ids outside the vocabulary are left out") {
  const TempDir folder;
  folder.write("config.json", R"({"model_type": "gpt2", "vocab_size": 100})");
  const ModelConfig config = read_model_config(ModelFiles(folder.path().string()));
  CHECK_FALSE(config.bos_token_id.has_value());
  CHECK(config.eos_token_ids.empty());
}

TEST_CASE("a config that is wrong or not supported is refused by name") {
  const auto [changes, word] = GENERATE(table<std::string, std::string>({
      {R"({"model_type": "mamba"})", "mamba"},
      {R"({"model_type": null})", "'model_type' is missing"},
      {R"({"activation_function": "mish"})", "mish"},
      {R"({"add_cross_attention": true})", "add_cross_attention"},
      {R"({"pruned_heads": {"0": [1]}})", "pruned_heads"},
      {R"({"quantization_config": {"quant_method": "gptq"}})", "quantization_config"},
      {R"({"auto_map": {"AutoModelForCausalLM": "custom.Model"}})", "auto_map"},
      {R"({"n_head": 5})", "n_head"},
      {R"({"n_head": 0})", "n_head"},
      {R"({"n_layer": 1000000000})", "n_layer"},
      {R"({"n_embd": 16777217})", "n_embd"},
      {R"({"n_embd": 4194304, "n_head": 32768})", "more than 10000000000000 parameters"},
      {R"({"n_embd": "24"})", "n_embd"},
      {R"({"vocab_size": -1})", "vocab_size"},
      {R"({"attn_pdrop": 1})", "attn_pdrop"},
      {R"({"layer_norm_epsilon": 0})", "layer_norm_epsilon"},
      {R"({"eos_token_id": "</s>"})", "eos_token_id"},
  }));
  const ModelCopy copy;
  copy.change_config(changes);
  CHECK_THROWS_AS(load(copy), InputError);
  CHECK_THROWS_WITH(load(copy), mentions("config.json") && mentions(word));
}

TEST_CASE("a config that is far larger than any model's is refused") {
  const ModelCopy copy;
  const std::string name = GENERATE("config.json", "generation_config.json");
  std::string ids = "1";
  for (int id = 0; id < 5000; ++id) ids += ",1";
  const std::filesystem::path file = copy.write(name, R"({"model_type": "gpt2", "eos_token_id": [)" + ids + "]}");
  CHECK_THROWS_WITH(load(copy), mentions(name + ": 'eos_token_id' lists more than 4096 ids"));
  fs::resize_file(file, 17 << 20);
  CHECK_THROWS_WITH(load(copy), mentions(name + ": too large"));
}

TEST_CASE("weights that do not match the config are named") {
  const auto [changes, fault] = GENERATE(table<std::string, std::string>({
      {R"({"n_layer": 3})", "'transformer.h.2.ln_1.weight' is missing"},
      {R"({"n_layer": 1})", "no place for the weight 'transformer.h.1."},
      {R"({"n_inner": null})", "mlp.c_fc.weight' has the shape [24, 40], but config.json asks for [24, 96]"},
      {R"({"tie_word_embeddings": false})", "'lm_head.weight' is missing"},
  }));
  const ModelCopy copy;
  copy.change_config(changes);
  CHECK_THROWS_AS(load(copy), InputError);
  CHECK_THROWS_WITH(load(copy), mentions(fault));
}

TEST_CASE("a missing shard is named") {
  const ModelCopy copy("untied");
  REQUIRE(fs::remove(copy.path() / "model-00002-of-00002.safetensors"));
  CHECK_THROWS_WITH(load(copy), mentions("model-00002-of-00002.safetensors"));
}

TEST_CASE("a head that differs from the embedding is not silently tied") {
  const ModelCopy copy("untied");
  copy.change_config(R"({"tie_word_embeddings": true})");
  CHECK_THROWS_WITH(load(copy), mentions("tie_word_embeddings"));
}

TEST_CASE("the ways that tools name the weights of GPT-2 give one model") {
  const ModelCopy copy;
  const std::vector<float> expected = Loaded(copy.path()).logits();
  HostTensors weights = copy.weights();
  SECTION("no prefix and with mask buffers") {
    HostTensors old = {{"h.0.attn.bias", {{1, 1, 2, 2}, {1, 0, 1, 1}}}, {"h.0.attn.masked_bias", {{}, {-1e4F}}}};
    for (const auto& [name, tensor] : weights) old[name.substr(name.find('.') + 1)] = tensor;
    weights = old;
  }
  SECTION("a tied head that is stored twice") { weights["lm_head.weight"] = weights.at(kEmbedding); }
  SECTION("a tied head that is stored only as the head") {
    weights["lm_head.weight"] = weights.at(kEmbedding);
    weights.erase(kEmbedding);
  }
  SECTION("the head of another task") { weights["score.weight"] = {{1}, {1}}; }
  copy.set_weights(weights);
  CHECK(Loaded(copy.path()).logits() == expected);
}

TEST_CASE("the source dtype is that of the weights whatever the config says") {
  const ModelCopy copy("untied");
  copy.change_config(R"({"dtype": "float32"})");
  CHECK(load_model(ModelFiles(copy.path().string()))->config().dtype == DType::BF16);
}

}  // namespace
}  // namespace fp8train::test
