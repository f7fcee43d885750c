#include "text/chat_omissions.hpp"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include "text/jinja/strings.hpp"
#include "text/token.hpp"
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
  return jinja::search(without_white_space(text.substr(begin, end - begin)), without_white_space(input)) !=
         jinja::kNowhere;
}

}  // namespace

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

}  // namespace fp8train::text
