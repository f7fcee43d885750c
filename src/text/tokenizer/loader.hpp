// Putting a tokenizer together from the files in a model's folder, as transformers does.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "io/json.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace fp8train::text {

/// Throws InputError. Whatever would change the ids and is not implemented is refused by name.
Pipeline read_tokenizer_folder(const std::filesystem::path& folder);

/// Everything but the added and named tokens, on which other files have a say.
Pipeline read_tokenizer_json(const JsonFields& root);

enum class Spelling { Bytes, Characters };

/// Reads the "model" of a tokenizer.json.
void read_bpe_model(const JsonFields& model, Spelling spelling, Pipeline& pipeline);

/// Reads a byte-level vocab.json and merges.txt.
void read_bpe_files(const std::filesystem::path& vocab, const std::filesystem::path& merges, Pipeline& pipeline);

/// Errors name `key` of `fields`.
TokenId read_id(const nlohmann::json& id, const JsonFields& fields, std::string_view key);
[[noreturn]] void refuse(const JsonFields& fields, std::string_view key);
/// Refuses a setting unless it is absent or has the one value that is supported.
void require_value(const JsonFields& fields, std::string_view key, const nlohmann::json& supported);

/// An absent file is an empty object.
struct TokenSources {
  JsonFields tokenizer_json;  ///< tokenizer.json
  JsonFields config;          ///< tokenizer_config.json
  JsonFields special_tokens;  ///< special_tokens_map.json
  JsonFields added_tokens;    ///< added_tokens.json
  JsonFields model;           ///< config.json
  JsonFields defaults;        ///< Named tokens of the tokenizer's class.
};

/// Completes a pipeline that has its vocabulary and its normalizer.
void read_special_tokens(const TokenSources& sources, Pipeline& pipeline);

}  // namespace fp8train::text

namespace fp8train::tokenizer_class {

// transformers builds a tokenizer from a class as well as from files. These are the classes that change the result.
inline constexpr std::string_view kGpt2 = "GPT2Tokenizer";
inline constexpr std::string_view kQwen2 = "Qwen2Tokenizer";
inline constexpr std::string_view kLlama = "LlamaTokenizer";

/// The class that AutoTokenizer chooses, given tokenizer_config.json and config.json. Empty for its generic one.
inline std::string of(const JsonFields& config, const JsonFields& model) {
  const auto type = model.get_or<std::string>("model_type", "");
  if (type == "mistral") return "";
  if (type == "qwen2") return std::string(kQwen2);
  auto name = config.get_or("tokenizer_class", model.get_or<std::string>("tokenizer_class", ""));
  if (name.ends_with("Fast")) name.resize(name.rfind("Fast"));
  if (!name.empty()) return name;
  return std::string(type == "gpt2" || type == "opt" ? kGpt2 : type == "qwen3" ? kQwen2 : "");
}

/// The tokens that a class has where no file mentions them.
inline Json default_tokens(std::string_view name) {
  constexpr const char* kEnd = "<|endoftext|>";
  if (name == kGpt2) return {{"bos_token", kEnd}, {"eos_token", kEnd}, {"unk_token", kEnd}};
  if (name == kQwen2) return {{"eos_token", kEnd}, {"pad_token", kEnd}, {"unk_token", kEnd}};
  if (name == kLlama) return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  return Json::object();
}

}  // namespace fp8train::tokenizer_class
