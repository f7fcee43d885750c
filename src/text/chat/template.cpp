#include "text/chat/template.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "core/check.hpp"
#include "io/encoding.hpp"
#include "io/files.hpp"
#include "io/json.hpp"
#include "text/chat/examples.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/strings.hpp"
#include "text/unicode.hpp"

namespace fp8train {
namespace {

struct TemplateText {
  std::string source;
  /// What errors call it.
  std::string name;
};

struct ChatFiles {
  TemplateText usual;
  /// Takes the place of the usual one in conversations with tools.
  std::optional<TemplateText> for_tools;
};

constexpr const char* kChatTemplateKey = "chat_template";

/// The key holds one template, or a list of named ones.
std::optional<ChatFiles> find_in_json(const std::filesystem::path& file) {
  if (!is_file(file)) return std::nullopt;
  const Json json = read_json(file);
  const JsonFields fields(json, file.string());
  const Json* value = fields.find(kChatTemplateKey);
  if (value == nullptr) return std::nullopt;

  const std::string where = fmt::format("{}: '{}'", file.string(), kChatTemplateKey);
  if (!value->is_array()) {
    auto source = fields.get<std::string>(kChatTemplateKey);
    if (source.empty()) return std::nullopt;
    return ChatFiles{.usual = {std::move(source), where}, .for_tools = {}};
  }
  std::optional<TemplateText> usual;
  std::optional<TemplateText> for_tools;
  for (const Json& item : *value) {
    const JsonFields named(item, where);
    const auto name = named.get<std::string>("name");
    if (name != "default" && name != "tool_use") continue;
    std::optional<TemplateText>& text = name == "default" ? usual : for_tools;
    text = TemplateText{named.get<std::string>("template"), fmt::format("{} {}", where, name)};
  }
  if (!usual)
    fields.reject(kChatTemplateKey, "lists no template named \"default\"; choose one with chat_template_path");
  return ChatFiles{*std::move(usual), std::move(for_tools)};
}

TemplateText read_template_file(const std::filesystem::path& file) {
  return {read_file(file, jinja::kMaxSourceBytes), file.string()};
}

std::optional<ChatFiles> find_chat_files(const std::filesystem::path& folder) {
  if (is_file(folder / kChatTemplateFile)) {
    ChatFiles files{.usual = read_template_file(folder / kChatTemplateFile), .for_tools = {}};
    if (is_file(folder / kToolTemplateFile)) files.for_tools = read_template_file(folder / kToolTemplateFile);
    return files;
  }
  if (auto files = find_in_json(folder / kTokenizerConfigFile)) return files;
  return find_in_json(folder / kChatTemplateJsonFile);
}

/// The part of both templates of ours that writes a message's content.
constexpr std::string_view kContent = R"(    {%- if message.content is string %}
        {{- message.content }}
    {%- elif message.content is sequence and message.content is not mapping %}
        {%- for part in message.content %}
            {{- part.text if part.text is string else raise_exception("a part of a message is not text") }}
        {%- endfor %}
    {%- elif message.content is not none %}
        {{- message.content | tojson }}
    {%- endif %}
)";

constexpr std::string_view kBuiltInStart = R"({%- if eos_token is undefined %}
    {{- raise_exception("the tokenizer names no EOS token to end an answer with") }}
{%- endif %}
{%- if tools %}
    {{- "Tools:\n" ~ tools | map("tojson") | join("\n") ~ "\n\n" }}
{%- endif %}
{%- for message in messages %}
    {{- ("" if loop.first else "\n\n") ~ message.role | capitalize ~ ":\n" }}
)";

constexpr std::string_view kBuiltInEnd = R"(    {%- for call in message.tool_calls or [] %}
        {{- ("\n" if message.content or not loop.first else "") ~ "Call: " ~ (call.function or call) | tojson }}
    {%- endfor %}
    {%- if message.role == "assistant" %}
        {{- eos_token }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- "\n\nAssistant:\n" }}
{%- endif %}
)";

constexpr std::string_view kChatMlStart = R"({%- if tools %}
    {{- "<|im_start|>system\nTools:\n" ~ tools | map("tojson") | join("\n") ~ "<|im_end|>\n" }}
{%- endif %}
{%- for message in messages %}
    {{- "<|im_start|>" ~ message.role ~ "\n" }}
)";

constexpr std::string_view kChatMlEnd = R"(    {%- for call in message.tool_calls or [] %}
        {{- ("\n" if message.content or not loop.first else "") ~ "<tool_call>\n" }}
        {{- (call.function or call) | tojson ~ "\n</tool_call>" }}
    {%- endfor %}
    {{- "<|im_end|>\n" }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- "<|im_start|>assistant\n" }}
{%- endif %}
)";

/// It starts with BOS if the tokenizer's texts do.
ChatFiles own_template(std::string name, std::string_view start, std::string_view end, const Tokenizer& tokenizer) {
  const std::vector<TokenId> around_nothing = tokenizer.encode("");
  const bool starts_with_bos = !around_nothing.empty() && around_nothing.front() == tokenizer.bos_id();
  return {.usual = {fmt::format("{}{}{}{}", starts_with_bos ? "{{- bos_token }}\n" : "", start, kContent, end),
                    std::move(name)}};
}

using Day = std::chrono::year_month_day;
constexpr int kFirstTmYear = 1900;

Day today() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return std::chrono::year(local.tm_year + kFirstTmYear) / (local.tm_mon + 1) / local.tm_mday;
}

std::string spell(const Day& day) {
  return fmt::format("{:04}-{:02}-{:02}", int{day.year()}, unsigned{day.month()}, unsigned{day.day()});
}

Day parse_day(std::string_view text) {
  const auto number = [&](std::size_t at, std::size_t size) {
    int value = 0;
    if (at + size <= text.size()) std::from_chars(text.data() + at, text.data() + at + size, value);
    return value;
  };
  const Day day = std::chrono::year(number(0, 4)) / number(5, 2) / number(8, 2);
  if (!day.ok() || spell(day) != text) fail<InputError>("a chat template's date must be YYYY-MM-DD, not '{}'", text);
  return day;
}

std::tm midnight(const Day& day) {
  const std::time_t seconds = std::chrono::sys_seconds(std::chrono::sys_days(day)).time_since_epoch().count();
  std::tm time{};
  gmtime_r(&seconds, &time);
  return time;
}

/// A template that is parsed when it is first needed, so that a fault in it stops only those who use it.
class LazyTemplate {
 public:
  LazyTemplate(TemplateText text, Tokenizer tokenizer, const Day& day)
      : text_(std::move(text)), tokenizer_(std::move(tokenizer)), day_(day) {}

  /// Not as a part of a longer name: "thinking" is not in "enable_thinking".
  bool mentions(std::string_view word) const {
    const std::string& source = text_.source;
    const auto is_in_name = [&](std::size_t at) {
      return at < source.size() && (std::isalnum(static_cast<unsigned char>(source[at])) != 0 || source[at] == '_');
    };
    for (std::size_t at = source.find(word); at != std::string::npos; at = source.find(word, at + 1))
      if (!is_in_name(at - 1) && !is_in_name(at + word.size())) return true;
    return false;
  }

  const text::ChatRenderer& renderer() const {
    const std::scoped_lock lock(parsing_);
    if (!renderer_)
      renderer_ =
          text::ChatRenderer{jinja::Template(text_.source, text_.name), named_tokens(tokenizer_), midnight(day_)};
    return *renderer_;
  }

  text::TurnFormat format(const OrderedJson& variables) const {
    constexpr std::size_t kMostFormatsKept = 64;
    const std::string key = variables.dump();
    const std::scoped_lock lock(learning_);
    if (const auto known = formats_.find(key); known != formats_.end()) return known->second;
    text::TurnFormat format = text::learn_turn_format(renderer(), &variables, tokenizer_);
    const auto has = [&](std::string_view tag) { return text_.source.find(tag) != std::string::npos; };
    for (const text::ReasoningTags& tags : {text::kChannelTags, text::kThinkTags})
      if (has(tags.start) || has(tags.end)) format.reasoning_tags = tags;
    if (formats_.size() < kMostFormatsKept) formats_.emplace(key, format);
    return format;
  }

 private:
  TemplateText text_;
  Tokenizer tokenizer_;
  Day day_;
  mutable std::mutex parsing_;
  mutable std::optional<text::ChatRenderer> renderer_;
  mutable std::mutex learning_;
  /// By the text of their variables.
  mutable std::map<std::string, text::TurnFormat> formats_;
};

/// `variables`, and in preference to them `more`.
OrderedJson merge_variables(OrderedJson variables, const OrderedJson* more) {
  constexpr std::size_t kMostVariables = 256;
  if (more == nullptr) return variables;
  if (!more->is_object() || more->size() > kMostVariables)
    fail<InputError>("chat_template_kwargs must be an object of at most {} variables", kMostVariables);
  for (const char* name : {"messages", "tools", "add_generation_prompt"}) {
    if (more->contains(name))
      fail<InputError>("chat_template_kwargs cannot set '{}', which comes from the conversation; remove it", name);
  }
  for (const auto& [name, value] : more->items())
    if (!value.is_null() || !variables.contains(name)) variables[name] = value;  // Tables fill absent keys with nulls.
  return variables;
}

/// The template ends each answer, so one that ends itself would teach the token twice. Nothing if none does.
std::optional<OrderedJson> without_own_endings(const OrderedJson& messages, std::string_view ending) {
  std::optional<OrderedJson> changed;
  for (std::size_t i = 0; messages.is_array() && i < messages.size(); ++i) {
    const OrderedJson& message = messages[i];
    const auto content = message.find("content");
    if (content == message.end() || !content->is_string() || message.value("role", OrderedJson()) != "assistant")
      continue;
    const std::string_view text = jinja::strip_end(content->get_ref<const std::string&>());
    if (!text.ends_with(ending)) continue;
    if (!changed) changed.emplace(messages);
    (*changed)[i]["content"] = text.substr(0, text.size() - ending.size());
  }
  return changed;
}

/// Whether only the template's source can tell if it reads a message's field. Strings are traced as they are written.
bool is_untraced(const std::string& key, const OrderedJson& value, const OrderedJson& role) {
  if (key == "name") return role != "tool";  // That of a result only pairs it with its call.
  return key != "content" && (value.is_boolean() || value.is_number() || (value.is_array() && key != "tool_calls"));
}

}  // namespace

struct ChatTemplate::State {
  State(ChatFiles chat_files, Tokenizer model_tokenizer, const Day& date = today(),
        OrderedJson own_variables = OrderedJson::object())
      : files(std::move(chat_files)),
        tokenizer(std::move(model_tokenizer)),
        day(date),
        variables(std::move(own_variables)),
        usual(files.usual, tokenizer, day) {
    if (files.for_tools) for_tools.emplace(*files.for_tools, tokenizer, day);
  }

  const LazyTemplate& serving(const Conversation& conversation) const {
    return for_tools && conversation.tools != nullptr && !conversation.tools->is_null() ? *for_tools : usual;
  }

  bool mentions(std::string_view word) const {
    return usual.mentions(word) || (for_tools && for_tools->mentions(word));
  }

  ChatFiles files;
  Tokenizer tokenizer;
  Day day;
  OrderedJson variables;
  LazyTemplate usual;
  std::optional<LazyTemplate> for_tools;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

std::optional<ChatTemplate> ChatTemplate::find(const std::filesystem::path& folder, const Tokenizer& tokenizer) {
  auto files = find_chat_files(folder);
  if (!files) return std::nullopt;
  return ChatTemplate(std::make_shared<State>(*std::move(files), tokenizer));
}

ChatTemplate ChatTemplate::from_file(const std::filesystem::path& file, const Tokenizer& tokenizer) {
  TemplateText usual = read_template_file(file);
  usual.source = decode_text(usual.source, usual.name);
  auto state = std::make_shared<State>(ChatFiles{.usual = std::move(usual)}, tokenizer);
  state->usual.renderer();
  return ChatTemplate(std::move(state));
}

ChatTemplate ChatTemplate::built_in(const Tokenizer& tokenizer) {
  return ChatTemplate(std::make_shared<State>(
      own_template("the built-in chat template", kBuiltInStart, kBuiltInEnd, tokenizer), tokenizer));
}

ChatTemplate ChatTemplate::chatml(const Tokenizer& tokenizer) {
  return ChatTemplate(std::make_shared<State>(own_template("ChatML", kChatMlStart, kChatMlEnd, tokenizer), tokenizer));
}

ChatTemplate ChatTemplate::choose(const std::filesystem::path& folder, const std::filesystem::path& file,
                                  const Tokenizer& tokenizer) {
  if (!file.empty()) return from_file(file, tokenizer);
  if (auto own = find(folder, tokenizer)) return *std::move(own);
  return built_in(tokenizer);
}

const std::string& ChatTemplate::source() const { return state_->files.usual.source; }
const std::string& ChatTemplate::name() const { return state_->files.usual.name; }

ChatTemplate ChatTemplate::with_variables(std::string_view json) const {
  if (json.empty()) return *this;
  const OrderedJson variables = parse_ordered_json(json, "chat_template_kwargs");
  return ChatTemplate(std::make_shared<State>(state_->files, state_->tokenizer, state_->day,
                                              merge_variables(state_->variables, &variables)));
}

std::optional<std::string> ChatTemplate::date() const {
  if (!state_->mentions("strftime_now")) return std::nullopt;
  return spell(state_->day);
}

std::string ChatTemplate::current_date() { return spell(today()); }

ChatTemplate ChatTemplate::on_date(std::string_view date) const {
  return ChatTemplate(std::make_shared<State>(state_->files, state_->tokenizer, parse_day(date), state_->variables));
}

std::string ChatTemplate::identity() const {
  std::string identity;
  const auto add = [&](std::string_view part) { identity += fmt::format("{}:{}", part.size(), part); };
  add(source());
  add(state_->files.for_tools ? state_->files.for_tools->source : "");
  add(date().value_or(""));
  add(state_->variables.dump());
  for (const auto& [name, token] : named_tokens(state_->tokenizer)) add(fmt::format("{}={}", name, token));
  return identity;
}

EncodedConversation ChatTemplate::encode(const Conversation& conversation) const {
  const OrderedJson variables = merge_variables(state_->variables, conversation.variables);
  const LazyTemplate& chosen = state_->serving(conversation);
  const text::TurnFormat format = chosen.format(variables);
  const std::optional<OrderedJson> trimmed =
      format.end_of_turn ? without_own_endings(conversation.messages, state_->tokenizer.bytes_of(*format.end_of_turn))
                         : std::nullopt;
  EncodedConversation encoded =
      text::encode_conversation({trimmed ? *trimmed : conversation.messages, conversation.tools, &variables,
                                 conversation.is_context, conversation.max_tokens},
                                chosen.renderer(), format, state_->tokenizer);
  for (const OrderedJson& message : conversation.messages) {
    for (const auto& [key, value] : message.items())
      if (is_untraced(key, value, message["role"]) && !state_->mentions(key)) encoded.unused_keys.insert(key);
  }
  for (const auto& variable : variables.items())
    if (!state_->mentions(variable.key())) encoded.unused_keys.insert("chat_template_kwargs." + variable.key());
  return encoded;
}

std::vector<TokenId> ChatTemplate::encode_prompt(const Conversation& conversation) const {
  const OrderedJson variables = merge_variables(state_->variables, conversation.variables);
  const text::RenderedChat chat =
      state_->serving(conversation)
          .renderer()
          .render({conversation.messages, conversation.tools, &variables}, text::Ending::kGenerationPrompt);
  return state_->tokenizer.encode(chat.text.str(), {.add_special_tokens = false});
}

std::vector<TokenId> ChatTemplate::encode_prompt(std::string_view user, std::string_view system) const {
  OrderedJson messages = OrderedJson::array();
  if (!system.empty()) messages.push_back({{"role", "system"}, {"content", system}});
  messages.push_back({{"role", "user"}, {"content", user}});
  return encode_prompt({.messages = messages});
}

std::optional<TokenId> ChatTemplate::end_of_turn() const {
  try {
    return state_->usual.format(state_->variables).end_of_turn;
  } catch (const InputError&) {
    return std::nullopt;  // No turn was written with a template that does not parse.
  }
}

}  // namespace fp8train
