// How a model is asked here, as llama.cpp must be told it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/tokenizer.hpp"

namespace fp8train::gguf {

struct ChatPrompting {
  /// The templates, each after the variables that it gets here and would not get there.
  std::string source;
  std::optional<std::string> tool_source;
  TokenId first_token = 0;  ///< Of a prompt.
  std::optional<TokenId> end_of_turn;
};

/// Nothing if the model in `folder` has no chat template, or was trained on plain prompts.
std::optional<ChatPrompting> read_chat_prompting(const std::filesystem::path& folder, const Tokenizer& tokenizer);

}  // namespace fp8train::gguf
