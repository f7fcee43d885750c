#include "text/chat_format.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "fp8train/error.hpp"
#include "io/ordered_json.hpp"

namespace fp8train::text {
namespace {

constexpr std::string_view kPlainProbe = R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"},
                                             {"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}])";
/// Some templates want a call's id to have nine characters.
constexpr std::string_view kToolProbe = R"([{"role": "user", "content": "Q"},
    {"role": "assistant", "content": "", "tool_calls": [
        {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {"x": "y"}}}]}])";
/// For a template that fails without tools.
constexpr std::string_view kProbeTools = R"([{"type": "function", "function": {"name": "f", "description": "F",
    "parameters": {"type": "object", "properties": {"x": {"type": "string", "description": "X"}}, "required": ["x"]}}}])";

struct Prober {
  const ChatRenderer& renderer;
  const OrderedJson* variables;

  std::optional<RenderedChat> try_render(std::string_view probe, std::size_t count,
                                         Ending ending = Ending::kAsItIs) const {
    const OrderedJson messages = parse_ordered_json(probe, "probe");
    for (const OrderedJson& tools : {OrderedJson(), parse_ordered_json(kProbeTools, "probe")}) {
      try {
        return renderer.render({.messages = messages, .tools = &tools, .variables = variables}, ending, count);
      } catch (const InputError&) {
        continue;  // If the fault is the template's, real conversations report it.
      }
    }
    return std::nullopt;
  }
};

/// The template's own text between a message and the one after it.
std::optional<std::string_view> text_after(const RenderedChat& chat, std::size_t message) {
  const jinja::Mark* previous = nullptr;
  for (const jinja::Mark& mark : chat.text.marks()) {
    if (mark.origin == jinja::kGenerationOrigin) continue;
    const std::size_t owner = chat.origin_of(mark).part.message;
    if (previous != nullptr && owner == message + 1)
      return std::string_view(chat.text.str()).substr(previous->end, mark.begin - previous->end);
    previous = owner == message ? &mark : nullptr;
  }
  return std::nullopt;
}

void learn_headings(const Prober& prober, const std::optional<RenderedChat>& whole, TurnFormat& format) {
  const auto question = prober.try_render(kPlainProbe, 1);
  const auto prompt = prober.try_render(kPlainProbe, 1, Ending::kWithPrompt);
  if (!question || !prompt) return;
  const std::string_view after_user = text_after_input(*prompt);
  const std::size_t start = common_prefix(after_user, text_after_input(*question));
  const std::size_t shared = whole ? common_prefix(after_user, text_after(*whole, 0).value_or("")) : 0;
  format.after_user = after_user;
  // Only its end is looked for, which keeps the search linear.
  constexpr std::size_t kLongestHeading = 200;
  const auto add = [&](std::size_t end) {
    const std::size_t size = std::min(end - start, kLongestHeading);
    format.headings.emplace_back(after_user.substr(end - size, size));
  };
  if (start < after_user.size()) add(after_user.size());
  if (start < shared && shared < after_user.size()) add(shared);
}

std::optional<TokenId> first_special(std::span<const TokenId> ids, const Tokenizer& tokenizer) {
  const auto found = std::ranges::find_if(ids, [&](TokenId id) { return tokenizer.is_special(id); });
  return found == ids.end() ? std::nullopt : std::optional(*found);
}

/// What follows both an earlier answer and the last one belongs to the turn, and not to the next or to the whole.
void learn_endings(const RenderedChat& whole, const Tokenizer& tokenizer, TurnFormat& format) {
  const std::string_view closing = text_after_input(whole);
  const LocatedTokens last = locate_tokens(tokenizer, closing);
  const std::vector<TokenId> earlier = locate_tokens(tokenizer, text_after(whole, 1).value_or(closing)).ids;
  const std::span<const TokenId> shared(last.ids.begin(), std::ranges::mismatch(last.ids, earlier).in1);

  const bool has_eos = std::ranges::count(shared, tokenizer.eos_id().value_or(-1)) > 0;
  format.end_of_turn = has_eos ? tokenizer.eos_id() : first_special(last.ids, tokenizer);
  if (format.end_of_turn) format.endings.emplace_back(tokenizer.bytes_of(*format.end_of_turn));

  // A tokenizer that lacks the template's tokens spells them out.
  const std::string_view text = closing.substr(0, common_prefix(closing, text_after(whole, 1).value_or(closing)));
  const std::string_view spelled = closing.substr(0, shared.empty() ? 0 : last.ranges[shared.size() - 1].end);
  const std::size_t start = spelled.find_first_not_of(" \n");
  if (start == std::string_view::npos) {
    format.blank_ending = text.substr(0, text.find_first_not_of(" \n"));
    if (format.end_of_turn) return;
    // Some models end a turn by opening the next.
    format.end_of_turn = first_special(earlier, tokenizer);
    if (format.end_of_turn) format.endings.emplace_back(tokenizer.bytes_of(*format.end_of_turn));
    return;
  }
  const std::string_view word = spelled.substr(start, spelled.find_first_of(" \n", start) - start);
  format.endings.emplace_back(word);
  if (!format.end_of_turn && tokenizer.bytes_of(shared.front()) == word) format.end_of_turn = shared.front();
}

}  // namespace

std::size_t common_prefix(std::string_view a, std::string_view b) {
  return static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

std::string_view text_after_input(const RenderedChat& chat) {
  std::size_t end = 0;
  for (const jinja::Mark& mark : chat.text.marks())
    if (mark.origin != jinja::kGenerationOrigin) end = mark.end;
  return std::string_view(chat.text.str()).substr(end);
}

TurnFormat learn_turn_format(const ChatRenderer& renderer, const OrderedJson* variables, const Tokenizer& tokenizer) {
  const Prober prober{renderer, variables};
  TurnFormat format;
  std::optional<RenderedChat> whole = prober.try_render(kPlainProbe, 4);
  if (!whole) whole = prober.try_render(kPlainProbe, 2);
  learn_headings(prober, whole, format);
  if (whole) learn_endings(*whole, tokenizer, format);
  // A turn that calls a tool may end with a token of its own.
  if (const auto call = prober.try_render(kToolProbe, 2)) {
    std::vector<TokenId> ids = locate_tokens(tokenizer, text_after_input(*call)).ids;
    std::ranges::reverse(ids);
    if (const auto last = first_special(ids, tokenizer)) format.endings.emplace_back(tokenizer.bytes_of(*last));
  }
  return format;
}

}  // namespace fp8train::text
