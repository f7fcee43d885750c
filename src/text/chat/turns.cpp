#include "text/chat/turns.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <utility>

#include "core/check.hpp"
#include "fp8train/error.hpp"
#include "io/json.hpp"
#include "text/jinja/strings.hpp"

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
                                         Ending ending = Ending::kNoPrompt) const {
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

void learn_headings(const Prober& prober, const std::optional<RenderedChat>& probe, TurnFormat& format) {
  const auto question = prober.try_render(kPlainProbe, 1);
  const auto prompt = prober.try_render(kPlainProbe, 1, Ending::kGenerationPrompt);
  if (!question || !prompt) return;
  const std::string_view after_user = text_after_input(*prompt);
  const std::size_t start = common_prefix(after_user, text_after_input(*question));
  const std::size_t shared = probe ? common_prefix(after_user, text_after(*probe, 0).value_or("")) : 0;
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

/// What follows both an earlier answer and the last one belongs to the turn, and not to the next or to the
/// conversation.
void learn_endings(const RenderedChat& probe, const Tokenizer& tokenizer, TurnFormat& format) {
  const std::string_view closing = text_after_input(probe);
  const LocatedTokens last = locate_tokens(tokenizer, closing);
  const std::vector<TokenId> earlier = locate_tokens(tokenizer, text_after(probe, 1).value_or(closing)).ids;
  const std::span<const TokenId> shared(last.ids.begin(), std::ranges::mismatch(last.ids, earlier).in1);

  const bool has_eos = std::ranges::count(shared, tokenizer.eos_id().value_or(-1)) > 0;
  format.end_of_turn = has_eos ? tokenizer.eos_id() : first_special(last.ids, tokenizer);
  if (format.end_of_turn) format.endings.emplace_back(tokenizer.bytes_of(*format.end_of_turn));

  // A tokenizer that lacks the template's tokens spells them out.
  const std::string_view text = closing.substr(0, common_prefix(closing, text_after(probe, 1).value_or(closing)));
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

using jinja::kNowhere;

/// A stretch from the first to the last of one message's strings. Only the template's own text lies around it, back to
/// `previous_end` and on to `next_begin`. A message that is written twice has two passages.
struct Passage {
  std::size_t previous_end = 0;
  std::size_t begin = 0;
  std::size_t end = 0;
  std::size_t next_begin = 0;
  std::size_t message = 0;
  std::vector<std::size_t> origins;
};

/// The message whose passage a string belongs to. Gemma 4 takes the tools' results in the assistant's message, but the
/// assistant does not write them.
std::size_t author_of(const Part& part) { return part.key == "tool_responses" ? Part::kTools : part.message; }

/// A turn, and the bytes in it that end it.
struct Turn {
  std::size_t begin = 0;
  ByteRange ending;
};

class TurnFinder {
 public:
  TurnFinder(const RenderedChat& chat, const TurnFormat& format, const Tokenizer& tokenizer,
             const PromptRenderer& render_prompt)
      : chat_(chat),
        format_(format),
        tokenizer_(tokenizer),
        render_prompt_(render_prompt),
        passages_(chat.messages.size()),
        is_in_turn_(chat.origins.size()) {
    for (Passage& passage : cut_into_passages()) {
      first_input_ = std::min(first_input_, passage.begin);
      if (passage.message != Part::kTools) passages_[passage.message].push_back(std::move(passage));
    }
  }

  std::vector<Turn> find(const std::vector<bool>& is_wanted) {
    ByteRange room{0, std::min(first_input_, chat_.text.size())};
    for (std::size_t message = 0; message < chat_.messages.size(); ++message) {
      const MessageSummary& summary = chat_.messages[message];
      if (is_wanted[message]) add_turns(message);
      if (!passages_[message].empty()) {
        room = {passages_[message].back().end, passages_[message].back().next_begin};
      } else if (const auto turn = summary.role == "assistant" ? find_empty_turn(room) : std::nullopt) {
        room.begin = turn->ending.end;
        if (is_wanted[message]) turns_.push_back(*turn);
      }
    }
    return std::move(turns_);
  }

 private:
  std::string_view between(std::size_t begin, std::size_t end) const {
    return std::string_view(chat_.text.str()).substr(begin, end - begin);
  }

  std::vector<Passage> cut_into_passages() const {
    std::vector<Passage> passages;
    std::vector<std::size_t> seen_in(chat_.origins.size(), kNowhere);
    for (const jinja::Mark& mark : chat_.text.marks()) {
      if (mark.origin == jinja::kGenerationOrigin) continue;
      const auto origin = static_cast<std::size_t>(mark.origin);
      const std::size_t message = author_of(chat_.origins[origin].part);
      const std::size_t previous_end = passages.empty() ? 0 : passages.back().end;
      const bool is_repeat = seen_in[origin] == passages.size() && find_known_ending(previous_end, mark.begin);
      if (passages.empty() || passages.back().message != message || is_repeat) {
        if (!passages.empty()) passages.back().next_begin = mark.begin;
        passages.push_back(
            {.previous_end = previous_end, .begin = mark.begin, .next_begin = chat_.text.size(), .message = message});
      }
      passages.back().end = mark.end;
      passages.back().origins.push_back(origin);
      seen_in[origin] = passages.size();
    }
    return passages;
  }

  /// A passage under the assistant's heading is a turn. Another is one unless it only quotes such a passage.
  void add_turns(std::size_t message) {
    const std::size_t earlier_turns = turns_.size();
    const auto add = [&](const Passage& passage, std::size_t begin) {
      turns_.push_back({begin, find_ending(passage)});
      for (const std::size_t origin : passage.origins) is_in_turn_[origin] = true;
    };
    for (const Passage& passage : passages_[message])
      if (const auto begin = find_heading(passage.previous_end, passage.begin, jinja::Side::kEnd)) add(passage, *begin);
    for (const Passage& passage : passages_[message]) {
      if (std::ranges::all_of(passage.origins, [&](std::size_t origin) { return bool{is_in_turn_[origin]}; })) continue;
      if (turns_.size() == earlier_turns) {
        add(passage, find_end_of_prompt(passage));
      } else if (passage.begin < passage.end) {
        add(passage, passage.begin);
      }
    }
  }

  /// A turn in which the template writes none of the message, since that is empty.
  std::optional<Turn> find_empty_turn(ByteRange room) const {
    const auto begin = find_heading(room.begin, room.end, jinja::Side::kStart);
    const auto ending = begin ? find_known_ending(*begin, room.end) : std::nullopt;
    return ending ? std::optional(Turn{*begin, *ending}) : std::nullopt;
  }

  /// The end of the first or last heading between two places.
  std::optional<std::size_t> find_heading(std::size_t begin, std::size_t end, jinja::Side side) const {
    const std::string_view text = between(begin, end);
    for (const std::string& heading : format_.headings) {
      const std::size_t at = side == jinja::Side::kStart ? jinja::find_linear(text, heading) : text.rfind(heading);
      if (at != kNowhere) return begin + at + heading.size();
    }
    if (format_.after_user && !format_.after_user->empty() && text.starts_with(*format_.after_user))
      return begin + format_.after_user->size();
    return std::nullopt;
  }

  /// Without a heading, as after a tool's result in some templates, a turn starts where its prompt would end.
  std::size_t find_end_of_prompt(const Passage& passage) {
    if (passage.message == 0) return passage.begin;
    const std::string_view text = between(passage.previous_end, passage.begin);
    const auto [known, is_new] = prompt_after_role_.try_emplace(chat_.messages[passage.message - 1].role);
    if (is_new || !text.starts_with(known->second)) known->second = text_after_input(render_prompt_(passage.message));
    return passage.previous_end + common_prefix(text, known->second);
  }

  std::optional<ByteRange> find_text(std::string_view part, std::size_t begin, std::size_t end) const {
    const std::size_t at = part.empty() ? kNowhere : jinja::find_linear(between(begin, end), part);
    return at == kNowhere ? std::nullopt : std::optional(ByteRange{begin + at, begin + at + part.size()});
  }

  std::optional<ByteRange> find_known_ending(std::size_t begin, std::size_t end) const {
    for (const std::string& ending : format_.endings)
      if (const auto found = find_text(ending, begin, end)) return found;
    return std::nullopt;
  }

  ByteRange find_ending(const Passage& passage) const {
    if (const auto known = find_known_ending(passage.end, passage.next_begin)) return *known;
    const LocatedTokens after = locate_tokens(tokenizer_, between(passage.end, passage.next_begin));
    for (std::size_t i = 0; i < after.ids.size(); ++i)
      if (tokenizer_.is_special(after.ids[i]))
        return {passage.end + after.ranges[i].begin, passage.end + after.ranges[i].end};
    if (const auto blank = find_text(format_.blank_ending, passage.end, passage.next_begin)) return *blank;

    // Nothing ends the turn. Text ends with itself, but a call has brackets to close.
    const Field last = chat_.origins[passage.origins.back()].part.field;
    if (last != Field::kCall && last != Field::kArguments) return {passage.end, passage.end};
    if (passage.message + 1 == chat_.messages.size()) return {passage.next_begin, passage.next_begin};
    fail<InputError>("the chat template does not show where the assistant's tool call in message {} ends",
                     passage.message + 1);
  }

  const RenderedChat& chat_;
  const TurnFormat& format_;
  const Tokenizer& tokenizer_;
  const PromptRenderer& render_prompt_;

  /// Those of each message.
  std::vector<std::vector<Passage>> passages_;
  std::size_t first_input_ = kNowhere;
  std::vector<bool> is_in_turn_;
  std::map<std::string, std::string> prompt_after_role_;
  std::vector<Turn> turns_;
};

/// The blocks that {% generation %} marks, in order and apart.
std::vector<ByteRange> generation_blocks(const jinja::Text& text) {
  std::vector<ByteRange> blocks;
  for (const jinja::Mark& mark : text.marks()) {
    if (mark.origin != jinja::kGenerationOrigin) continue;
    while (!blocks.empty() && blocks.back().begin >= mark.begin) blocks.pop_back();
    blocks.push_back({mark.begin, mark.end});
  }
  return blocks;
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
  std::optional<RenderedChat> probe = prober.try_render(kPlainProbe, 4);
  if (!probe) probe = prober.try_render(kPlainProbe, 2);
  learn_headings(prober, probe, format);
  if (probe) learn_endings(*probe, tokenizer, format);
  // A turn that calls a tool may end with a token of its own.
  if (const auto call = prober.try_render(kToolProbe, 2)) {
    std::vector<TokenId> ids = locate_tokens(tokenizer, text_after_input(*call)).ids;
    std::ranges::reverse(ids);
    if (const auto last = first_special(ids, tokenizer)) format.endings.emplace_back(tokenizer.bytes_of(*last));
  }
  return format;
}

std::vector<ByteRange> find_assistant_turns(const RenderedChat& chat, const std::vector<bool>& is_wanted,
                                            const TurnFormat& format, const Tokenizer& tokenizer,
                                            const PromptRenderer& render_prompt) {
  const std::vector<ByteRange> blocks = generation_blocks(chat.text);
  std::vector<ByteRange> ranges;
  for (const Turn& turn : TurnFinder(chat, format, tokenizer, render_prompt).find(is_wanted)) {
    if (blocks.empty()) ranges.push_back({turn.begin, turn.ending.end});
    // A template that marks its turns has the last word, except that a turn keeps its ending.
    auto block = std::ranges::lower_bound(blocks, turn.begin, {}, &ByteRange::end);
    const std::size_t before = ranges.size();
    for (; block != blocks.end() && block->begin < turn.ending.end; ++block)
      if (block->end > turn.begin || block->begin == block->end) ranges.push_back(*block);
    if (ranges.size() > before) ranges.push_back(turn.ending);
  }
  return ranges;
}

}  // namespace fp8train::text
