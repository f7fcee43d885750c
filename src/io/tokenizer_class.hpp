// transformers builds a tokenizer from a class as well as from files. These are the classes that change the result.
#pragma once

#include <string>
#include <string_view>

#include "io/json.hpp"

namespace fp8train::tokenizer_class {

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
