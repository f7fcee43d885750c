// Rows of preference data: a prompt, with a chosen and a rejected answer.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "data/question.hpp"
#include "data/row_encoder.hpp"
#include "io/ascii.hpp"

namespace fp8train::data {
namespace {

constexpr std::array<std::string_view, 2> kSides = {"chosen", "rejected"};

/// The first of these that a row has holds its prompt. Under the last three, two strings are a request and its answer.
constexpr std::array<std::string_view, 6> kPromptKeys = {"prompt",      "messages", "conversations",
                                                         "instruction", "question", "input"};
constexpr std::ptrdiff_t kRequestKeys = 3;

/// The key of a prompt that was taken from the sides, as messages about it show it.
constexpr std::string_view kSharedStart = "chosen and rejected";

/// What precedes each answer in Anthropic's HH-RLHF and its descendants, whose sides are plain transcripts.
constexpr std::string_view kAnswerHeading = "\n\nAssistant:";

/// A field that Row::peek() finds, whatever the case of its key.
OrderedJson& field_of(OrderedJson& object, std::string_view key) {
  for (const auto& [name, value] : object.items())
    if (ascii::lower(name) == key && !value.is_null()) return object[name];
  return object[std::string(key)];
}

/// A table's cell may be the text of a list of messages.
bool spells_list(const OrderedJson& value) {
  if (!value.is_string()) return false;
  const std::string_view text = ascii::trim(value.get_ref<const std::string&>());
  return text.starts_with('[') && ascii::trim(text.substr(1)).starts_with('{');
}

/// Both sides begin with the prompt. It is all that they share, short of a side's last message.
void extract_prompt(const Row& row, OrderedJson& fields) {
  OrderedJson& chosen = field_of(fields, kSides[0]);
  OrderedJson& rejected = field_of(fields, kSides[1]);
  if (spells_list(chosen) && spells_list(rejected)) {
    const Row sides = row.part(fields, "");
    chosen = *sides.list(kSides[0]);
    rejected = *sides.list(kSides[1]);
  }
  OrderedJson prompt;
  if (chosen.is_array() && rejected.is_array() && !chosen.empty() && !rejected.empty()) {
    const auto [in_chosen, in_rejected] =
        std::mismatch(chosen.begin(), chosen.end() - 1, rejected.begin(), rejected.end() - 1);
    if (in_chosen != chosen.begin()) prompt = OrderedJson::array_t(chosen.begin(), in_chosen);
    chosen.erase(chosen.begin(), in_chosen);
    rejected.erase(rejected.begin(), in_rejected);
  } else if (chosen.is_string() && rejected.is_string()) {
    auto& first = chosen.get_ref<std::string&>();
    auto& second = rejected.get_ref<std::string&>();
    const std::string_view shared(first.begin(), std::ranges::mismatch(first, second).in1);
    if (const std::size_t heading = shared.rfind(kAnswerHeading); heading != std::string_view::npos) {
      const std::size_t length = heading + kAnswerHeading.size();
      prompt = shared.substr(0, length);
      first.erase(0, length);
      second.erase(0, length);
    }
  }
  if (prompt.is_null())
    row.reject(fmt::format(
        "there is no 'prompt', and 'chosen' and 'rejected' are not conversations with a common start; the row's keys "
        "are {}, and prompt_column can name the one that holds the prompt",
        row.describe_keys()));
  fields[std::string(kSharedStart)] = std::move(prompt);
}

/// Whether the sides are entire conversations, which open with the same message of someone other than the assistant.
bool sides_hold_prompt(const Row& row) {
  if (!row.has_list(kSides[0]) || !row.has_list(kSides[1])) return false;
  const OrderedJson& chosen = *row.peek(kSides[0]);
  const OrderedJson& rejected = *row.peek(kSides[1]);
  if (chosen.size() < 2 || rejected.size() < 2 || chosen[0] != rejected[0] || !chosen[0].is_object()) return false;
  const OrderedJson role = chosen[0].value("role", OrderedJson());
  return role == "user" || role == "system";
}

bool repeats_a_message(std::string_view text, const OrderedJson& messages) {
  return std::any_of(messages.begin(), messages.end(), [&](const OrderedJson& message) {
    const auto content = message.find("content");
    return content != message.end() && content->is_string() &&
           ascii::trim(content->get_ref<const std::string&>()) == ascii::trim(text);
  });
}

/// Empty if the prompt is only within the sides.
std::string_view prompt_key_of(const Row& row, std::string_view named) {
  if (!named.empty()) return named;
  const auto* key = std::ranges::find_if(kPromptKeys, [&](std::string_view name) {
    // Some data sets repeat the chosen conversation under `messages`.
    return row.has_items(name) && *row.peek(name) != *row.peek(kSides[0]);
  });
  return key == kPromptKeys.end() ? std::string_view() : *key;
}

/// A row in which the prompt and each side are a prompt and its completion.
class PreferenceRow {
 public:
  /// `fields` are those of `original`, which must outlive this.
  PreferenceRow(const Row& original, OrderedJson fields, std::string_view prompt_column)
      : original_(original),
        fields_(std::move(fields)),
        prompt_(separate_prompt(original, fields_, prompt_column)),
        row_(original.part(fields_, "")) {}
  PreferenceRow(const PreferenceRow&) = delete;
  PreferenceRow& operator=(const PreferenceRow&) = delete;

  EncodedRow encode(std::string_view side, RowEncoder& encoder) const {
    const bool is_chat = is_conversation(row_, {prompt_, kSides[0]}) || is_conversation(row_, {prompt_, kSides[1]});
    const auto as = is_request() ? encode_instruction_row : is_chat ? encode_chat_row : encode_completion_row;
    return as(row_, {prompt_, side}, encoder);
  }

  Question ask(RowEncoder& encoder) const {
    return (is_request() ? ask_instruction_row : ask_chat_row)(row_, {prompt_, kSides[0]}, encoder);
  }

  /// Without the sides, and copies of the chosen one.
  std::vector<std::string> unread_keys() const {
    std::vector<std::string> keys = row_.unread_keys();
    std::erase_if(keys, [&](const std::string& key) {
      return ascii::lower(key) == kSides[1] || *row_.peek(key) == *original_.peek(kSides[0]);
    });
    return keys;
  }

 private:
  /// Returns the prompt's key.
  static std::string_view separate_prompt(const Row& original, OrderedJson& fields, std::string_view named) {
    for (const std::string_view side : kSides) {
      if (OrderedJson& answer = field_of(fields, side); answer.is_object()) answer = OrderedJson::array({answer});
    }
    const std::string_view key = prompt_key_of(original, named);
    const bool is_text = !key.empty() && original.has(key) && original.peek(key)->is_string();
    if (!key.empty() && !(is_text && sides_hold_prompt(original.part(fields, "")))) return key;
    extract_prompt(original, fields);
    // A text beside entire conversations is a copy of one of their turns, or else stays unread and so is named.
    if (is_text &&
        repeats_a_message(original.peek(key)->get_ref<const std::string&>(), fields[std::string(kSharedStart)]))
      field_of(fields, ascii::lower(key)) = nullptr;
    return kSharedStart;
  }

  bool is_request() const {
    return std::find(kPromptKeys.end() - kRequestKeys, kPromptKeys.end(), prompt_) != kPromptKeys.end() &&
           !row_.has_list(prompt_) && !row_.has_list(kSides[0]) && !row_.has_list(kSides[1]);
  }

  const Row& original_;
  OrderedJson fields_;
  std::string_view prompt_;
  Row row_;
};

}  // namespace

EncodedRow encode_preference_row(const Row& row, RowEncoder& encoder) {
  refuse_media(row);
  if (!row.has(kSides[0]) || !row.has(kSides[1]))
    row.reject(fmt::format("the row's keys are {}, but task dpo needs {}", row.describe_keys(), encoder.needed_keys()));

  const PreferenceRow sides(row, row.json(), encoder.options().prompt_column);
  EncodedRow pair;
  for (const std::string_view side : kSides) {
    EncodedRow encoded = sides.encode(side, encoder);
    if (encoded.examples.size() != 1)
      row.reject(fmt::format(
          "the chat template leaves out reasoning within '{}', so its turns are not one sequence; move all but the "
          "last answer into the prompt",
          side));
    pair.examples.push_back(std::move(encoded.examples.front()));
    for (auto& [warning, names] : encoded.warnings) pair.warnings[warning].merge(names);
  }
  for (std::string& key : sides.unread_keys()) pair.warnings[RowWarning::kUnusedKey].insert(std::move(key));
  return pair;
}

Question ask_preference_row(const Row& row, RowEncoder& encoder) {
  OrderedJson fields = row.json();
  // What a lone side shares with itself is all but its last answer.
  if (!row.has_items(kSides[1])) field_of(fields, kSides[1]) = *row.peek(kSides[0]);
  const PreferenceRow sides(row, std::move(fields), encoder.options().prompt_column);
  Question question = sides.ask(encoder);
  question.unused_keys = sides.unread_keys();
  return question;
}

}  // namespace fp8train::data
