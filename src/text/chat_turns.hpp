// Finding the assistant's turns in a rendered conversation.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "text/chat_format.hpp"

namespace fp8train::text {

/// Renders the first `count` messages of the same conversation, with the generation prompt.
using PromptRenderer = std::function<RenderedChat(std::size_t count)>;

/// The bytes that a model would write for the assistant's messages that are wanted: from where a prompt would end,
/// through whatever ends the turn.
std::vector<ByteRange> find_assistant_turns(const RenderedChat& chat, const std::vector<bool>& is_wanted,
                                            const TurnFormat& format, const Tokenizer& tokenizer,
                                            const PromptRenderer& render_prompt);

}  // namespace fp8train::text
