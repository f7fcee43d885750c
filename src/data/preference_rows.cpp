// Rows of preference data: a prompt, with a chosen and a rejected answer.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "data/row_encoder.hpp"
#include "io/ascii.hpp"

namespace fp8train::data {
namespace {

constexpr std::array<std::string_view, 2> kSides = {"chosen", "rejected"};

/// The first of these that a row has holds its prompt. Under the last three, two strings are a request and its answer.
constexpr std::array<std::string_view, 6> kPromptKeys = {"prompt",      "messages", "conversations",
                                                         "instruction", "question", "input"};
constexpr std::ptrdiff_t kRequestKeys = 3;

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
    chosen = *row.list(kSides[0]);
    rejected = *row.list(kSides[1]);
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
  fields["prompt"] = std::move(prompt);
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

}  // namespace

EncodedRow encode_preference_row(const Row& original, RowEncoder& encoder) {
  refuse_media(original);
  if (!original.has(kSides[0]) || !original.has(kSides[1]))
    original.reject(
        fmt::format("the row's keys are {}, but task dpo needs {}", original.describe_keys(), encoder.needed_keys()));

  OrderedJson fields = original.json();
  for (const std::string_view side : kSides) {
    if (OrderedJson& answer = field_of(fields, side); answer.is_object()) answer = OrderedJson::array({answer});
  }
  std::string_view prompt = prompt_key_of(original, encoder.options().prompt_column);
  if (prompt.empty()) {
    extract_prompt(original, fields);
    prompt = kPromptKeys[0];
  }
  const Row row = original.part(fields, "");

  const bool is_chat = is_conversation(row, {prompt, kSides[0]}) || is_conversation(row, {prompt, kSides[1]});
  const bool is_request = std::find(kPromptKeys.end() - kRequestKeys, kPromptKeys.end(), prompt) != kPromptKeys.end() &&
                          !row.has_list(prompt) && !row.has_list(kSides[0]) && !row.has_list(kSides[1]);
  const auto encode = is_request ? encode_instruction_row : is_chat ? encode_chat_row : encode_completion_row;

  EncodedRow pair;
  for (const std::string_view side : kSides) {
    EncodedRow encoded = encode(row, {prompt, side}, encoder);
    if (encoded.examples.size() != 1)
      row.reject(fmt::format(
          "the chat template leaves out reasoning within '{}', so its turns are not one sequence; move all but the "
          "last answer into the prompt",
          side));
    pair.examples.push_back(std::move(encoded.examples.front()));
    for (auto& [warning, names] : encoded.warnings) pair.warnings[warning].merge(names);
  }
  for (std::string& key : row.unread_keys()) {
    if (*row.peek(key) != *original.peek(kSides[0])) pair.warnings[RowWarning::kUnusedKey].insert(std::move(key));
  }
  return pair;
}

}  // namespace fp8train::data
