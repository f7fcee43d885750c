#include "text/chat/examples.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/check.hpp"
#include "io/json.hpp"
#include "text/chat/renderer.hpp"
#include "text/chat/turns.hpp"
#include "text/jinja/strings.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/unicode.hpp"

namespace fp8train::text {
namespace {

/// What the rendered text has of one string of the input.
struct Trace {
  std::size_t longest_piece = 0;
  /// The stretch between other messages' text in which it stands.
  ByteRange surroundings;
};

std::vector<Trace> trace_origins(const RenderedChat& chat) {
  std::vector<jinja::Mark> marks = chat.text.marks();
  std::erase_if(marks, [](const jinja::Mark& mark) { return mark.origin == jinja::kGenerationOrigin; });
  const auto message_of = [&](const jinja::Mark& mark) { return chat.origin_of(mark).part.message; };

  std::vector<Trace> traces(chat.origins.size());
  for (std::size_t first = 0, end = 0; first < marks.size(); first = end) {
    while (end < marks.size() && message_of(marks[end]) == message_of(marks[first])) ++end;
    const ByteRange surroundings{first == 0 ? 0 : marks[first - 1].end,
                                 end == marks.size() ? chat.text.size() : marks[end].begin};
    for (std::size_t i = first; i < end; ++i) {
      Trace& trace = traces[static_cast<std::size_t>(marks[i].origin)];
      if (marks[i].end - marks[i].begin >= trace.longest_piece) trace = {marks[i].end - marks[i].begin, surroundings};
    }
  }
  return traces;
}

std::string without_white_space(std::string_view text) {
  std::string rest;
  while (!text.empty()) {
    const Character character = first_character(text);
    if (!jinja::is_space(character.code)) rest += text.substr(0, character.size);
    text.remove_prefix(character.size);
  }
  return rest;
}

/// A template may take a string apart, and write some of it, such as the tags around reasoning, as its own text.
bool is_written_in_full(std::string_view input, const Trace& trace, std::string_view text) {
  if (trace.longest_piece >= input.size()) return true;
  const auto [begin, end] = trace.surroundings;
  return jinja::find_linear(without_white_space(text.substr(begin, end - begin)), without_white_space(input)) !=
         jinja::kNowhere;
}

/// The parts of the input that have text of which nothing is written, and any content or reasoning that is written
/// only in part. White space does not count. They are in the order of their messages, with the tools last.
std::vector<Part> find_omissions(const RenderedChat& chat) {
  const std::vector<Trace> traces = trace_origins(chat);
  // A part of several strings needs only one: a call's "type", for one, is seldom written.
  std::map<Part, bool> is_written;
  for (std::size_t i = 0; i < traces.size(); ++i) {
    const auto& [part, value] = chat.origins[i];
    const std::string_view input = jinja::strip_end(jinja::strip_start(value.as_string()));
    if (input.empty()) continue;
    const bool is_prose = part.field == Field::kContent || part.field == Field::kReasoning;
    is_written[part] |= is_prose ? is_written_in_full(input, traces[i], chat.text.str()) : traces[i].longest_piece > 0;
  }
  std::vector<Part> omissions;
  for (const auto& [part, written] : is_written)
    if (!written) omissions.push_back(part);
  return omissions;
}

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

[[noreturn]] void refuse_omission(const Part& part, const RenderedChat& chat) {
  constexpr std::string_view kOtherTemplate = "or set chat_template_path to a template that writes it";
  if (part.field == Field::kTool)
    fail<InputError>("the chat template has no place for tool {} of 'tools'; describe it in the system message, {}",
                     part.item + 1, kOtherTemplate);
  const auto refuse = [&](std::string_view what, std::string_view remedy) {
    return InputError(fmt::format("the chat template leaves out the assistant's {} in message {}; {}, {}", what,
                                  part.message + 1, remedy, kOtherTemplate));
  };
  if (part.field == Field::kReasoning) throw refuse("reasoning", "make it a part of 'content'");
  if (part.field == Field::kContent && chat.messages[part.message].has_tool_calls)
    throw refuse("text beside its tool calls", "remove that text");
  if (part.field == Field::kContent) throw refuse("text, or some of it,", "reword it");
  if (part.item > 0) throw refuse(fmt::format("tool call {}", part.item + 1), "give each call a message of its own");
  throw refuse(part.field == Field::kCall ? "tool calls" : "tool call's arguments", "write the call in 'content'");
}

/// Without a leading tag and the white space around it.
std::string_view without_tag(std::string_view text, std::string_view tag) {
  text = jinja::strip_start(text);
  return text.starts_with(tag) ? jinja::strip_start(text.substr(tag.size())) : text;
}

/// Takes the reasoning out of a message, and returns it as a model writes it before its answer.
std::string take_reasoning(OrderedJson& message, const TurnFormat& format) {
  const ReasoningTags tags = format.reasoning_tags.value_or(kThinkTags);
  std::string reasoning;
  if (const auto field = message.find(kReasoningKeys[0]);
      format.reasoning_tags && field != message.end() && field->is_string()) {
    const std::string_view text = jinja::strip_end(jinja::strip_start(field->get_ref<const std::string&>()));
    reasoning = fmt::format("{}\n{}\n{}{}", tags.start, text, tags.end, tags.gap);
    message.erase(field);
  }
  const auto content = message.find("content");
  if (content == message.end() || !content->is_string()) return reasoning;
  const std::string_view text = content->get_ref<const std::string&>();
  if (const std::size_t end = text.rfind(tags.end); end != jinja::kNowhere) {
    const std::string_view answer = without_tag(text.substr(end), tags.end);
    reasoning += text.substr(0, text.size() - answer.size());
    *content = std::string(answer);
  }
  return reasoning;
}

class ConversationEncoder {
 public:
  ConversationEncoder(const Conversation& conversation, const ChatRenderer& renderer, const TurnFormat& format,
                      const Tokenizer& tokenizer)
      : conversation_(conversation),
        renderer_(renderer),
        format_(format),
        tags_(format.reasoning_tags.value_or(kThinkTags)),
        tokenizer_(tokenizer) {}

  /// Works from the end, since a template treats a turn by what follows it.
  EncodedConversation encode() && {
    const RenderedChat chat = render(conversation_, Ending::kNoPrompt, conversation_.messages.size());
    const std::vector<bool>& is_context = conversation_.is_context;
    for (std::size_t i = 0; i < chat.messages.size(); ++i) {
      is_supervised_.push_back(chat.messages[i].role == "assistant" && !(i < is_context.size() && is_context[i]));
      if (is_supervised_.back()) pending_.push_back(i);
    }
    add_last_example(chat);
    if (std::cmp_greater(chat.text.size(), conversation_.max_tokens)) drop_turns_past_the_cut();
    while (!pending_.empty()) add_last_example(render(conversation_, Ending::kNoPrompt, pending_.back() + 1));
    std::ranges::reverse(result_.examples);
    return std::move(result_);
  }

 private:
  RenderedChat render(const Conversation& conversation, Ending ending, std::size_t count) {
    RenderedChat chat = renderer_.render(conversation, ending, count);
    rendered_bytes_ += chat.text.size();
    if (rendered_bytes_ > kMaxRenderedBytes)
      fail<InputError>("the examples of this conversation take more than {} MiB of text; divide it into several rows",
                       kMaxRenderedBytes >> 20);
    return chat;
  }

  /// Each example of a split conversation repeats its start, so a long one would take quadratic time for nothing.
  void drop_turns_past_the_cut() {
    const auto first_dropped = std::ranges::partition_point(pending_, [&](std::size_t turn) {
      if (turn == 0) return true;
      const RenderedChat prompt = render(conversation_, Ending::kGenerationPrompt, turn);
      return std::ssize(tokenizer_.encode(prompt.text.str(), {.add_special_tokens = false})) < conversation_.max_tokens;
    });
    result_.examples.resize(result_.examples.size() + static_cast<std::size_t>(pending_.end() - first_dropped));
    pending_.erase(first_dropped, pending_.end());
  }

  bool is_of_supervised_turn(const Part& part) const {
    return part.field != Field::kTool && part.field != Field::kOther && is_supervised_[part.message];
  }

  /// The last omission from a supervised turn.
  std::optional<Part> last_loss(const std::vector<Part>& omissions) const {
    std::optional<Part> loss;
    for (const Part& part : omissions)
      if (is_of_supervised_turn(part) && !(loss && loss->message == part.message)) loss = part;
    return loss;
  }

  /// Supervises the pending turns after the last that loses something. If there are none, that turn is tried as the
  /// last message: in the next round, or here if it already is.
  void add_last_example(const RenderedChat& chat) {
    const std::vector<Part> omissions = find_omissions(chat);
    const std::optional<Part> loss = last_loss(omissions);
    if (loss && loss->message == pending_.back()) {
      if (loss->message + 1 == chat.messages.size()) add_turn_with_reasoning(*loss, chat);
      return;
    }
    if (!pending_.empty() && prompt_keeps_more(omissions, chat)) {
      add_generated_turn("", write_last_turn(messages_through(pending_.back())));
      return;
    }
    std::vector<bool> is_wanted(chat.messages.size());
    for (; !pending_.empty() && (!loss || pending_.back() > loss->message); pending_.pop_back())
      is_wanted[pending_.back()] = true;
    account_for(omissions, chat);
    LocatedTokens tokens = locate_tokens(tokenizer_, chat.text.str());
    SupervisedTokens example{std::move(tokens.ids),
                             tokens_within(tokens.ranges, find_turns(conversation_, chat, is_wanted))};
    if (const std::optional<TokenId> end = is_wanted.back() ? missing_ending(chat) : std::nullopt) {
      example.ids.push_back(*end);
      example.supervised.push_back(true);
    }
    result_.examples.push_back(std::move(example));
  }

  /// Whether the last pending turn's generation prompt has context that the full conversation lacks. Mistral's
  /// templates write the system message only if the user's is the last.
  bool prompt_keeps_more(std::vector<Part> omissions, const RenderedChat& chat) {
    const std::size_t turn = pending_.back();
    std::erase_if(omissions, [&](const Part& part) {
      return part.field != Field::kContent || part.message >= turn || chat.messages[part.message].role == "assistant";
    });
    if (omissions.empty()) return false;
    return !std::ranges::includes(find_omissions(render(conversation_, Ending::kGenerationPrompt, turn)), omissions);
  }

  /// The token that ends a turn, if the template writes it only when another turn follows.
  std::optional<TokenId> missing_ending(const RenderedChat& chat) const {
    return jinja::strip_start(text_after_input(chat)).empty() ? format_.end_of_turn : std::nullopt;
  }

  OrderedJson messages_through(std::size_t last) const {
    const auto first = conversation_.messages.begin();
    OrderedJson messages(first, first + static_cast<std::ptrdiff_t>(last + 1));
    return messages;
  }

  /// For a turn that loses something even as the last message, which can be repaired only if that is its reasoning.
  void add_turn_with_reasoning(const Part& loss, const RenderedChat& chat) {
    OrderedJson messages = messages_through(loss.message);
    const std::string reasoning = take_reasoning(messages.back(), format_);
    if (reasoning.empty()) refuse_omission(loss, chat);
    // The template may put an empty block before an answer without reasoning.
    add_generated_turn(reasoning, without_tag(without_tag(write_last_turn(messages), tags_.start), tags_.end));
  }

  /// Supervises the last pending turn as a model writes it: after its generation prompt, and tokenized apart from it.
  void add_generated_turn(std::string_view reasoning, std::string_view answer) {
    const std::size_t turn = pending_.back();
    pending_.pop_back();
    const RenderedChat prompt = render(conversation_, Ending::kGenerationPrompt, turn);
    account_for(find_omissions(prompt), prompt);
    const std::string_view opening = jinja::strip_end(text_after_input(prompt));
    if (!reasoning.empty() && opening.ends_with(tags_.end))
      fail<InputError>(
          "the chat template's generation prompt allows no reasoning, but message {} has some; turn thinking on with "
          "chat_template_kwargs",
          turn + 1);
    std::string reply(opening.ends_with(tags_.start) ? without_tag(reasoning, tags_.start) : reasoning);
    reply += answer;

    SupervisedTokens example{.ids = tokenizer_.encode(prompt.text.str(), {.add_special_tokens = false})};
    example.supervised.resize(example.ids.size(), false);
    for (const TokenId id : encode_continuation(tokenizer_, reply)) example.ids.push_back(id);
    example.supervised.resize(example.ids.size(), true);
    result_.examples.push_back(std::move(example));
  }

  /// The last message as the template writes it, with its ending.
  std::string write_last_turn(const OrderedJson& messages) {
    const Conversation conversation{messages, conversation_.tools, conversation_.variables};
    const std::size_t turn = messages.size() - 1;
    const RenderedChat chat = render(conversation, Ending::kNoPrompt, turn + 1);
    for (const Part& part : find_omissions(chat)) {
      if (part.message != turn) continue;
      if (part.field != Field::kOther) refuse_omission(part, chat);
      result_.unused_keys.insert(part.key);
    }
    std::vector<bool> is_wanted(turn + 1);
    is_wanted.back() = true;
    const std::vector<ByteRange> ranges = find_turns(conversation, chat, is_wanted);
    if (ranges.empty()) refuse_omission({.message = turn, .field = Field::kContent}, chat);
    const std::size_t begin = std::ranges::min(ranges, {}, &ByteRange::begin).begin;
    const std::size_t end = std::ranges::max(ranges, {}, &ByteRange::end).end;
    std::string text = chat.text.str().substr(begin, end - begin);
    if (const std::optional<TokenId> ending = missing_ending(chat)) text += tokenizer_.bytes_of(*ending);
    return text;
  }

  std::vector<ByteRange> find_turns(const Conversation& conversation, const RenderedChat& chat,
                                    const std::vector<bool>& is_wanted) const {
    return find_assistant_turns(chat, is_wanted, format_, tokenizer_, [&](std::size_t count) {
      return renderer_.render(conversation, Ending::kGenerationPrompt, count);
    });
  }

  /// Refuses or records what an example lacks, apart from supervised turns, which have examples of their own.
  void account_for(const std::vector<Part>& omissions, const RenderedChat& chat) {
    for (const Part& part : omissions) {
      if (is_of_supervised_turn(part)) continue;
      if (part.field == Field::kOther) {
        result_.unused_keys.insert(part.key);
      } else if (part.field == Field::kContent || part.field == Field::kReasoning) {
        result_.left_out.insert(chat.messages[part.message].role);
      } else {
        refuse_omission(part, chat);
      }
    }
  }

  const Conversation& conversation_;
  const ChatRenderer& renderer_;
  const TurnFormat& format_;
  ReasoningTags tags_;
  const Tokenizer& tokenizer_;

  std::vector<bool> is_supervised_;
  /// The supervised turns that are in no example yet.
  std::vector<std::size_t> pending_;
  std::size_t rendered_bytes_ = 0;
  EncodedConversation result_;
};

}  // namespace

EncodedConversation encode_conversation(const Conversation& conversation, const ChatRenderer& renderer,
                                        const TurnFormat& format, const Tokenizer& tokenizer) {
  return ConversationEncoder(conversation, renderer, format, tokenizer).encode();
}

}  // namespace fp8train::text
