// How a model is asked here, as llama.cpp must be told it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "hub/companion_files.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace fp8train::gguf {

/// For a model that was trained on plain prompts. Without any template, llama.cpp's chats would wrap them in ChatML.
inline constexpr std::string_view kPlainTemplate = "{%- for message in messages %}{{- message.content }}{%- endfor %}";

struct ChatPrompting {
  /// The templates, each after the variables that it gets here and would not get there.
  std::string source;
  std::optional<std::string> tool_source;
  TokenId first_token = 0;  ///< Of a prompt.
  std::optional<TokenId> end_of_turn;
};

/// Nothing if the model in `folder` has no chat template, or was trained on plain prompts.
std::optional<ChatPrompting> read_chat_prompting(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                                                 const PromptFormat& format);

}  // namespace fp8train::gguf
