// Rows that are conversations, or are made into one.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/check.hpp"
#include "data/message.hpp"
#include "data/row_encoder.hpp"
#include "io/ascii.hpp"

namespace fp8train::data {
namespace {

constexpr std::string_view kVariablesKey = "chat_template_kwargs";

/// A table's cells are strings. One such string may be the text to learn, but two are a conversation.
bool both_spell_messages(const Row& row, FormatKeys keys) {
  return std::ranges::all_of(std::array{keys.first, keys.second}, [&](std::string_view key) {
    const OrderedJson* value = row.peek(key);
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

/// Null if there are none. OpenAI's older files list bare `functions`.
std::shared_ptr<const OrderedJson> tools_of(const Row& row) {
  if (row.has_items("tools")) return row.list("tools");
  if (!row.has_items("functions")) return nullptr;
  const std::shared_ptr<const OrderedJson> functions = row.list("functions");
  auto tools = std::make_shared<OrderedJson>(OrderedJson::array());
  for (const OrderedJson& function : *functions) tools->push_back({{"type", "function"}, {"function", function}});
  return tools;
}

bool says_nothing(const OrderedJson& message) {
  return !message.contains("tool_calls") && !message.contains(kReasoningKeys[0]) &&
         is_blank_text(message["content"].get_ref<const std::string&>());
}

/// Whether the assistant's messages under a key are answers to learn, or what came before those.
enum class Use { kTrained, kContext };

class Chat {
 public:
  explicit Chat(const Row& row) : row_(row) {}

  void add_turn(std::string_view role, std::string content) {
    add({{"role", role}, {"content", std::move(content)}}, Use::kTrained);
  }

  void add_messages(std::string_view key, Use use) {
    const std::shared_ptr<const OrderedJson> list = row_.list(key);
    if (list->empty()) row_.reject(fmt::format("'{}' has no messages", key));
    for (std::size_t i = 0; i < list->size(); ++i) {
      Message message = read_message(row_.part((*list)[i], fmt::format("message {} of '{}'", i + 1, key)), remarks_);
      add(std::move(message.json), message.is_trainable ? use : Use::kContext);
    }
  }

  /// Some data sets' answers are whole conversations, which begin with the prompt, perhaps after a system message.
  void drop_repeated_prompt(std::ptrdiff_t prompt_size) {
    const auto answer = messages_.begin() + prompt_size;
    const bool adds_system = (*answer)["role"] == "system" && messages_.front()["role"] != "system";
    const std::ptrdiff_t repeated = prompt_size + (adds_system ? 1 : 0);
    if (messages_.end() - answer <= repeated || !std::equal(messages_.begin(), answer, answer + (adds_system ? 1 : 0)))
      return;
    messages_.erase(messages_.begin(), answer);
    is_context_.erase(is_context_.begin(), is_context_.begin() + prompt_size);
    std::fill_n(is_context_.begin(), repeated, true);
  }

  std::ptrdiff_t size() const { return std::ssize(messages_); }

  /// Alpaca's earlier turns.
  void add_history() {
    if (!row_.is_filled("history")) return;
    const std::shared_ptr<const OrderedJson> pairs = row_.list("history");
    for (const OrderedJson& pair : *pairs) {
      if (!pair.is_array() || pair.size() != 2) row_.reject("'history' must be a list of [request, answer] pairs");
      add_turn("user", row_.text_of(pair[0], "history"));
      add_turn(kAssistant, row_.text_of(pair[1], "history"));
    }
  }

  EncodedRow encode(RowEncoder& encoder) && {
    add_system_prompt();
    EncodedConversation conversation = apply_template(encoder);
    conversation.unused_keys.erase("tool_call_id");  // It only pairs a result with its call.
    if (!conversation.unused_keys.empty()) remarks_[Remark::kUnusedKey].merge(conversation.unused_keys);
    if (!conversation.left_out.empty()) remarks_[Remark::kLeftOut].merge(conversation.left_out);
    if (conversation.examples.size() > 1) remarks_.try_emplace(Remark::kSplit);

    EncodedRow encoded{.remarks = std::move(remarks_)};
    for (auto& [ids, supervised] : conversation.examples) {
      Example example{.input_ids = ids, .labels = std::move(ids)};
      for (std::size_t i = 0; i < supervised.size(); ++i) {
        if (!supervised[i]) example.labels[i] = kIgnoreLabel;
      }
      encoded.examples.push_back(std::move(example));
    }
    return encoded;
  }

 private:
  void add(OrderedJson message, Use use) {
    const bool is_blank_answer = use == Use::kTrained && message["role"] == kAssistant && says_nothing(message);
    if (is_blank_answer) remarks_.try_emplace(Remark::kBlankAnswer);
    is_context_.push_back(use == Use::kContext || is_blank_answer);
    messages_.push_back(std::move(message));
  }

  /// Beside a system message that differs, the row's `system` stays unread, and so is named.
  void add_system_prompt() {
    if (!row_.is_filled("system")) return;
    if (messages_.front()["role"] != "system") {
      messages_.insert(messages_.begin(), OrderedJson{{"role", "system"}, {"content", row_.text("system")}});
      is_context_.insert(is_context_.begin(), true);
    } else if (messages_.front()["content"] == *row_.peek("system")) {
      row_.text("system");  // The message stands for it, so it counts as read.
    }
  }

  EncodedConversation apply_template(RowEncoder& encoder) const {
    const std::shared_ptr<const OrderedJson> tools = tools_of(row_);
    const auto variables = row_.is_filled(kVariablesKey) ? row_.structure(kVariablesKey) : nullptr;
    const auto apply = [&](const OrderedJson& messages) {
      return encoder.apply_template(
          row_.place(),
          {.messages = messages, .tools = tools.get(), .variables = variables.get(), .is_context = is_context_});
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

  const Row& row_;
  OrderedJson messages_ = OrderedJson::array();
  std::vector<bool> is_context_;
  Remarks remarks_;
};

}  // namespace

bool is_conversation(const Row& row, FormatKeys keys) {
  const auto is_extra = [&](std::string_view key) {
    return row.has_key(key) && key != ascii::lower(keys.first) && key != ascii::lower(keys.second);
  };
  return row.has_list(keys.first) || row.has_list(keys.second) || both_spell_messages(row, keys) ||
         is_extra("system") || is_extra("tools") || is_extra(kVariablesKey);
}

EncodedRow encode_chat_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  Chat chat(row);
  const auto add = [&](std::string_view key, std::string_view role, Use use) {
    if (row.has_list(key) || both_spell_messages(row, keys)) {
      chat.add_messages(key, use);
    } else {
      chat.add_turn(role, row.text(key));
    }
  };
  if (keys.second.empty()) {
    chat.add_messages(keys.first, Use::kTrained);
  } else {
    add(keys.first, "user", Use::kContext);
    const std::ptrdiff_t prompt_size = chat.size();
    add(keys.second, kAssistant, Use::kTrained);
    chat.drop_repeated_prompt(prompt_size);
  }
  return std::move(chat).encode(encoder);
}

EncodedRow encode_instruction_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  std::string request = row.text(keys.first);
  for (const std::string_view key : {"input", "context"}) {
    if (row.is_filled(key)) request += "\n\n" + row.text(key);
  }
  Chat chat(row);
  chat.add_history();
  chat.add_turn("user", std::move(request));
  chat.add_turn(kAssistant, row.text(keys.second));
  return std::move(chat).encode(encoder);
}

}  // namespace fp8train::data
