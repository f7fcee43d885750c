#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "core/check.hpp"
#include "hub/gguf/architectures.hpp"
#include "hub/gguf/prompting.hpp"
#include "hub/gguf/vocabulary.hpp"
#include "hub/saving.hpp"
#include "models/family.hpp"
#include "support/catch.hpp"
#include "text/tokenizer/regex.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kGgufLetters = "abcdefghijklmnopqrstuvwxyz";
constexpr std::uint32_t kGgufEnd = 27;
constexpr std::uint32_t kGgufTurn = 28;
constexpr std::uint32_t kGgufStart = 29;

Json special_token(const std::string& content, std::size_t id) {
  return {{"id", id}, {"content", content}, {"special", true}};
}

/// A fixture with a tokenizer of 31 tokens: the letters, "ab" and four special ones.
class GgufSource : public ModelCopy {
 public:
  explicit GgufSource(const std::string& name = "llama", const std::string& changes = "{}")
      : ModelCopy(model_path(name).string()) {
    change_config(changes);
    change_config(R"({"eos_token_id": 27})");
    Json& vocab = tokenizer["model"]["vocab"];
    for (std::size_t id = 0; id < kGgufLetters.size(); ++id) vocab[std::string(1, kGgufLetters[id])] = id;
    vocab["ab"] = kGgufLetters.size();
    tokenizer["added_tokens"] = {special_token("<end>", kGgufEnd), special_token("<turn>", kGgufTurn),
                                 special_token("<start>", kGgufStart), special_token("<answer>", kGgufStart + 1)};
    write("tokenizer_config.json",
          R"({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>", "bos_token": "<start>"})");
    write("generation_config.json", "{}");
  }

  void start_texts_with_bos() {
    tokenizer["post_processor"] = Json::parse(R"({"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [29]}},
        "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}]})");
  }

  void split_at(std::string_view pattern) {
    tokenizer["pre_tokenizer"] = {{"type", "Sequence"},
                                  {"pretokenizers",
                                   {{{"type", "Split"}, {"pattern", {{"Regex", pattern}}}},
                                    {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}}}}};
  }

  void set_template(const std::string& start) const {
    write("chat_template.jinja", start + "{% for m in messages %}{{ m.content }}<turn>{% endfor %}");
  }

  fs::path export_file(ExportOptions options = {}) const {
    write("tokenizer.json", tokenizer.dump());
    options.gguf = GgufTarget{.file = path() / "out" / "model.gguf"};
    convert(path(), options);
    return options.gguf->file;
  }

  /// Under "tokenizer.ggml.", unless it is the template.
  template <class T>
  T key(const std::string& name) const {
    return std::get<T>(vocabulary().at(name == "chat_template" ? "tokenizer." + name : "tokenizer.ggml." + name));
  }

  std::string warnings() const {
    std::string all;
    vocabulary([&](const std::string& warning) { all += warning + '\n'; });
    return all;
  }

  gguf::Metadata vocabulary(const gguf::Warn& warn = [](const std::string&) {}) const {
    write("tokenizer.json", tokenizer.dump());
    return gguf::describe_vocabulary(config(), path(), warn);
  }

  ModelConfig config() const { return parse_model_config(read_file(path() / kConfigFile), "config.json"); }

  Json tokenizer = Json::parse(R"({"model": {"type": "BPE", "merges": ["a b"]},
                                   "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}})");
};

TEST_CASE("what llama.cpp would compute differently is refused by name, and nothing is written") {
  const auto [name, changes, cause] = GENERATE(table<std::string, std::string, std::string>(
      {{"opt", "{}", "does not run opt"},
       {"smollm3", "{}", "no_rope_layers"},
       {"qwen3_moe", "{}", "norm_topk_prob"},
       {"qwen3_5", "{}", "keys and values of different sizes"},
       {"gpt2", R"({"activation_function": "relu"})", "activation_function"},
       {"gemma3", R"({"layer_types": ["full_attention", "sliding_attention"]})", "irregular layer_types"},
       {"qwen2", R"({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}})", "RoPE scaling"}}));
  const GgufSource source(name, changes);
  CHECK_THROWS_WITH(source.export_file(), mentions(cause));
  CHECK(names_in(source.path() / "out").empty());
}

TEST_CASE("a GGUF file's context ends where llama.cpp would depart from the model") {
  const auto [name, key, tokens] = GENERATE(table<std::string, std::string, std::uint32_t>(
      {{"mistral", "llama.context_length", 16}, {"phi3", "phi3.context_length", 8}}));
  std::string warning;
  const gguf::ModelDescription description = gguf::describe_model(
      *build_model(GgufSource(name).config()), [&](const std::string& message) { warning = message; });
  CHECK(std::get<std::uint32_t>(description.metadata.at(key)) == tokens);
  CHECK_THAT(warning, mentions(fmt::format("context is {} tokens", tokens)));
}

TEST_CASE("a GGUF file holds the same stochastically rounded weights as a folder") {
  const GgufSource source;
  HostTensors weights = source.weights();
  for (float& value : weights.at("model.layers.1.mlp.up_proj.weight").values) value *= 1.001F;
  source.set_weights(weights);
  const std::string bytes = read_file(source.export_file({.dtype = DType::BF16}));
  CHECK(names_in(source.path() / "out") == std::vector<std::string>{"model.gguf"});
  const TempDir folder;
  convert(source.path(), {.folder = folder.path(), .dtype = DType::BF16});
  const HostTensors saved = read_tensors(folder.path() / kWeightsFile);
  std::string halves;
  for (const float value : saved.at("model.layers.1.mlp.up_proj.weight").values)
    halves.append(reinterpret_cast<const char*>(&value) + 2, 2);
  CHECK(bytes.find(halves) != std::string::npos);
}

TEST_CASE("a weight that is not finite gives no GGUF file") {
  const GgufSource source;
  HostTensors weights = source.weights();
  weights.at("lm_head.weight").values.back() = NAN;
  source.set_weights(weights);
  CHECK_THROWS_WITH(source.export_file(), mentions("lm_head.weight is not finite"));
  CHECK(names_in(source.path() / "out").empty());
}

TEST_CASE("GGUF's tokens fill the embedding, and only those that frame a text are hidden") {
  const GgufSource source;
  source.set_template("");
  source.write("generation_config.json", R"({"eos_token_id": [27, 5]})");
  const auto tokens = source.key<std::vector<std::string>>("tokens");
  const auto types = source.key<std::vector<std::int32_t>>("token_type");
  REQUIRE(tokens.size() == 53);
  CHECK(tokens[kGgufTurn] == "<turn>");
  CHECK(tokens.back() == "[PAD52]");
  CHECK(std::vector(types.begin() + 26, types.begin() + 32) == std::vector{1, 3, 3, 3, 4, 5});
  CHECK(source.key<std::vector<std::string>>("merges") == std::vector<std::string>{"a b"});
  CHECK(source.key<std::uint32_t>("eos_token_id") == kGgufEnd);
  CHECK(source.key<std::uint32_t>("eot_token_id") == kGgufTurn);
  CHECK(source.key<std::uint32_t>("eom_token_id") == 5);
}

TEST_CASE("a run's new tokens are warned of if llama.cpp knows their exact names") {
  GgufSource source;
  for (const char* token : {"<fim_x>", "<|call|>", "<PRE>", "[PAD]", "<eos>"}) {
    Json& added = source.tokenizer["added_tokens"];
    added.push_back(special_token(token, kGgufEnd + added.size()));
  }
  source.write("generation_config.json", R"({"eos_token_id": [35]})");
  const auto types = source.key<std::vector<std::int32_t>>("token_type");
  CHECK(std::vector(types.begin() + 31, types.begin() + 36) == std::vector{4, 3, 3, 3, 3});
  CHECK(source.warnings().empty());

  SmallFiles files = {{"tokenizer_config.json", read_file(source.path() / "tokenizer_config.json")}};
  add_special_tokens(files, Tokenizer(source.path()), {"<fim_x>", "<|call|>", "<PRE>", "<eos>"});
  source.write("tokenizer_config.json", files.at("tokenizer_config.json"));
  const std::string warnings = source.warnings();
  CHECK_THAT(warnings,
             mentions(R"(end a reply at the new token "<|call|>")") && mentions(R"(hide the new token "<PRE>")"));
  CHECK(std::ranges::count(warnings, '\n') == 2);
}

TEST_CASE("llama.cpp's pre-tokenizer is told from the pattern") {
  GgufSource source;
  CHECK(source.key<std::string>("pre") == "gpt-2");
  source.split_at(text::kLlama3Pattern);
  CHECK(source.key<std::string>("pre") == "dbrx");
  source.tokenizer["model"]["ignore_merges"] = true;
  CHECK(source.key<std::string>("pre") == "llama-bpe");
  source.split_at("[a-m]+");
  CHECK_THROWS_WITH(source.vocabulary(), mentions("the pattern '[a-m]+'"));
}

TEST_CASE("a vocabulary of characters gets scores in the order of its merges") {
  GgufSource source("llama", R"({"vocab_size": 300})");
  Json& model = source.tokenizer["model"];
  for (const char* token : {"<end>", "<turn>", "<start>", "<answer>", "▁", "bc", "abc"})
    model["vocab"].emplace(token, model["vocab"].size());
  model["merges"] = {"b c", "a bc", "a b", "ab c"};
  source.tokenizer["pre_tokenizer"] = {{"type", "Metaspace"}, {"prepend_scheme", "first"}, {"split", false}};
  CHECK_THROWS_WITH(source.vocabulary(), mentions("no byte_fallback"));

  model["byte_fallback"] = true;
  for (int byte = 0; byte < 256; ++byte) model["vocab"].emplace(fmt::format("<0x{:02X}>", byte), model["vocab"].size());
  const auto scores = source.key<std::vector<float>>("scores");
  CHECK(std::vector{scores[32], scores[33], scores[26]} == std::vector<float>{0, -1, -2});
  CHECK(source.key<std::vector<std::int32_t>>("token_type")[34] == 6);
  CHECK(source.key<bool>("add_space_prefix"));
  source.set_template("{{ bos_token }}");
  CHECK_FALSE(source.key<bool>("add_space_prefix"));
}

TEST_CASE("llama.cpp adds BOS only where a prompt has it here") {
  GgufSource source;
  CHECK_FALSE(source.key<bool>("add_bos_token"));
  source.start_texts_with_bos();
  CHECK(source.key<bool>("add_bos_token"));
  source.set_template("");
  CHECK_FALSE(source.key<bool>("add_bos_token"));
  source.set_template("{{ bos_token }}");
  CHECK(source.key<bool>("add_bos_token"));
}

TEST_CASE("GGUF's template has the format that the model was trained on") {
  const GgufSource source;
  source.set_template("{{ 'x' if enable_thinking }}{{ style.names[0] if style }}");
  const std::string own = read_file(source.path() / "chat_template.jinja");
  CHECK(source.key<std::string>("chat_template") == "{%- set enable_thinking = false %}\n" + own);

  const char* variables = R"({"enable_thinking": true, "style": {"names": ["a", null]}, "unused": 1})";
  source.write("generation_config.json", Json{{"fp8train_chat_template_kwargs", variables}}.dump());
  CHECK(source.key<std::string>("chat_template") ==
        "{%- set enable_thinking = true %}\n{%- set style = {\"names\": [\"a\", none]} %}\n" + own);

  source.set_template("{{ date_string }}");
  CHECK(source.key<std::string>("chat_template").starts_with("{%- set date_string = undefined %}"));

  CHECK(source.warnings().empty());
  source.write("generation_config.json", R"({"fp8train_plain_prompts": true})");
  CHECK(source.key<std::string>("chat_template") == gguf::kPlainTemplate);
  CHECK_THAT(source.warnings(), mentions("delete fp8train_plain_prompts"));
  fs::remove(source.path() / "chat_template.jinja");
  CHECK(source.warnings().empty());
}

// ---- With llama.cpp itself

bool runs_in_shell(const std::string& command) {
  return std::system(command.c_str()) == 0;  // NOLINT(bugprone-command-processor): every path is quoted.
}

std::vector<float> llama_cpp_logits(const fs::path& file, const std::string& prompt) {
  const fs::path folder = file.parent_path();
  const bool ran =
      runs_in_shell(fmt::format("llama-debug -m '{0}' -p {1} -c 256 -t 1 -ctk f32 -ctv f32 -fa off --no-warmup "
                                "--save-logits --logits-output-dir '{2}' "
                                ">'{2}/log' 2>&1",
                                file.string(), prompt, folder.string()));
  INFO(read_file(folder / "log"));
  REQUIRE(ran);
  const std::string bytes = read_file(folder / "llamacpp-model.bin");
  std::vector<float> logits(bytes.size() / sizeof(float));
  std::memcpy(logits.data(), bytes.data(), logits.size() * sizeof(float));
  return logits;
}

TEST_CASE("llama.cpp computes each family's logits from its GGUF file") {
  if (!runs_in_shell("command -v llama-debug >/dev/null")) SKIP_TEST("llama.cpp's llama-debug is not on the PATH");
  // The fixtures of these have settings that llama.cpp lacks.
  const std::string delta_net = R"({"linear_value_head_dim": 8, "initializer_range": 0.3})";
  const std::map<std::string, std::string> changes = {
      {"smollm3", R"({"no_rope_layers": [1, 1], "sliding_window": 16})"},
      {"qwen3_moe", R"({"norm_topk_prob": true})"},
      {"qwen3_5", delta_net},
      {"qwen3_5_moe", delta_net}};
  for (const std::string name : {"gpt2", "llama", "mistral", "smollm3", "phi3", "granite", "granite4", "olmo2", "olmo3",
                                 "gemma3", "gemma3_vision", "gemma4", "gemma4_moe", "gemma4_unified", "qwen2", "qwen3",
                                 "qwen3_moe", "qwen3_5", "qwen3_5_moe"}) {
    INFO(name);
    const GgufSource source(name, changes.contains(name) ? changes.at(name) : "{}");
    if (name.starts_with("qwen3_5")) save(Loaded(source.path(), {.from_scratch = true}), {.folder = source.path()});
    const std::vector<float> expected = Loaded(source.path()).logits({19, 26, 20, 11, 0, 19, 8, 14, 13, 18, 25, 16});
    const fs::path file = source.export_file({.dtype = DType::F32});
    const double spread = std::ranges::max(expected) - std::ranges::min(expected);
    CHECK(largest_gap(llama_cpp_logits(file, "tabulationszq"), expected) < 1e-3 * spread);
  }
}

}  // namespace
}  // namespace fp8train::test
