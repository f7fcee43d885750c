// From a conversation to the examples that train each of its answers in full.
#pragma once

#include <cstddef>

#include "text/chat/template.hpp"
#include "text/chat/turns.hpp"

namespace fp8train::text {

/// Of all the text that is rendered for one conversation, which grows with the square of its turns if it is split.
inline constexpr std::size_t kMaxRenderedBytes = std::size_t{256} << 20;

/// A supervised turn that the template shortens when later ones follow ends an example of its own. One whose reasoning
/// or context the template writes only while it is generated is its generation prompt and then its own text. Throws
/// InputError if the template has no place for a tool, a call, or a part of a supervised turn.
EncodedConversation encode_conversation(const Conversation& conversation, const ChatRenderer& renderer,
                                        const TurnFormat& format, const Tokenizer& tokenizer);

}  // namespace fp8train::text
