#include "data/row_encoder.hpp"

#include <tuple>
#include <utility>

#include "core/check.hpp"
#include "io/ascii.hpp"

namespace fp8train::data {
namespace {

struct Format {
  FormatKeys keys;
  Example (*encode)(const Row&, FormatKeys, RowEncoder&);
  bool is_list = false;
};

/// A row has the first that fits. `text` is last, since data sets often have it as a rendering of their other keys.
constexpr Format kFormats[] = {
    {.keys = {"input_ids"}, .encode = encode_token_row, .is_list = true},
    {.keys = {"messages"}, .encode = encode_chat_row, .is_list = true},
    {.keys = {"conversations"}, .encode = encode_chat_row, .is_list = true},
    {.keys = {"prompt", "completion"}, .encode = encode_completion_row},
    {.keys = {"instruction", "output"}, .encode = encode_instruction_row},
    {.keys = {"instruction", "response"}, .encode = encode_instruction_row},
    {.keys = {"question", "answer"}, .encode = encode_instruction_row},
    {.keys = {"text"}, .encode = encode_text_row},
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

template <class Work>
auto blaming(const RowPlace& place, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    place.reject(error.what());
  }
}

}  // namespace

Example RowEncoder::encode(Record record, std::string_view file) {
  const RowPlace place{.file = file, .line = record.line};
  Example example;
  if (const auto* passage = std::get_if<Passage>(&record.content)) example = encode_passage(*passage, place, *this);
  if (const auto* json = std::get_if<JsonText>(&record.content)) example = encode_by_format(Row(*json, place));
  if (auto* cells = std::get_if<Cells>(&record.content)) example = encode_by_format(Row(std::move(*cells), place));
  check_vocabulary(place, example, options_.vocab_size);
  return example;
}

Example RowEncoder::encode_by_format(const Row& row) {
  // Named columns bind every row. Otherwise a misspelt name would quietly train on some other key.
  if (const auto keys = named_columns()) return encode_completion_row(row, *keys, *this);
  for (const auto& [keys, encode, is_list] : kFormats) {
    if ((is_list ? row.is_filled(keys.first) : row.has(keys.first)) && (keys.second.empty() || row.has(keys.second)))
      return encode(row, keys, *this);
  }
  row.reject(fmt::format("the row's keys are {}, but it needs {}", row.describe_keys(), needed_keys()));
}

std::optional<FormatKeys> RowEncoder::named_columns() const {
  const std::string_view prompt = options_.prompt_column;
  const std::string_view completion = options_.completion_column;
  if (prompt.empty() && completion.empty()) return std::nullopt;
  return FormatKeys{prompt.empty() ? "prompt" : prompt, completion.empty() ? "completion" : completion};
}

bool RowEncoder::knows_columns(std::span<const std::string> names) const {
  const auto has = [&](std::string_view key) {
    return key.empty() || std::ranges::count(names, ascii::lower(key), ascii::lower) > 0;
  };
  if (const auto keys = named_columns()) return has(keys->first) && has(keys->second);
  return std::ranges::any_of(kFormats,
                             [&](const Format& format) { return has(format.keys.first) && has(format.keys.second); });
}

std::string RowEncoder::needed_keys() const {
  if (const auto keys = named_columns()) return describe(*keys);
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

std::vector<TokenId> RowEncoder::tokenize(const RowPlace& place, std::string_view text, const EncodeOptions& options) {
  const Tokenizer& tokenizer = load_once(tokenizer_, options_.load_tokenizer, place, "tokenizer");
  return blaming(place, [&] { return tokenizer.encode(text, options); });
}

TokenId RowEncoder::eos_id(const RowPlace& place) {
  if (const auto id = load_once(tokenizer_, options_.load_tokenizer, place, "tokenizer").eos_id()) return *id;
  place.reject("this row must end in EOS, but the tokenizer has none; set eos_token in tokenizer_config.json");
}

EncodedConversation RowEncoder::apply_template(const RowPlace& place, const Conversation& conversation) {
  const ChatTemplate& chat_template = load_once(chat_template_, options_.load_chat_template, place, "chat template");
  return blaming(place, [&] { return chat_template.encode(conversation); });
}

void RowEncoder::note_left_out(const RowPlace& place, std::string_view role) {
  const std::scoped_lock lock(noting_);
  if (left_out_.rows++ > 0 && std::tie(left_out_.first.line, left_out_.role) <= std::tie(place.line, role)) return;
  left_out_.first = place;
  left_out_.role = role;
}

std::optional<std::string> RowEncoder::take_warning() {
  const auto [rows, first, role] = std::exchange(left_out_, {});
  if (rows == 0) return std::nullopt;
  return fmt::format(
      "{}:{}: the chat template leaves out a message with the role '{:.40}', so the model does not see it (rows that "
      "lose a message: {}); change the role, or the template with chat_template_path",
      first.file, first.line, role, rows);
}

}  // namespace fp8train::data
