// Row formats. Each is a function from a row to tokens, and RowEncoder picks one by the row's keys.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/load_dataset.hpp"
#include "data/row.hpp"

namespace fp8train::data {

/// The keys that make a format: what is asked, and what is answered. A format of one key has no second.
struct FormatKeys {
  std::string_view first;
  std::string_view second;
};

/// The keys that say which of a row's `input_ids` are trained on.
inline constexpr std::string_view kLossMaskKeys[] = {"completion_mask", "assistant_masks", "assistant_tokens_mask",
                                                     "loss_mask"};

struct EncodedRow {
  /// One or more. One without tokens stands for a row that is dropped.
  std::vector<Example> examples;
  RowWarnings warnings;
};

inline EncodedRow one_example(Example example) {
  EncodedRow row;
  row.examples.push_back(std::move(example));
  return row;
}

class RowEncoder;
struct Question;

/// How rows with these keys are trained on, and how they are asked.
struct RowFormat {
  FormatKeys keys;
  EncodedRow (*encode)(const Row&, FormatKeys, RowEncoder&);
  Question (*ask)(const Row&, FormatKeys, RowEncoder&);
  bool is_list = false;
};

/// In the order in which they are tried.
std::span<const RowFormat> row_formats();
/// The keys that the options name in place of those of any format.
std::optional<FormatKeys> named_columns(const DatasetOptions& options);

/// Threads may share one.
class RowEncoder {
 public:
  /// `options` must outlive this.
  explicit RowEncoder(const DatasetOptions& options) : options_(options) {}

  /// The untruncated examples, with every id and label in the model's vocabulary.
  EncodedRow encode(Record record, std::string_view file);

  /// Whether a table with these columns has rows of some format.
  bool knows_columns(std::span<const std::string> names) const;
  /// The same, for messages.
  std::string needed_keys() const;

  const DatasetOptions& options() const { return options_; }
  /// These load what they need on first use, and name `place` in their errors.
  const Tokenizer& tokenizer(const RowPlace& place);
  TokenId eos_id(const RowPlace& place);
  EncodedConversation apply_template(const RowPlace& place, Conversation conversation);

  /// For when all rows are encoded.
  bool used_plain_text() const { return tokenizer_.value.has_value(); }
  const ChatTemplate* used_chat_template() const { return chat_template_.value ? &*chat_template_.value : nullptr; }

 private:
  /// One of `value` and `fault` is set once `is_tried` is.
  template <class T>
  struct Lazy {
    std::atomic<bool> is_tried = false;
    std::optional<T> value;
    std::string fault;
  };

  template <class T>
  const T& load_once(Lazy<T>& lazy, const std::function<T()>& load, const RowPlace& place, std::string_view name);
  EncodedRow encode_by_format(const Row& row);

  const DatasetOptions& options_;
  std::mutex loading_;
  Lazy<Tokenizer> tokenizer_;
  Lazy<ChatTemplate> chat_template_;
};

/// Throws InputError for a row or a message that comes with images, audio or video.
void refuse_media(const Row& row);

EncodedRow encode_passage(const Passage& passage, const RowPlace& place, RowEncoder& encoder);

EncodedRow encode_token_row(const Row& row, FormatKeys keys, RowEncoder& encoder);
EncodedRow encode_text_row(const Row& row, FormatKeys keys, RowEncoder& encoder);
/// Two strings, or else a conversation.
EncodedRow encode_completion_row(const Row& row, FormatKeys keys, RowEncoder& encoder);
/// Messages, which may be divided between two keys.
EncodedRow encode_chat_row(const Row& row, FormatKeys keys, RowEncoder& encoder);
/// Any `history`, then one turn of the user, with any `input` or `context`, and one of the assistant.
EncodedRow encode_instruction_row(const Row& row, FormatKeys keys, RowEncoder& encoder);
/// Two examples, of the chosen answer and of the rejected one, each as a prompt and its completion would give it.
EncodedRow encode_preference_row(const Row& row, RowEncoder& encoder);

/// Whether a prompt and a completion are a conversation: either holds messages, or the row has a key for what only a
/// chat template can place, such as `system`. That may be empty, so that all rows of a table have one format.
bool is_conversation(const Row& row, FormatKeys keys);

}  // namespace fp8train::data
