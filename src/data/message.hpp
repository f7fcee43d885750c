// One message of a conversation, in any of the spellings that data sets use.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "data/remarks.hpp"
#include "data/row.hpp"

namespace fp8train::data {

inline constexpr std::string_view kAssistant = "assistant";

struct Message {
  /// With "role", "content", "reasoning_content" and "tool_calls" as templates expect them, and any other keys.
  OrderedJson json;
  /// False if a flag such as `weight: 0` leaves it out of training.
  bool is_trainable = true;
};

Message read_message(const Row& message, Remarks& remarks);

}  // namespace fp8train::data
