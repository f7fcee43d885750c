// Finding the assistant's turns in a rendered conversation.
#pragma once

#include <cstddef>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/renderer.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace fp8train::text {

/// How a model sets its reasoning apart from its answer.
struct ReasoningTags {
  std::string_view start;
  std::string_view end;
  /// What it writes between the end and the answer.
  std::string_view gap;
};

inline constexpr ReasoningTags kThinkTags = {kThinkStart, kThinkEnd, "\n\n"};
/// Gemma 4's.
inline constexpr ReasoningTags kChannelTags = {"<|channel>thought", "<channel|>", ""};

/// How a template opens and ends an assistant's turn, learnt by rendering small conversations.
/// Whatever a template does not have, or will not show, is empty.
struct TurnFormat {
  /// What the generation prompt adds, and then the part of that which earlier turns have too.
  std::vector<std::string> headings;
  /// All that a prompt has after the user's text, such as " [/INST]".
  std::optional<std::string> after_user;
  /// What may end a turn, the likeliest first.
  std::vector<std::string> endings;
  /// What ends a turn if that is only white space.
  std::string blank_ending;
  std::optional<TokenId> end_of_turn;
  /// Those that the template knows.
  std::optional<ReasoningTags> reasoning_tags;
};

/// `variables` are as for a Conversation. They count, since one may change the generation prompt.
TurnFormat learn_turn_format(const ChatRenderer& renderer, const nlohmann::ordered_json* variables,
                             const Tokenizer& tokenizer);

/// The template's own text after the last string of the input.
std::string_view text_after_input(const RenderedChat& chat);
std::size_t common_prefix(std::string_view a, std::string_view b);

/// Renders the first `count` messages of the same conversation, with the generation prompt.
using PromptRenderer = std::function<RenderedChat(std::size_t count)>;

/// The bytes that a model would write for the assistant's messages that are wanted: from where a prompt would end,
/// through whatever ends the turn.
std::vector<ByteRange> find_assistant_turns(const RenderedChat& chat, const std::vector<bool>& is_wanted,
                                            const TurnFormat& format, const Tokenizer& tokenizer,
                                            const PromptRenderer& render_prompt);

}  // namespace fp8train::text
