#include "data/question.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "io/ascii.hpp"

namespace fp8train::data {
namespace {

constexpr std::string_view kPreferredKey = "chosen";

/// Those of training, or else the one that the options name.
std::vector<RowFormat> formats_to_ask(const DatasetOptions& options) {
  if (const std::optional<FormatKeys> named = named_columns(options)) return {{.keys = *named, .ask = ask_chat_row}};
  return {row_formats().begin(), row_formats().end()};
}

/// A row with any one of them can be asked.
std::vector<std::string_view> keys_to_ask(const DatasetOptions& options) {
  std::vector<std::string_view> keys;
  for (const RowFormat& format : formats_to_ask(options))
    if (std::ranges::count(keys, format.keys.first) == 0) keys.push_back(format.keys.first);
  if (!named_columns(options)) keys.push_back(kPreferredKey);
  return keys;
}

/// Higher for a better fit, and 0 for none. A row with its answer is read as in training.
int fit_of(const Row& row, const RowFormat& format) {
  const auto [asked, answered] = format.keys;
  if (!row.is_filled(asked)) return !format.is_list && row.has(asked) ? 1 : 0;
  const bool is_complete = answered.empty() ? format.is_list : row.has(answered);
  return is_complete ? 3 : 2;
}

Question ask_by_format(const Row& row, RowEncoder& encoder) {
  refuse_media(row);
  const std::vector<RowFormat> formats = formats_to_ask(encoder.options());
  const RowFormat& format = *std::ranges::max_element(formats, {}, [&](const RowFormat& f) { return fit_of(row, f); });
  const bool fits = fit_of(row, format) > 0;
  const bool lacks_answer = !fits || (!format.keys.second.empty() && !row.has(format.keys.second));
  if (encoder.options().completion_column.empty() && row.has_items(kPreferredKey) &&
      (lacks_answer || row.has_items("rejected")))
    return ask_preference_row(row, encoder);
  if (!fits)
    row.reject(
        fmt::format("the row's keys are {}, but it needs {}", row.describe_keys(), question_keys(encoder.options())));
  Question question = format.ask(row, format.keys, encoder);
  question.unused_keys = row.unread_keys();
  return question;
}

std::string_view without_reasoning(std::string_view text) {
  const std::size_t end = text.find(kThinkEnd);
  return ascii::trim(end == std::string_view::npos ? text : text.substr(end + kThinkEnd.size()));
}

}  // namespace

void Question::add_message(std::string_view role, std::string_view content) {
  messages.push_back({{"role", role}, {"content", content}});
}

void Question::add_default_system(std::string_view text) {
  if (text.empty() || messages.empty() || messages.front()["role"] == "system") return;
  messages.insert(messages.begin(), OrderedJson{{"role", "system"}, {"content", text}});
}

std::optional<std::string> Question::plain_prompt() const {
  if (messages.size() != 1 || tools || messages.front()["role"] != "user") return std::nullopt;
  const OrderedJson content = messages.front().value("content", OrderedJson());
  return content.is_string() ? std::optional(content.get<std::string>()) : std::nullopt;
}

Question read_question(Record record, std::string_view file, RowEncoder& encoder) {
  const RowPlace place{.file = file, .line = record.line};
  if (const auto* json = std::get_if<JsonText>(&record.content)) return ask_by_format(Row(*json, place), encoder);
  if (auto* cells = std::get_if<Cells>(&record.content)) return ask_by_format(Row(std::move(*cells), place), encoder);
  Question question;
  question.add_message("user", std::get<Passage>(record.content).text);
  return question;
}

bool has_question_column(std::span<const std::string> names, const DatasetOptions& options) {
  return std::ranges::any_of(keys_to_ask(options), [&](std::string_view key) {
    return std::ranges::count(names, ascii::lower(key), ascii::lower) > 0;
  });
}

std::string question_keys(const DatasetOptions& options) {
  return fmt::format("'{}'; for another name, pass --prompt-column", fmt::join(keys_to_ask(options), "' or '"));
}

OrderedJson json_of(const Record& record, std::string_view file) {
  // A Row would turn some numbers into strings.
  if (const auto* json = std::get_if<JsonText>(&record.content))
    return parse_ordered_json(json->text, file, record.line);
  if (const auto* cells = std::get_if<Cells>(&record.content)) return Row(*cells, {file, record.line}).json();
  return {{"prompt", std::get<Passage>(record.content).text}};
}

bool is_exact_match(std::string_view reply, std::string_view answer) {
  return without_reasoning(reply) == without_reasoning(answer);
}

}  // namespace fp8train::data
