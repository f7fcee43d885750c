#include "data/row_encoder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "core/check.hpp"
#include "data/question.hpp"
#include "data/row.hpp"
#include "io/ascii.hpp"

namespace fp8train::data {
namespace {

/// Refuses a row whose label says that its answer is one to avoid.
void refuse_bad_answer(const Row& row, std::string_view answer_key) {
  const std::string answer = ascii::lower(answer_key);
  for (const std::string_view key : {"label", "kto_tag"}) {
    const OrderedJson* label = key == answer ? nullptr : row.peek(key);
    if (label != nullptr && !label->is_structured() && ascii::lower(row.text_of(*label, key)) == "false")
      row.reject(fmt::format(
          "'{}' is false, which marks a bad answer in unpaired preference data (KTO); remove such rows to train on the "
          "good answers",
          key));
  }
}

/// Refuses a row that is for another kind of training, and would teach the wrong thing as an example. `answer_key` is
/// completion_column, if that is set: a key that is chosen by name means what the user says.
void refuse_other_task(const Row& row, std::string_view answer_key) {
  refuse_media(row);
  const std::string answer = ascii::lower(answer_key);
  // Some data sets repeat the chosen conversation under `messages`, for this very use.
  const bool trains_chosen =
      answer == "chosen" || answer == "rejected" ||
      (answer.empty() && row.has("chosen") && row.has("messages") && *row.peek("chosen") == *row.peek("messages"));
  if (!trains_chosen && row.has_items("chosen") && row.has_items("rejected"))
    row.reject(
        "'chosen' and 'rejected' make this preference data (DPO); set task to dpo, or to train on the chosen "
        "answers alone, set completion_column to chosen, and prompt_column to the key that holds the request");
}

using Format = RowFormat;

/// A row has the first that fits. `text` is last, since data sets often have it as a rendering of their other keys.
constexpr Format kFormats[] = {
    {.keys = {"input_ids"}, .encode = encode_token_row, .ask = ask_token_row, .is_list = true},
    {.keys = {"messages"}, .encode = encode_chat_row, .ask = ask_chat_row, .is_list = true},
    {.keys = {"conversations"}, .encode = encode_chat_row, .ask = ask_chat_row, .is_list = true},
    {.keys = {"prompt", "completion"}, .encode = encode_completion_row, .ask = ask_chat_row},
    {.keys = {"instruction", "output"}, .encode = encode_instruction_row, .ask = ask_instruction_row},
    {.keys = {"instruction", "response"}, .encode = encode_instruction_row, .ask = ask_instruction_row},
    {.keys = {"question", "answer"}, .encode = encode_instruction_row, .ask = ask_instruction_row},
    {.keys = {"text"}, .encode = encode_text_row, .ask = ask_text_row},
};

std::string describe(FormatKeys keys) {
  return keys.second.empty() ? fmt::format("'{}'", keys.first) : fmt::format("'{}' and '{}'", keys.first, keys.second);
}

void check_vocabulary(const RowPlace& place, const Example& example, std::int64_t vocab_size) {
  const auto outside = [&](TokenId id) { return id < 0 || id >= vocab_size; };
  for (const TokenId id : example.input_ids) {
    if (outside(id))
      place.reject(fmt::format("token {} is outside the model's vocabulary, 0 to {}", id, vocab_size - 1));
  }
  for (const TokenId label : example.labels) {
    if (outside(label) && label != kIgnoreLabel) {
      place.reject(fmt::format("label {} is neither {} nor in the model's vocabulary, 0 to {}", label, kIgnoreLabel,
                               vocab_size - 1));
    }
  }
}

bool fits(const Row& row, const Format& format) {
  const auto [first, second] = format.keys;
  return (format.is_list ? row.is_filled(first) : row.has(first)) && (second.empty() || row.has(second));
}

/// A table with rows of several formats has empty cells for the others' keys, so those count only as a last resort.
const Format* format_of(const Row& row) {
  const auto is_filled = [&](const Format& format) {
    return fits(row, format) &&
           (row.is_filled(format.keys.first) || (!format.keys.second.empty() && row.is_filled(format.keys.second)));
  };
  const auto* format = std::ranges::find_if(kFormats, is_filled);
  if (format == std::end(kFormats))
    format = std::ranges::find_if(kFormats, [&](const Format& f) { return fits(row, f); });
  return format == std::end(kFormats) ? nullptr : format;
}

/// A row that has lost half of a pair is not a row of plain text, though it may have a `text`.
void refuse_half_pair(const Row& row) {
  for (const Format& format : kFormats) {
    if (format.keys.second.empty()) continue;
    for (const auto& [there, absent] : {format.keys, FormatKeys{format.keys.second, format.keys.first}}) {
      if (row.is_filled(there) && row.has_key(absent) && !row.has(absent))
        row.reject(fmt::format("'{}' is null beside '{}'; fill it in, or remove '{}' to train on all of 'text'", absent,
                               there, there));
    }
  }
}

}  // namespace

void refuse_media(const Row& row) {
  for (const std::string_view key :
       {"images", "image", "image_url", "pixel_values", "videos", "video", "audios", "audio"}) {
    if (row.has_items(key))
      row.reject(fmt::format(
          "'{}' makes this multimodal data, and only text can be trained on; remove the key if the text stands alone",
          key));
  }
}

EncodedRow RowEncoder::encode(Record record, std::string_view file) {
  const RowPlace place{.file = file, .line = record.line};
  if (options_.pairs && std::holds_alternative<Passage>(record.content))
    place.reject(fmt::format("this is plain text, but task dpo needs rows with {}", needed_keys()));
  EncodedRow encoded;
  if (const auto* passage = std::get_if<Passage>(&record.content)) encoded = encode_passage(*passage, place, *this);
  if (const auto* json = std::get_if<JsonText>(&record.content)) encoded = encode_by_format(Row(*json, place));
  if (auto* cells = std::get_if<Cells>(&record.content)) encoded = encode_by_format(Row(std::move(*cells), place));
  for (const Example& example : encoded.examples) check_vocabulary(place, example, options_.vocab_size);
  return encoded;
}

EncodedRow RowEncoder::encode_by_format(const Row& row) {
  if (options_.pairs) return encode_preference_row(row, *this);
  // Named columns bind every row. Otherwise a misspelt name would quietly train on some other key.
  const std::optional<FormatKeys> named = named_columns(options_);
  const Format chosen_by_name{.keys = named.value_or(FormatKeys()), .encode = encode_completion_row};
  const Format* format = named ? &chosen_by_name : format_of(row);
  const bool is_text = format != nullptr && format->encode == encode_text_row;
  if (!is_text) refuse_bad_answer(row, chosen_by_name.keys.second);
  refuse_other_task(row, chosen_by_name.keys.second);
  if (format == nullptr)
    row.reject(fmt::format("the row's keys are {}, but it needs {}", row.describe_keys(), needed_keys()));
  if (is_text) refuse_half_pair(row);

  EncodedRow encoded = format->encode(row, format->keys, *this);
  for (std::string& key : row.unread_keys()) {
    if (std::ranges::count(kLossMaskKeys, ascii::lower(key)) > 0)
      row.reject(fmt::format("'{}' marks tokens, but the row has no 'input_ids'; add them, or remove it", key));
    encoded.warnings[RowWarning::kUnusedKey].insert(std::move(key));
  }
  return encoded;
}

std::span<const RowFormat> row_formats() { return kFormats; }

std::optional<FormatKeys> named_columns(const DatasetOptions& options) {
  const std::string_view prompt = options.prompt_column;
  const std::string_view completion = options.completion_column;
  if (prompt.empty() && completion.empty()) return std::nullopt;
  return FormatKeys{prompt.empty() ? "prompt" : prompt, completion.empty() ? "completion" : completion};
}

bool RowEncoder::knows_columns(std::span<const std::string> names) const {
  const auto has = [&](std::string_view key) {
    return key.empty() || std::ranges::count(names, ascii::lower(key), ascii::lower) > 0;
  };
  if (options_.pairs) return has("chosen") && has("rejected");
  if (const auto keys = named_columns(options_)) return has(keys->first) && has(keys->second);
  return std::ranges::any_of(kFormats,
                             [&](const Format& format) { return has(format.keys.first) && has(format.keys.second); });
}

std::string RowEncoder::needed_keys() const {
  if (options_.pairs) return describe({"chosen", "rejected"});
  if (const auto keys = named_columns(options_)) return describe(*keys);
  std::string text;
  for (const Format& format : kFormats) text += (text.empty() ? "" : ", or ") + describe(format.keys);
  return text + "; for other names, set prompt_column and completion_column";
}

template <class T>
const T& RowEncoder::load_once(Lazy<T>& lazy, const std::function<T()>& load, const RowPlace& place,
                               std::string_view name) {
  if (!load) place.reject(fmt::format("this row holds text, but there is no {}; give it 'input_ids'", name));
  if (!lazy.is_tried) {
    const std::scoped_lock lock(loading_);
    try {
      if (!lazy.is_tried) lazy.value = load();
    } catch (const InputError& error) {
      lazy.fault = error.what();
    }
    lazy.is_tried = true;
  }
  if (!lazy.value) place.reject(fmt::format("this row needs the {}, which cannot be loaded: {}", name, lazy.fault));
  return *lazy.value;
}

const Tokenizer& RowEncoder::tokenizer(const RowPlace& place) {
  return load_once(tokenizer_, options_.load_tokenizer, place, "tokenizer");
}

TokenId RowEncoder::eos_id(const RowPlace& place) {
  if (const auto id = tokenizer(place).eos_id()) return *id;
  place.reject("this row must end in EOS, but the tokenizer has none; set eos_token in tokenizer_config.json");
}

EncodedConversation RowEncoder::apply_template(const RowPlace& place, Conversation conversation) {
  const ChatTemplate& chat_template = load_once(chat_template_, options_.load_chat_template, place, "chat template");
  if (!options_.join_rows) conversation.max_tokens = options_.max_length;
  return place.with_place([&] { return chat_template.encode(conversation); });
}

}  // namespace fp8train::data
