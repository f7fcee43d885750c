#include "hub/export.hpp"

#include <cmath>

#include "fp8train/error.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "hub/saving.hpp"
#include "io/json.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("an untrained export has the tensors of its source and its tokenizer") {
  const ModelCopy source;
  source.write("tokenizer.json", "the tokenizer");
  const TempDir dir;
  const fs::path output = dir.path() / "new/folder";
  save(Loaded(source.path()), {.folder = output});
  CHECK(read_tensors(output / kWeightsFile) == source.weights());
  CHECK(read_file(output / "tokenizer.json") == "the tokenizer");
  CHECK(read_file(output / kGenerationConfigFile) == read_file(source.path() / kGenerationConfigFile));
}

TEST_CASE("an export has its dtype in both the weights and the config") {
  const auto [dtype, tolerance] =
      GENERATE(table<DType, double>({{DType::F32, 0}, {DType::F16, 0.01}, {DType::BF16, 0.1}}));
  Loaded source(fixture_path("tied"));
  const TempDir output;
  save(source, {.folder = output.path(), .dtype = dtype});
  Loaded exported(output.path());
  CHECK(exported.model->config().dtype == dtype);
  CHECK(read_model_config(exported.files).dtype == dtype);
  CHECK(largest_gap(exported.logits(), source.logits()) <= tolerance);
}

TEST_CASE("a model from scratch is exported with its architecture and special ids") {
  const TempDir folder;
  folder.write("config.json", R"({"model_type": "gpt2", "vocab_size": 11, "n_positions": 4, "n_embd": 8, "n_head": 1,
                                  "n_layer": 1, "eos_token_id": 9})");
  save(Loaded(folder.path(), {.from_scratch = true}), {.folder = folder.path()});
  CHECK_THAT(read_file(folder.path() / kConfigFile), mentions("GPT2LMHeadModel"));
  CHECK(read_file(folder.path() / kGenerationConfigFile) == "{\n  \"eos_token_id\": 9\n}\n");
}

TEST_CASE("a model can be exported over its own folder") {
  const ModelCopy copy(GENERATE("tied", "untied"));
  copy.write("tokenizer.json", "the tokenizer");
  Loaded source(copy.path());
  save(source, {.folder = copy.path()});
  Loaded exported(copy.path());
  CHECK(exported.logits() == source.logits());
  CHECK(exported.model->config().dtype == source.model->config().dtype);
  CHECK(read_file(copy.path() / "tokenizer.json") == "the tokenizer");
}

TEST_CASE("an earlier model's shards and tokenizer do not outlive a new export") {
  const ModelCopy output("untied");
  output.write("added_tokens.json", "of the earlier model");
  output.write("stats.txt", "the user's");
  const ModelCopy folder;
  folder.write("tokenizer.json", "the tokenizer");
  Loaded source(folder.path());
  save(source, {.folder = output.path()});

  CHECK(Loaded(output.path()).logits() == source.logits());
  CHECK_FALSE(fs::exists(output.path() / kWeightsIndexFile));
  CHECK_FALSE(fs::exists(output.path() / "model-00001-of-00002.safetensors"));
  CHECK_FALSE(fs::exists(output.path() / "added_tokens.json"));
  CHECK(fs::exists(output.path() / "stats.txt"));
}

TEST_CASE("a weight too large for FP16 stops the export and changes no file") {
  const ModelCopy copy;
  HostTensors weights = copy.weights();
  weights.at("transformer.ln_f.bias").values.back() = 1e5F;
  copy.set_weights(weights);
  const auto before = files_in(copy.path());
  CHECK_THROWS_WITH(save(Loaded(copy.path()), {.folder = copy.path(), .dtype = DType::F16, .shard_bytes = 4000}),
                    mentions("transformer.ln_f.bias") && mentions("fp16"));
  CHECK(files_in(copy.path()) == before);
}

TEST_CASE("merged layers leave under the names and with the values that they came in with") {
  const fs::path source = model_path(GENERATE("opt", "qwen2"));
  const TempDir output;
  save(Loaded(source), {.folder = output.path()});
  CHECK(read_tensors(output.path() / kWeightsFile) == read_tensors(source / kWeightsFile));
}

TEST_CASE("a missing or misshapen segment is named") {
  const std::string name = "model.layers.1.self_attn.k_proj.bias";
  const ModelCopy copy(model_path("qwen2"));
  HostTensors weights = copy.weights();
  weights.at(name) = {{1}, {0}};
  if (GENERATE(false, true)) weights.erase(name);
  copy.set_weights(weights);
  CHECK_THROWS_WITH(Loaded(copy.path()), mentions(name));
}

TEST_CASE("an export over another leaves what it would have left in an empty folder") {
  const std::int64_t earlier = GENERATE(3000, 20'000, 1'000'000);
  const std::int64_t later = GENERATE(3000, 1'000'000);
  const TempDir fresh;
  const TempDir used;
  convert(fixture_path("untied"), {.folder = used.path(), .shard_bytes = earlier});
  used.write(".export.incomplete/model.safetensors", "of a killed export");
  for (const TempDir* dir : {&fresh, &used})
    convert(fixture_path("tied"), {.folder = dir->path(), .shard_bytes = later});
  CHECK(files_in(used.path()) == files_in(fresh.path()));
  CHECK(Loaded(used.path()).logits() == Loaded(fixture_path("tied")).logits());
}

TEST_CASE("shards keep to their size and the index lists every tensor") {
  constexpr std::int64_t kLimit = 8000;
  const TempDir output;
  convert(fixture_path("tied"), {.folder = output.path(), .shard_bytes = kLimit});
  std::map<fs::path, std::int64_t> bytes;
  std::int64_t total = 0;
  const StoredTensors tensors = open_weights(ModelFiles(output.path().string()));
  for (const auto& [name, tensor] : tensors) {
    CHECK((bytes[tensor.file->path()] += 4 * tensor.numel) <= kLimit);
    total += 4 * tensor.numel;
  }
  CHECK(bytes.size() > 2);
  CHECK(tensors.size() == read_tensors(fixture_path("tied") / kWeightsFile).size());
  CHECK(read_json(output.path() / kWeightsIndexFile).at("metadata").at("total_size") == total);
}

TEST_CASE("a model's link brings no private file into an export") {
  const TempDir elsewhere;
  const auto exported = [&](const std::string& target) {
    const ModelCopy source;
    source.write("own/pieces", "pieces");
    fs::create_symlink(target, source.path() / "tokenizer.model");
    const TempDir output;
    convert(source.path(), {.folder = output.path()});
    return read_file(output.path() / "tokenizer.model");
  };
  CHECK_THROWS_WITH(exported(elsewhere.write("token", "secret")), mentions("tokenizer.model is a link to"));
  CHECK(exported("own/pieces") == "pieces");
  CHECK(exported(elsewhere.write("tokenizer.model", "shared")) == "shared");
  CHECK(exported(elsewhere.write("blobs/0123abcd", "cached")) == "cached");

  const fs::path shared = elsewhere.write("blobs/45/4567cdef", "shared by repositories");
  const auto link = [&](const std::string& name, const fs::path& target) {
    fs::create_symlink(target, elsewhere.path() / name);
    return elsewhere.path() / name;
  };
  CHECK(exported(link("blobs/4567", "45/4567cdef")) == "shared by repositories");
  for (const fs::path& target : {link("private.jsonl", shared), link("blobs/89ab", "../private.jsonl"),
                                 link("blobs/cdef", "../token"), elsewhere.write("blobs/keys/secret", "secret")})
    CHECK_THROWS_WITH(exported(target), mentions("tokenizer.model is a link to"));
}

TEST_CASE("a file with a weight that is not finite is not exported") {
  const ModelCopy copy;
  HostTensors weights = copy.weights();
  weights.at("transformer.h.1.mlp.c_fc.weight").values[7] = NAN;
  copy.set_weights(weights);
  const TempDir output;
  CHECK_THROWS_WITH(convert(copy.path(), {.folder = output.path()}), mentions("h.1.mlp.c_fc.weight is not finite"));
  CHECK(fs::is_empty(output.path()));
}

TEST_CASE("the run's chat template is the only one in an export") {
  const ModelCopy source;
  const TempDir output;
  const std::string listed = R"({"chat_template": [{"name": "default", "template": "own"}, {"name": "rag"}]})";
  source.write("vocab.json", "the vocabulary");
  source.write("merges.txt", "the merges");
  source.write("tokenizer_config.json", listed);
  SECTION("the model's own stays as it is") {
    convert(source.path(), {.folder = output.path(), .chat_template = "own"});
    CHECK(read_file(output.path() / "tokenizer_config.json") == listed);
    CHECK_FALSE(fs::exists(output.path() / "chat_template.jinja"));
  }
  SECTION("another replaces it everywhere") {
    source.write("additional_chat_templates/tool_use.jinja", "own, for tools");
    convert(source.path(), {.folder = output.path()});
    REQUIRE(fs::exists(output.path() / "additional_chat_templates/tool_use.jinja"));
    convert(source.path(), {.folder = output.path(), .chat_template = "other"});
    CHECK(read_file(output.path() / "chat_template.jinja") == "other");
    CHECK(read_json(output.path() / "tokenizer_config.json").at("chat_template") == "other");
    CHECK_FALSE(fs::exists(output.path() / "additional_chat_templates/tool_use.jinja"));
  }
  CHECK(read_file(output.path() / "vocab.json") == "the vocabulary");
  CHECK(read_file(output.path() / "merges.txt") == "the merges");
}

TEST_CASE("generation stops on the end of a turn as well as on what it did") {
  const auto [given, expected] = GENERATE(table<std::string, std::string>({
      {R"({"eos_token_id": 3, "top_k": 5})", R"({"eos_token_id": [3, 7], "top_k": 5})"},
      {R"({"eos_token_id": [7, 3]})", R"({"eos_token_id": [7, 3]})"},
      {R"({"_from_model_config": true})", R"({"eos_token_id": [2, 7]})"},
  }));
  const ModelCopy source(model_path("qwen2"));
  source.write(std::string(kGenerationConfigFile), given);
  const TempDir output;
  convert(source.path(), {.folder = output.path(), .stop_tokens = {7}});
  CHECK(read_json(output.path() / kGenerationConfigFile) == Json::parse(expected));
}

TEST_CASE("an fp8 export has a scale for each block and reads back") {
  const std::string name = "model.layers.0.mlp.up_proj.weight";
  const ModelCopy source(model_path("qwen2"));
  write_llama(source, 16, 384);
  HostTensors weights = source.weights();
  std::vector<float>& values = weights.at(name).values;
  constexpr std::size_t kBlock = std::size_t{128} * 16;
  for (std::size_t i = 0; i < 2 * kBlock; ++i) values[i] *= i < kBlock ? 0 : 1e-6F;
  for (std::size_t i = 0; i < 3 * kBlock; ++i)
    weights.at("model.layers.0.mlp.down_proj.weight").values[i] *= i % 384 < 128 ? 1e-6F : 1;
  source.set_weights(weights);

  const TempDir fp8;
  convert(source.path(), {.folder = fp8.path(), .dtype = DType::E4M3});
  const StoredTensors stored = open_safetensors(fp8.path() / kWeightsFile);
  CHECK(stored.at(name).dtype_name == "F8_E4M3");
  CHECK(stored.at(name + "_scale_inv").shape == Shape{3, 1});
  CHECK(stored.at("model.embed_tokens.weight").dtype_name == "BF16");
  CHECK(read_json(fp8.path() / kConfigFile).at("quantization_config").at("modules_to_not_convert") ==
        Json{"lm_head", "model.embed_tokens", "model.layers.0.self_attn.q_proj", "model.layers.0.self_attn.k_proj",
             "model.layers.0.self_attn.v_proj"});

  const TempDir back;
  convert(fp8.path(), {.folder = back.path(), .dtype = DType::F32});
  CHECK_FALSE(read_json(back.path() / kConfigFile).contains("quantization_config"));
  for (const auto& [tensor, actual] : read_tensors(back.path() / kWeightsFile)) {
    const std::vector<float>& expected = weights.at(tensor).values;
    std::size_t wrong = 0;  // E4M3 has three bits of mantissa, and few values are small enough to lose more.
    for (std::size_t i = 0; i < expected.size(); ++i)
      wrong += std::abs(actual.values[i] - expected[i]) > std::abs(expected[i]) / 8 ? 1 : 0;
    CAPTURE(tensor);
    CHECK(wrong <= expected.size() / 200);
  }
}

TEST_CASE("layers that servers cannot read in fp8 are named") {
  const TempDir source;
  const TempDir output;
  std::string warning;
  const ExportOptions options{
      .folder = output.path(), .dtype = DType::E4M3, .on_warning = [&](const std::string& text) { warning = text; }};
  CHECK_THROWS_WITH(convert(fixture_path("tied"), options), mentions("gpt2") && mentions("Conv1D"));
  write_llama(source, 132, 16);
  CHECK_THROWS_WITH(convert(source.path(), options), mentions("no layer") && mentions("[132, 132]"));

  write_llama(source, 128, GENERATE(192, 64));  // vLLM refuses a gate that shares its block with up_proj.
  convert(source.path(), options);
  CHECK_THAT(warning, mentions(" of 4") && mentions("gate_proj"));
  CHECK(open_safetensors(output.path() / kWeightsFile).at("model.layers.0.mlp.up_proj.weight").dtype_name == "BF16");
  CHECK(open_safetensors(output.path() / kWeightsFile).at("model.layers.0.self_attn.k_proj.weight").dtype_name ==
        "F8_E4M3");
  CHECK_THAT(read_file(output.path() / kConfigFile), mentions("model.layers.0.mlp.up_proj"));
}

}  // namespace
}  // namespace fp8train::test
