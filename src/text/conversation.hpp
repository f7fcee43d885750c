// What a chat template takes, and what it gives for training.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/token.hpp"

namespace fp8train {

/// Where a message keeps the assistant's reasoning. Templates and data sets use each of these.
inline constexpr std::string_view kReasoningKeys[] = {"reasoning_content", "reasoning", "thinking"};
/// Or it stands between these, at the start of the content.
inline constexpr std::string_view kThinkStart = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";

/// Refers to JSON that the caller keeps. Templates print objects, so the order of their keys counts.
struct Conversation {
  /// A list of objects that each have a "role". The first of kReasoningKeys reaches the template under all of them.
  const nlohmann::ordered_json& messages;
  /// A list, or null for none.
  const nlohmann::ordered_json* tools = nullptr;
  /// An object with more variables for the template, or null for none.
  const nlohmann::ordered_json* variables = nullptr;
  /// Whether each message is only context, and not supervised. Those past the end of this are not.
  std::vector<bool> is_context;
  /// Where its examples will be cut. One that would start its supervised turn after that may be left empty.
  std::int64_t max_tokens = INT64_MAX;
};

struct SupervisedTokens {
  std::vector<TokenId> ids;
  /// For each id, whether it is part of a supervised turn or ends one.
  std::vector<bool> supervised;
};

struct EncodedConversation {
  /// One, unless the template would lose text. Each supervised turn is supervised in exactly one.
  std::vector<SupervisedTokens> examples;
  /// The roles of the unsupervised messages whose text the template does not write in full.
  std::set<std::string> left_out;
  /// The keys of messages, and the variables, that the template has no use for.
  std::set<std::string> unused_keys;
};

}  // namespace fp8train
