#include "text/chat/renderer.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "core/check.hpp"
#include "io/json.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/unicode.hpp"

namespace fp8train::text {
namespace {

using jinja::Value;

/// A template's bounds grow with its input, so that no conversation is too long for a legitimate one.
constexpr std::uint64_t kBaseSteps = 5'000'000;
constexpr std::uint64_t kStepsPerByte = 8;
constexpr std::size_t kBaseOutput = 1 << 20;
constexpr std::size_t kOutputPerByte = 64;
/// What a value counts for, beside its text.
constexpr std::size_t kBytesPerValue = 8;

/// Turns JSON into a template's values, and gives each string an origin.
class Converter {
 public:
  Converter(jinja::Budget& budget, RenderedChat& chat) : budget_(budget), chat_(chat) {}

  std::size_t input_bytes() const { return input_bytes_; }

  Value tools(const OrderedJson* list) {
    if (list == nullptr || list->is_null()) return Value::none();
    if (!list->is_array() ||
        !std::all_of(list->begin(), list->end(), [](const auto& tool) { return tool.is_object(); }))
      fail<InputError>("the tools must be a list of objects");
    return each_apart(*list, {});
  }

  /// Its strings count as the template's own.
  Value variable(const OrderedJson& json) { return convert(json, std::nullopt); }

  Value messages(const OrderedJson& list, std::size_t count) {
    if (!list.is_array() || list.empty()) fail<InputError>("the messages must be a list of one or more");
    jinja::Values values;
    for (std::size_t i = 0; i < std::min(count, list.size()); ++i) values.push_back(message(list[i], i));
    return Value::list(budget_, std::move(values));
  }

 private:
  Value message(const OrderedJson& object, std::size_t index) {
    const auto role = object.find("role");
    if (role == object.end() || !role->is_string())
      fail<InputError>("message {} must be an object whose 'role' is a string", index + 1);
    MessageSummary& summary = chat_.messages.emplace_back(MessageSummary{.role = role->get<std::string>()});
    jinja::Dict dict;
    for (const auto& [key, field] : object.get_ref<const OrderedJson::object_t&>()) {
      const Value value = field_of(key, field, index);
      if (is_calls(key) && value.truthy()) summary.has_tool_calls = true;
      dict.set(budget_, Value::string(text_of(key)), value);
    }
    if (const Value* found = dict.find(kReasoningKeys[0])) {
      const Value reasoning = *found;
      for (const std::string_view key : kReasoningKeys) dict.set(budget_, Value::string(key), reasoning);
    }
    return Value::dict(budget_, std::move(dict));
  }

  static bool is_calls(std::string_view key) { return key == "tool_calls" || key == "function_call"; }

  Value field_of(const std::string& key, const OrderedJson& json, std::size_t message) {
    if (key == "role" || key == "name") return convert(json, std::nullopt);
    if (key == "content") return convert(json, Part{message, Field::kContent});
    if (key == kReasoningKeys[0]) return convert(json, Part{message, Field::kReasoning});
    if (is_calls(key)) return each_apart(json, {message, Field::kCall});
    return convert(json, Part{.message = message, .field = Field::kOther, .key = key});
  }

  /// Makes each item of a list a part of its own.
  Value each_apart(const OrderedJson& json, Part part) {
    if (!json.is_array()) return convert(json, part);
    jinja::Values items;
    for (; part.item < json.size(); ++part.item) items.push_back(convert(json[part.item], part));
    return Value::list(budget_, std::move(items));
  }

  jinja::Text text_of(const std::string& bytes) {
    if (valid_utf8_prefix(bytes) < bytes.size()) fail<InputError>("the conversation is not valid UTF-8");
    input_bytes_ += bytes.size();
    return jinja::Text(bytes);
  }

  Value convert(const OrderedJson& json, const std::optional<Part>& part) {
    input_bytes_ += kBytesPerValue;
    if (json.is_string()) {
      jinja::Text text = text_of(json.get_ref<const std::string&>());
      if (!part) return Value::string(std::move(text));
      text.mark_from(0, static_cast<int>(chat_.origins.size()));
      chat_.origins.push_back({*part, Value::string(std::move(text))});
      return chat_.origins.back().value;
    }
    if (json.is_array()) {
      jinja::Values items;
      for (const OrderedJson& item : json) items.push_back(convert(item, part));
      return Value::list(budget_, std::move(items));
    }
    if (json.is_object()) {
      jinja::Dict dict;
      for (const auto& [key, item] : json.get_ref<const OrderedJson::object_t&>()) {
        const bool is_arguments = part && part->field == Field::kCall && key == "arguments";
        dict.set(budget_, Value::string(text_of(key)),
                 convert(item, is_arguments ? Part{part->message, Field::kArguments, part->item} : part));
      }
      return Value::dict(budget_, std::move(dict));
    }
    if (json.is_boolean()) return Value::boolean(json.get<bool>());
    if (json.is_number_float()) return Value::real(json.get<double>());
    if (json.is_number_unsigned() && !std::in_range<std::int64_t>(json.get<std::uint64_t>()))
      fail<InputError>("the integer {} is too large for a chat template; write it as a string",
                       json.get<std::uint64_t>());
    return json.is_number() ? Value::integer(json.get<std::int64_t>()) : Value::none();
  }

  jinja::Budget& budget_;
  RenderedChat& chat_;
  std::size_t input_bytes_ = 0;
};

/// Takes the conversions that Python and C treat alike, whatever the time zone.
std::string format_time(jinja::Budget& budget, const std::string& format, const std::tm& time) {
  constexpr std::string_view kConversions = "%aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY";
  budget.spend(format.size());
  std::string text;
  for (std::size_t i = 0; i < format.size(); ++i) {
    if (format[i] != '%') {
      text += format[i];
      continue;
    }
    const std::string conversion = format.substr(i, format[i + 1] == '-' ? 3 : 2);
    if (conversion.size() < 2 || kConversions.find(conversion.back()) == std::string_view::npos)
      jinja::refuse("strftime_now: '{}' is not supported", replace_invalid_utf8(conversion));
    std::array<char, 64> buffer{};
    text.append(buffer.data(), std::strftime(buffer.data(), buffer.size(), conversion.c_str(), &time));
    i += conversion.size() - 1;
  }
  return text;
}

}  // namespace

RenderedChat ChatRenderer::render(const Conversation& conversation, Ending ending, std::size_t count) const {
  RenderedChat chat;
  jinja::Budget unlimited;  // The input's size is bounded already.
  Converter converter(unlimited, chat);
  jinja::Objects objects(unlimited);
  jinja::Dict variables;
  const auto set = [&](std::string_view name, Value value) {
    variables.set(unlimited, Value::string(name), std::move(value));
  };
  set("messages", converter.messages(conversation.messages, count));
  set("tools", converter.tools(conversation.tools));
  set("documents", Value::none());
  set("add_generation_prompt", Value::boolean(ending == Ending::kGenerationPrompt));
  set("strftime_now", objects.function([this](jinja::Budget& budget, const jinja::Arguments& arguments) {
    return Value::string(format_time(budget, jinja::unpack(budget, arguments, {{"format"}})[0].as_string(), now));
  }));
  for (const auto& [name, token] : named_tokens) set(name, Value::string(token));
  if (conversation.variables != nullptr) {
    for (const auto& [name, value] : conversation.variables->get_ref<const OrderedJson::object_t&>())
      set(name, converter.variable(value));
  }

  chat.text = source.render(variables, kBaseSteps + kStepsPerByte * converter.input_bytes());
  if (const std::size_t limit = kBaseOutput + kOutputPerByte * converter.input_bytes(); chat.text.size() > limit)
    fail<InputError>("{}: the template writes {} bytes, and this conversation allows {}", source.name(),
                     chat.text.size(), limit);
  return chat;
}

}  // namespace fp8train::text
