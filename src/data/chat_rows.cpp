// Rows that are conversations, or are made into one.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/check.hpp"
#include "data/row_encoder.hpp"
#include "io/ascii.hpp"

namespace fp8train::data {
namespace {

constexpr std::string_view kAssistant = "assistant";

/// ShareGPT's speakers, and the roles that they are.
constexpr std::pair<std::string_view, std::string_view> kRoles[] = {
    {"system", "system"}, {"user", "user"},        {"human", "user"},   {"assistant", kAssistant},
    {"gpt", kAssistant},  {"chatgpt", kAssistant}, {"bot", kAssistant}, {"model", kAssistant},
    {"tool", "tool"},     {"observation", "tool"}};

std::string role_of(const Row& message) {
  const bool is_sharegpt = !message.has("role") && message.has("from");
  std::string role = message.text(is_sharegpt ? "from" : "role");
  for (const auto& [name, usual] : kRoles) {
    if (ascii::lower(role) == name) return std::string(usual);
  }
  if (is_sharegpt) message.reject(fmt::format("'from' is '{:.40}', but must be system, human, gpt or tool", role));
  return role;  // The template may know it.
}

bool holds_list(const Row& row, std::string_view key) {
  const OrderedJson* value = row.find(key);
  return value != nullptr && value->is_array();
}

/// A table's cells are strings. One such string may be the text to learn, but two are a conversation.
bool both_spell_messages(const Row& row, FormatKeys keys) {
  return std::ranges::all_of(std::array{keys.first, keys.second}, [&](std::string_view key) {
    const OrderedJson* value = row.find(key);
    if (value == nullptr || !value->is_string()) return false;
    std::string_view text = value->get_ref<const std::string&>();
    for (const std::string_view allowed : {"[", "{", "\"'"}) {
      text = ascii::trim(text);
      if (text.find_first_of(allowed) != 0) return false;
      text.remove_prefix(1);
    }
    const std::string_view name = text.substr(0, text.find_first_of("\"'"));
    return name == "role" || name == "content";
  });
}

/// Content may be a list of parts, as in OpenAI's API.
std::string content_of(const Row& message, std::string_view key) {
  if (!holds_list(message, key)) return message.text(key);
  std::string text;
  for (const OrderedJson& item : *message.find(key)) {
    const Row part = message.part(item, "a part of a message");
    if (!part.has("text"))
      part.reject(fmt::format("only text can be trained on, and its keys are {}", part.describe_keys()));
    text += part.text("text");
  }
  return text;
}

/// With "role" and "content" as templates expect them. Exports from tables fill absent keys with nulls, and absent
/// calls with an empty list, which go.
OrderedJson usual_message(const Row& message) {
  const std::string_view content_key = !message.has("content") && message.has("value") ? "value" : "content";
  OrderedJson::object_t usual;
  OrderedJson::object_t::Container& fields = usual;  // Adding to the object itself would search it each time.
  fields.reserve(message.json().size() + 2);
  fields.emplace_back("role", role_of(message));
  if (message.has(content_key) || !message.has("tool_calls")) {
    fields.emplace_back("content", content_of(message, content_key));
  } else if (message.json().contains("content")) {
    fields.emplace_back("content", nullptr);
  }
  for (const auto& [key, value] : message.json().get_ref<const OrderedJson::object_t&>()) {
    const std::string name = ascii::lower(key);
    const bool is_taken = name == "role" || name == "from" || name == "content" || name == content_key;
    const bool is_absent = value.is_null() || (name == "tool_calls" && value.empty());
    if (!is_taken && !is_absent) fields.emplace_back(name == "tool_calls" ? name : key, value);
  }
  return usual;
}

/// OpenAI's files spell a call's arguments as a string, which most templates would quote a second time.
void parse_arguments(OrderedJson& call) {
  if (!call.is_object()) return;
  OrderedJson& function = call.contains("function") ? call["function"] : call;
  const auto arguments = function.find("arguments");
  if (arguments == function.end() || !arguments->is_string()) return;
  try {
    OrderedJson parsed = parse_ordered_json(arguments->get_ref<const std::string&>(), "arguments");
    if (parsed.is_object()) *arguments = std::move(parsed);
  } catch (const InputError&) {
    return;  // Arguments that are not JSON are text.
  }
}

/// Messages as a server gives them to a template, with objects for arguments and a string for content beside calls.
OrderedJson as_served(OrderedJson messages) {
  for (OrderedJson& message : messages) {
    if (!message.contains("tool_calls")) continue;
    if (message["content"].is_null()) message["content"] = "";
    for (OrderedJson& call : message["tool_calls"]) parse_arguments(call);
  }
  return messages;
}

class Chat {
 public:
  explicit Chat(const Row& row) : row_(row) {}

  void add_turn(std::string_view role, std::string content) {
    messages_.push_back({{"role", role}, {"content", std::move(content)}});
  }

  void add_messages(std::string_view key) {
    const std::shared_ptr<const OrderedJson> list = row_.list(key);
    if (list->empty()) row_.reject(fmt::format("'{}' has no messages", key));
    for (std::size_t i = 0; i < list->size(); ++i) {
      const Row message = row_.part((*list)[i], fmt::format("message {} of '{}'", i + 1, key));
      messages_.push_back(usual_message(message));
      if (messages_.back()["role"] == kAssistant) apply_weight(message);
    }
  }

  /// Alpaca's earlier turns.
  void add_history() {
    const std::shared_ptr<const OrderedJson> pairs = row_.list("history");
    for (const OrderedJson& pair : *pairs) {
      if (!pair.is_array() || pair.size() != 2) row_.reject("'history' must be a list of [request, answer] pairs");
      add_turn("user", row_.text_of(pair[0], "history"));
      add_turn(kAssistant, row_.text_of(pair[1], "history"));
    }
  }

  Example encode(RowEncoder& encoder) {
    if (row_.is_filled("system") && messages_.front()["role"] != "system") {
      messages_.insert(messages_.begin(), OrderedJson{{"role", "system"}, {"content", row_.text("system")}});
      ++first_supervised_;
    }
    auto [ids, supervised, left_out] = apply_template(encoder);
    if (left_out) encoder.note_left_out(row_.place(), messages_[*left_out]["role"].get_ref<const std::string&>());
    Example example{.input_ids = ids, .labels = std::move(ids)};
    for (std::size_t i = 0; i < supervised.size(); ++i) {
      if (!supervised[i]) example.labels[i] = kIgnoreLabel;
    }
    return example;
  }

 private:
  EncodedConversation apply_template(RowEncoder& encoder) const {
    const std::shared_ptr<const OrderedJson> tools = row_.is_filled("tools") ? row_.list("tools") : nullptr;
    const auto apply = [&](const OrderedJson& messages) {
      return encoder.apply_template(
          row_.place(), {.messages = messages, .tools = tools.get(), .first_supervised = first_supervised_});
    };
    const auto has_calls = [](const OrderedJson& message) { return message.contains("tool_calls"); };
    if (std::none_of(messages_.begin(), messages_.end(), has_calls)) return apply(messages_);
    try {
      return apply(as_served(messages_));
    } catch (const InputError& first) {
      try {
        return apply(messages_);  // A few templates insist on OpenAI's spelling.
      } catch (const InputError&) {
        throw InputError(first.what());
      }
    }
  }

  /// OpenAI's files leave a turn out of training with a weight of 0.
  void apply_weight(const Row& message) {
    const OrderedJson* weight = message.find("weight");
    if (weight == nullptr || *weight == 1) {
      has_supervised_ = true;
    } else if (*weight == 0 && !has_supervised_) {
      first_supervised_ = messages_.size();
    } else {
      message.reject("'weight' must be 1, or 0 on turns before the first that is trained on");
    }
  }

  const Row& row_;
  OrderedJson messages_ = OrderedJson::array();
  std::size_t first_supervised_ = 0;
  bool has_supervised_ = false;
};

}  // namespace

bool holds_messages(const Row& row, FormatKeys keys) {
  return holds_list(row, keys.first) || holds_list(row, keys.second) || both_spell_messages(row, keys);
}

Example encode_chat_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  Chat chat(row);
  if (keys.second.empty()) {
    chat.add_messages(keys.first);
    return chat.encode(encoder);
  }
  for (const auto& [key, role] :
       {std::pair(keys.first, std::string_view("user")), std::pair(keys.second, kAssistant)}) {
    if (holds_list(row, key) || both_spell_messages(row, keys)) {
      chat.add_messages(key);
    } else {
      chat.add_turn(role, row.text(key));
    }
  }
  return chat.encode(encoder);
}

Example encode_instruction_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  std::string request = row.text(keys.first);
  for (const std::string_view key : {"input", "context"}) {
    if (const std::string more = row.has(key) ? row.text(key) : ""; !more.empty()) request += "\n\n" + more;
  }
  Chat chat(row);
  if (row.is_filled("history")) chat.add_history();
  chat.add_turn("user", std::move(request));
  chat.add_turn(kAssistant, row.text(keys.second));
  return chat.encode(encoder);
}

}  // namespace fp8train::data
