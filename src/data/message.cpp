#include "data/message.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "data/foreign_rows.hpp"
#include "io/ascii.hpp"
#include "text/conversation.hpp"

namespace fp8train::data {
namespace {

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

std::string role_of(const Row& message, Remarks& remarks) {
  const bool is_sharegpt = !message.has("role") && message.has("from");
  std::string role = message.text(is_sharegpt ? "from" : "role");
  const std::string speaker = ascii::lower(ascii::trim(role));
  for (const auto& [name, usual] : kRoles) {
    if (speaker == name) return std::string(usual);
  }
  if (is_sharegpt) message.reject(fmt::format("'from' is '{:.40}', but must be system, human, gpt or tool", role));
  remarks[Remark::kUnknownRole].insert(role);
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
struct Speech {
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

  void add_content(const Row& message, std::string_view key, Remarks& remarks) {
    if (!message.has_list(key)) {
      text = message.text(key);
      return;
    }
    text.emplace();
    const auto parts = message.list(key);
    for (const OrderedJson& item : *parts) {
      const Row part = message.part(item, "a part of a message");
      add_part(part);
      for (const std::string& unread : part.unread_keys()) remarks[Remark::kUnusedKey].insert(unread);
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

}  // namespace

Message read_message(const Row& message, Remarks& remarks) {
  refuse_media(message);
  std::string role = role_of(message, remarks);
  const std::string_view content_key = !message.has("content") && message.has("value") ? "value" : "content";
  Speech speech;
  if (role == kCaller && message.is_filled(content_key)) {
    speech.add_functions(message, content_key);
  } else if (message.has(content_key)) {
    speech.add_content(message, content_key, remarks);
  }
  if (role == kCaller) role = kAssistant;
  speech.add_reasoning(message);
  if (message.is_filled("tool_calls")) {
    const auto calls = message.list("tool_calls");
    speech.calls.insert(speech.calls.end(), calls->begin(), calls->end());
  }
  if (message.has_items("function_call") && !speech.has_call(*message.structure("function_call")))
    speech.add_functions(message, "function_call");
  if (!speech.text && speech.calls.empty()) speech.text = speech.reasoning.empty() ? message.text(content_key) : "";

  const std::optional<bool> flag = training_flag(message);
  if (flag.value_or(false) && role != kAssistant) remarks[Remark::kNotAnAnswer].insert(role);

  OrderedJson::object_t usual;
  OrderedJson::object_t::Container& fields = usual;  // Adding to the object itself would search it each time.
  fields.emplace_back("role", role);
  if (speech.text || message.json().contains("content"))
    fields.emplace_back("content", speech.text ? OrderedJson(*std::move(speech.text)) : OrderedJson());
  if (!speech.reasoning.empty()) fields.emplace_back(kReasoningKeys[0], std::move(speech.reasoning));
  if (!speech.calls.empty()) fields.emplace_back("tool_calls", std::move(speech.calls));
  // The rest is for the template. Exports from tables fill absent keys with nulls, which go.
  for (const Row::Field* field : message.unread_fields()) fields.push_back(*field);
  return {.json = std::move(usual), .is_trainable = flag.value_or(true)};
}

}  // namespace fp8train::data
