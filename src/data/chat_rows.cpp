// Rows that are conversations, or are made into one, with messages in any of the spellings that data sets use.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/check.hpp"
#include "data/question.hpp"
#include "data/row.hpp"
#include "data/row_encoder.hpp"
#include "io/ascii.hpp"
#include "text/chat/template.hpp"

namespace fp8train::data {
namespace {

constexpr std::string_view kAssistant = "assistant";

struct Message {
  /// With "role", "content", "reasoning_content" and "tool_calls" as templates expect them, and any other keys.
  OrderedJson json;
  /// False if a flag such as `weight: 0` leaves it out of training.
  bool is_trainable = true;
};

/// ShareGPT's speaker of a message whose text is the JSON of the assistant's tool calls.
constexpr std::string_view kCaller = "function_call";

/// The speakers of data sets, and the roles that they are.
constexpr std::pair<std::string_view, std::string_view> kRoles[] = {
    {"system", "system"},      {"developer", "developer"}, {"user", "user"},        {"human", "user"},
    {"assistant", kAssistant}, {"gpt", kAssistant},        {"chatgpt", kAssistant}, {"bot", kAssistant},
    {"model", kAssistant},     {"ai", kAssistant},         {kCaller, kCaller},      {"tool_call", kCaller},
    {"tool", "tool"},          {"observation", "tool"},    {"function", "tool"},    {"function_response", "tool"},
    {"tool_response", "tool"}, {"ipython", "ipython"}};

/// The keys that say whether a message is trained on, and the value with which it is.
constexpr std::pair<std::string_view, bool> kTrainingFlags[] = {
    {"weight", true}, {"train", true},       {"training", true},  {"trainable", true},
    {"loss", true},   {"loss_weight", true}, {"loss_mask", true}, {"masked", false}};

std::string role_of(const Row& message, RowWarnings& warnings) {
  const bool is_sharegpt = !message.has("role") && message.has("from");
  std::string role = message.text(is_sharegpt ? "from" : "role");
  const std::string speaker = ascii::lower(ascii::trim(role));
  for (const auto& [name, usual] : kRoles) {
    if (speaker == name) return std::string(usual);
  }
  if (is_sharegpt) message.reject(fmt::format("'from' is '{:.40}', but must be system, human, gpt or tool", role));
  warnings[RowWarning::kUnknownRole].insert(role);
  return role;  // The template may know it.
}

/// Nothing if the message has no flag. Of several, one that leaves it out decides.
std::optional<bool> training_flag(const Row& message) {
  for (const std::string_view key : {"train_detail", "training_detail"}) {
    if (message.has_items(key))
      message.reject(fmt::format("'{}' masks parts of a message, which only 'input_ids' with 'labels' can do", key));
  }
  std::optional<bool> is_trained;
  for (const auto& [key, trained_if] : kTrainingFlags) {
    if (!message.is_filled(key)) continue;
    const bool agrees = message.flag(key) == trained_if;
    is_trained = is_trained.value_or(true) && agrees;
  }
  return is_trained;
}

/// What a message says, gathered from its keys and from the parts of its content.
struct MessageParts {
  std::optional<std::string> text;
  std::string reasoning;
  OrderedJson calls = OrderedJson::array();

  /// One or more bare {"name", "arguments"}, or the text of that.
  void add_functions(const Row& holder, std::string_view key) {
    const auto functions = holder.structure(key);
    for (const OrderedJson& function : functions->is_array() ? *functions : OrderedJson::array({*functions})) {
      if (!function.contains("name") && !function.contains("function"))
        holder.reject(fmt::format("'{}' must hold tool calls that each have a 'name' and 'arguments'", key));
      calls.push_back(function.contains("name") ? OrderedJson{{"type", "function"}, {"function", function}} : function);
    }
  }

  bool has_call(const OrderedJson& function) const {
    return std::any_of(calls.begin(), calls.end(), [&](const OrderedJson& call) {
      return call.contains("function") && call["function"] == function;
    });
  }

  /// A part of a list of content, as in OpenAI's API.
  void add_part(const Row& part) {
    const std::string type = part.has("type") ? part.text("type") : "text";
    const bool is_text = type.ends_with("text");
    const bool is_reasoning = type == "reasoning" || type == "thinking";
    for (const std::string_view key : {std::string_view("text"), {"value"}, {"content"}, {type}}) {
      if (!part.has(key)) continue;
      if (type == "tool_call") return add_functions(part, key);
      if (!is_text && !is_reasoning) break;
      (is_text ? *text : reasoning) += part.text(key);
      return;
    }
    part.reject(fmt::format("only text can be trained on, but its type is '{:.40}' and its keys are {}", type,
                            part.describe_keys()));
  }

  void add_content(const Row& message, std::string_view key, RowWarnings& warnings) {
    if (!message.has_list(key)) {
      text = message.text(key);
      return;
    }
    text.emplace();
    const auto items = message.list(key);
    for (const OrderedJson& item : *items) {
      const Row part = message.part(item, "a part of a message");
      add_part(part);
      for (const std::string& unread : part.unread_keys()) warnings[RowWarning::kUnusedKey].insert(unread);
    }
  }

  std::string_view reasoning_in_text() const {
    const std::string_view all = text ? ascii::trim(*text) : std::string_view();
    const std::size_t end = all.find(kThinkEnd);
    if (!all.starts_with(kThinkStart) || end == std::string_view::npos) return {};
    return all.substr(kThinkStart.size(), end - kThinkStart.size());
  }

  void add_reasoning(const Row& message) {
    for (const std::string_view key : kReasoningKeys) {
      const std::string more = message.has(key) && !message.peek(key)->is_boolean() ? message.text(key) : "";
      const std::string_view known = ascii::trim(reasoning.empty() ? reasoning_in_text() : std::string_view(reasoning));
      if (is_blank_text(more) || ascii::trim(more) == known) continue;
      if (!known.empty()) message.reject(fmt::format("'{}' is a second, different reasoning; keep one", key));
      reasoning = more;
    }
  }
};

Message read_message(const Row& message, RowWarnings& warnings) {
  refuse_media(message);
  std::string role = role_of(message, warnings);
  const std::string_view content_key = !message.has("content") && message.has("value") ? "value" : "content";
  MessageParts parts;
  if (role == kCaller && message.is_filled(content_key)) {
    parts.add_functions(message, content_key);
  } else if (message.has(content_key)) {
    parts.add_content(message, content_key, warnings);
  }
  if (role == kCaller) role = kAssistant;
  parts.add_reasoning(message);
  if (message.is_filled("tool_calls")) {
    const auto calls = message.list("tool_calls");
    parts.calls.insert(parts.calls.end(), calls->begin(), calls->end());
  }
  if (message.has_items("function_call") && !parts.has_call(*message.structure("function_call")))
    parts.add_functions(message, "function_call");
  if (!parts.text && parts.calls.empty()) parts.text = parts.reasoning.empty() ? message.text(content_key) : "";

  const std::optional<bool> flag = training_flag(message);
  if (flag.value_or(false) && role != kAssistant) warnings[RowWarning::kNotAnAnswer].insert(role);

  OrderedJson::object_t usual;
  OrderedJson::object_t::Container& fields = usual;  // Adding to the object itself would search it each time.
  fields.emplace_back("role", role);
  if (parts.text || message.json().contains("content"))
    fields.emplace_back("content", parts.text ? OrderedJson(*std::move(parts.text)) : OrderedJson());
  if (!parts.reasoning.empty()) fields.emplace_back(kReasoningKeys[0], std::move(parts.reasoning));
  if (!parts.calls.empty()) fields.emplace_back("tool_calls", std::move(parts.calls));
  // The rest is for the template. Exports from tables fill absent keys with nulls, which go.
  for (const Row::Field* field : message.unread_fields()) fields.push_back(*field);
  return {.json = std::move(usual), .is_trainable = flag.value_or(true)};
}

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

/// apply(messages), in the spelling of tool calls that the template takes.
template <class Apply>
auto in_accepted_spelling(const OrderedJson& messages, const Apply& apply) {
  const auto has_calls = [](const OrderedJson& message) { return message.contains("tool_calls"); };
  if (std::none_of(messages.begin(), messages.end(), has_calls)) return apply(messages);
  try {
    return apply(as_served(messages));
  } catch (const InputError& first) {
    try {
      return apply(messages);  // A few templates insist on OpenAI's spelling.
    } catch (const InputError&) {
      throw InputError(first.what());
    }
  }
}

std::shared_ptr<const OrderedJson> variables_of(const Row& row) {
  return row.is_filled(kVariablesKey) ? row.structure(kVariablesKey) : nullptr;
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
      Message message = read_message(row_.part((*list)[i], fmt::format("message {} of '{}'", i + 1, key)), warnings_);
      add(std::move(message.json), message.is_trainable ? use : Use::kContext);
    }
  }

  /// Some data sets' answers are entire conversations, which begin with the prompt, perhaps after a system message.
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
    if (!conversation.unused_keys.empty()) warnings_[RowWarning::kUnusedKey].merge(conversation.unused_keys);
    if (!conversation.left_out.empty()) warnings_[RowWarning::kLeftOut].merge(conversation.left_out);
    if (conversation.examples.size() > 1) warnings_.try_emplace(RowWarning::kSplit);

    EncodedRow encoded{.warnings = std::move(warnings_)};
    for (auto& [ids, supervised] : conversation.examples) {
      Example example{.input_ids = ids, .labels = std::move(ids)};
      for (std::size_t i = 0; i < supervised.size(); ++i) {
        if (!supervised[i]) example.labels[i] = kIgnoreLabel;
      }
      encoded.examples.push_back(std::move(example));
    }
    return encoded;
  }

  Question ask() && {
    add_system_prompt();
    Question question{.tools = tools_of(row_), .variables = variables_of(row_)};
    if (const OrderedJson& last = messages_.back(); last["role"] == kAssistant) {
      if (!last.contains("tool_calls") && !says_nothing(last)) question.answer = last["content"].get<std::string>();
      messages_.erase(messages_.size() - 1);
    }
    if (messages_.empty()) row_.reject("there is nothing to ask: the row has only an answer");
    question.messages = std::move(messages_);
    return question;
  }

 private:
  void add(OrderedJson message, Use use) {
    const bool is_blank_answer = use == Use::kTrained && message["role"] == kAssistant && says_nothing(message);
    if (is_blank_answer) warnings_.try_emplace(RowWarning::kBlankAnswer);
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
    const std::shared_ptr<const OrderedJson> variables = variables_of(row_);
    return in_accepted_spelling(messages_, [&](const OrderedJson& messages) {
      return encoder.apply_template(
          row_.place(),
          {.messages = messages, .tools = tools.get(), .variables = variables.get(), .is_context = is_context_});
    });
  }

  const Row& row_;
  OrderedJson messages_ = OrderedJson::array();
  std::vector<bool> is_context_;
  RowWarnings warnings_;
};

/// What a row may lack when it is asked, and must have when it is trained on.
enum class LastAnswer { kRequired, kOptional };

Chat read_chat_row(const Row& row, FormatKeys keys, LastAnswer answer) {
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
    return chat;
  }
  const bool has_answer = answer == LastAnswer::kRequired || row.is_filled(keys.second);
  if (!has_answer) keys.second = keys.first;  // The prompt alone then tells whether a table's cell spells messages.
  add(keys.first, "user", Use::kContext);
  if (!has_answer) return chat;
  const std::ptrdiff_t prompt_size = chat.size();
  add(keys.second, kAssistant, Use::kTrained);
  chat.drop_repeated_prompt(prompt_size);
  return chat;
}

Chat read_instruction_row(const Row& row, FormatKeys keys, LastAnswer answer) {
  std::string request = row.text(keys.first);
  for (const std::string_view key : {"input", "context"}) {
    if (key != keys.first && row.is_filled(key)) request += "\n\n" + row.text(key);
  }
  Chat chat(row);
  chat.add_history();
  chat.add_turn("user", std::move(request));
  // A data set's list of accepted answers is no reason to leave its question unasked.
  const bool is_text = row.has(keys.second) && !row.peek(keys.second)->is_structured();
  if (answer == LastAnswer::kRequired || is_text) chat.add_turn(kAssistant, row.text(keys.second));
  return chat;
}

}  // namespace

bool is_conversation(const Row& row, FormatKeys keys) {
  const auto is_extra = [&](std::string_view key) {
    return row.has_key(key) && key != ascii::lower(keys.first) && key != ascii::lower(keys.second);
  };
  return row.has_list(keys.first) || row.has_list(keys.second) || both_spell_messages(row, keys) ||
         is_extra("system") || is_extra("tools") || is_extra(kVariablesKey);
}

EncodedRow encode_chat_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  return read_chat_row(row, keys, LastAnswer::kRequired).encode(encoder);
}

EncodedRow encode_instruction_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  return read_instruction_row(row, keys, LastAnswer::kRequired).encode(encoder);
}

Question ask_chat_row(const Row& row, FormatKeys keys, RowEncoder& /*encoder*/) {
  return read_chat_row(row, keys, LastAnswer::kOptional).ask();
}

Question ask_instruction_row(const Row& row, FormatKeys keys, RowEncoder& /*encoder*/) {
  return read_instruction_row(row, keys, LastAnswer::kOptional).ask();
}

std::vector<TokenId> Question::encode(const ChatTemplate& chat) const {
  return in_accepted_spelling(messages, [&](const OrderedJson& spelt) {
    return chat.encode_prompt({.messages = spelt, .tools = tools.get(), .variables = variables.get()});
  });
}

}  // namespace fp8train::data
