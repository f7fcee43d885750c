// What a template has left out of a conversation.
#pragma once

#include <vector>

#include "text/chat_renderer.hpp"

namespace fp8train::text {

/// The parts of the input that have text of which nothing is written, and any content or reasoning that is written
/// only in part. White space does not count. They are in the order of their messages, with the tools last.
std::vector<Part> find_omissions(const RenderedChat& chat);

}  // namespace fp8train::text
