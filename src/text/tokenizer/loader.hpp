// Putting a tokenizer together from the files in a model's folder, as transformers does.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace fp8train::text {

/// Throws InputError. Whatever would change the ids and is not implemented is refused by name.
Pipeline read_tokenizer_folder(const std::filesystem::path& folder,
                               const std::vector<std::string>& additional_special_tokens = {});

// ---- Its parts

/// Everything but the added and named tokens, on which other files have a say.
Pipeline read_tokenizer_json(const JsonFields& root);

/// Reads a byte-level vocab.json and merges.txt.
void read_bpe_files(const std::filesystem::path& vocab, const std::filesystem::path& merges, Pipeline& pipeline);

/// Errors name `key` of `fields`.
TokenId read_id(const nlohmann::json& id, const JsonFields& fields, std::string_view key);
/// Refuses a setting unless it is absent or has the one value that is supported.
void require_value(const JsonFields& fields, std::string_view key, const nlohmann::json& supported);

/// An absent file is an empty object.
struct TokenSources {
  JsonFields tokenizer_json;
  JsonFields config;                    ///< tokenizer_config.json
  JsonFields special_tokens;            ///< special_tokens_map.json
  JsonFields added_tokens;              ///< added_tokens.json
  JsonFields model;                     ///< config.json
  JsonFields defaults;                  ///< Named tokens of the tokenizer's class.
  std::vector<std::string> additional;  ///< The caller's special tokens.
};

/// Completes a pipeline that has its vocabulary and its normalizer.
void read_special_tokens(const TokenSources& sources, Pipeline& pipeline);

}  // namespace fp8train::text

namespace fp8train::tokenizer_class {

// transformers builds a tokenizer from a class as well as from files. These are the classes that change the result.
inline constexpr std::string_view kGpt2 = "GPT2Tokenizer";
inline constexpr std::string_view kQwen2 = "Qwen2Tokenizer";
inline constexpr std::string_view kQwen35 = "Qwen3_5Tokenizer";
inline constexpr std::string_view kLlama = "LlamaTokenizer";
inline constexpr std::string_view kGemma = "GemmaTokenizer";

/// The class that AutoTokenizer chooses, given tokenizer_config.json and config.json. Empty for its generic one.
std::string of(const JsonFields& config, const JsonFields& model);
/// The tokens that a class has where no file mentions them.
Json default_tokens(std::string_view name);

}  // namespace fp8train::tokenizer_class
