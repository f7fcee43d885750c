#include "text/chat_template.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <ctime>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/check.hpp"
#include "io/encoding.hpp"
#include "io/ordered_json.hpp"
#include "text/chat_files.hpp"
#include "text/chat_turns.hpp"
#include "text/unicode.hpp"

namespace fp8train {
namespace {

constexpr std::string_view kBuiltIn = R"({%- if eos_token is undefined %}
    {{- raise_exception("the tokenizer names no EOS token to end an answer with") }}
{%- endif %}
{%- if tools %}
    {{- "Tools:\n" ~ tools | map("tojson") | join("\n") ~ "\n\n" }}
{%- endif %}
{%- for message in messages %}
    {{- ("" if loop.first else "\n\n") ~ message.role | capitalize ~ ":\n" }}
    {%- if message.content is string %}
        {{- message.content }}
    {%- elif message.content is sequence and message.content is not mapping %}
        {%- for part in message.content %}
            {{- part.text if part.text is string else raise_exception("a part of a message is not text") }}
        {%- endfor %}
    {%- elif message.content is not none %}
        {{- message.content | tojson }}
    {%- endif %}
    {%- for call in message.tool_calls or [] %}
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
  struct Parsed {
    text::ChatRenderer renderer;
    text::TurnFormat format;
  };

  const Parsed& get(const text::TemplateText& text, const Tokenizer& tokenizer, const Day& day) const {
    const std::scoped_lock lock(mutex_);
    if (parsed_) return *parsed_;
    text::ChatRenderer renderer{jinja::Template(text.source, text.name), named_tokens(tokenizer), midnight(day)};
    text::TurnFormat format = text::learn_turn_format(renderer, tokenizer);
    return parsed_.emplace(Parsed{std::move(renderer), std::move(format)});
  }

 private:
  mutable std::mutex mutex_;
  mutable std::optional<Parsed> parsed_;
};

/// A token that straddles the edge of a turn is supervised, since it holds some of what the model must write.
std::vector<bool> tokens_within(const std::vector<ByteRange>& tokens, std::vector<ByteRange> turns) {
  std::erase_if(turns, [](const ByteRange& turn) { return turn.begin == turn.end; });
  std::ranges::sort(turns, {}, &ByteRange::begin);
  std::vector<bool> within;
  auto turn = turns.begin();
  for (const ByteRange& token : tokens) {
    while (turn != turns.end() && turn->end <= token.begin) ++turn;
    within.push_back(turn != turns.end() && turn->begin < std::max(token.end, token.begin + 1));
  }
  return within;
}

/// The assistant's are not looked at: find_assistant_turns() refuses to lose those.
std::optional<std::size_t> first_left_out(const text::RenderedChat& chat) {
  std::vector<bool> is_written(chat.messages.size());
  for (const jinja::Mark& mark : chat.text.marks()) {
    if (mark.origin == jinja::kGenerationOrigin) continue;
    const std::size_t message = chat.origins[static_cast<std::size_t>(mark.origin)].message;
    if (message != text::Origin::kTools) is_written[message] = true;
  }
  for (std::size_t i = 0; i < chat.messages.size(); ++i)
    if (!is_written[i] && chat.messages[i].has_content && chat.messages[i].role != "assistant") return i;
  return std::nullopt;
}

}  // namespace

struct ChatTemplate::State {
  State(text::ChatFiles chat_files, Tokenizer model_tokenizer, const Day& date = today())
      : files(std::move(chat_files)), tokenizer(std::move(model_tokenizer)), day(date) {}

  const LazyTemplate::Parsed& parsed(const OrderedJson* tools = nullptr) const {
    if (files.for_tools && tools != nullptr && !tools->is_null())
      return for_tools.get(*files.for_tools, tokenizer, day);
    return usual.get(files.usual, tokenizer, day);
  }

  text::ChatFiles files;
  Tokenizer tokenizer;
  Day day;
  LazyTemplate usual;
  LazyTemplate for_tools;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

std::optional<ChatTemplate> ChatTemplate::find(const std::filesystem::path& folder, const Tokenizer& tokenizer) {
  auto files = text::find_chat_files(folder);
  if (!files) return std::nullopt;
  return ChatTemplate(std::make_shared<State>(*std::move(files), tokenizer));
}

ChatTemplate ChatTemplate::from_file(const std::filesystem::path& file, const Tokenizer& tokenizer) {
  text::TemplateText usual = text::read_template_file(file);
  DecodedText decoded = decode_text(usual.source, usual.name);
  // A wrong guess would be in every example, and in the saved model.
  if (decoded.warning)
    fail<InputError>("{}: this is not UTF-8 or UTF-16, and looks like Windows-1252; save it as UTF-8", usual.name);
  usual.source = std::move(decoded.text);
  auto state = std::make_shared<State>(text::ChatFiles{.usual = std::move(usual)}, tokenizer);
  state->parsed();
  return ChatTemplate(std::move(state));
}

ChatTemplate ChatTemplate::built_in(const Tokenizer& tokenizer) {
  const std::vector<TokenId> around_nothing = tokenizer.encode("");
  const bool starts_with_bos = !around_nothing.empty() && around_nothing.front() == tokenizer.bos_id();
  std::string source = fmt::format("{}{}", starts_with_bos ? "{{- bos_token }}\n" : "", kBuiltIn);
  return ChatTemplate(
      std::make_shared<State>(text::ChatFiles{.usual = {std::move(source), "the built-in chat template"}}, tokenizer));
}

ChatTemplate ChatTemplate::choose(const std::filesystem::path& folder, const std::filesystem::path& file,
                                  const Tokenizer& tokenizer) {
  if (!file.empty()) return from_file(file, tokenizer);
  if (auto own = find(folder, tokenizer)) return *std::move(own);
  return built_in(tokenizer);
}

const std::string& ChatTemplate::source() const { return state_->files.usual.source; }

std::optional<std::string> ChatTemplate::date() const {
  const auto asks = [](const text::TemplateText& text) {
    return text.source.find("strftime_now") != std::string::npos;
  };
  const text::ChatFiles& files = state_->files;
  if (!asks(files.usual) && !(files.for_tools && asks(*files.for_tools))) return std::nullopt;
  return spell(state_->day);
}

std::string ChatTemplate::current_date() { return spell(today()); }

ChatTemplate ChatTemplate::on_date(std::string_view date) const {
  return ChatTemplate(std::make_shared<State>(state_->files, state_->tokenizer, parse_day(date)));
}

std::string ChatTemplate::identity() const {
  std::string identity;
  const auto add = [&](std::string_view part) { identity += fmt::format("{}:{}", part.size(), part); };
  add(source());
  add(state_->files.for_tools ? state_->files.for_tools->source : "");
  add(date().value_or(""));
  for (const auto& [name, token] : named_tokens(state_->tokenizer)) add(fmt::format("{}={}", name, token));
  return identity;
}

EncodedConversation ChatTemplate::encode(const Conversation& conversation) const {
  const LazyTemplate::Parsed& parsed = state_->parsed(conversation.tools);
  const text::RenderedChat chat =
      parsed.renderer.render(conversation.messages, conversation.tools, text::Ending::kAsItIs);
  const auto render_prompt = [&](std::size_t count) {
    return parsed.renderer.render(conversation.messages, conversation.tools, text::Ending::kWithPrompt, count);
  };
  auto turns =
      text::find_assistant_turns(chat, conversation.first_supervised, parsed.format, state_->tokenizer, render_prompt);
  LocatedTokens tokens = locate_tokens(state_->tokenizer, chat.text.str());
  return {std::move(tokens.ids), tokens_within(tokens.ranges, std::move(turns)), first_left_out(chat)};
}

std::vector<TokenId> ChatTemplate::encode_prompt(const Conversation& conversation) const {
  const text::ChatRenderer& renderer = state_->parsed(conversation.tools).renderer;
  const text::RenderedChat chat = renderer.render(conversation.messages, conversation.tools, text::Ending::kWithPrompt);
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
    return state_->parsed().format.end_of_turn;
  } catch (const InputError&) {
    return std::nullopt;  // No turn was written with a template that does not parse.
  }
}

}  // namespace fp8train
