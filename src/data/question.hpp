// A row as a model is asked it: without its last answer.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/row_encoder.hpp"
#include "io/json.hpp"

namespace fp8train::data {

struct Question {
  /// As a chat template takes them. A plain prompt is one message of the user.
  OrderedJson messages = OrderedJson::array();
  std::shared_ptr<const OrderedJson> tools;      ///< May be null.
  std::shared_ptr<const OrderedJson> variables;  ///< Likewise.
  std::vector<TokenId> ids;                      ///< Of a row of tokens, which has no messages.
  std::optional<std::string> answer;             ///< If the row ends in one that is text.
  std::vector<std::string> unused_keys;          ///< Of the row: neither asked nor the answer.

  void add_message(std::string_view role, std::string_view content);
  /// Puts a system message first, unless the text is empty or there is one.
  void add_default_system(std::string_view text);
  /// The text, if that is all there is, so that it can do without a chat template.
  std::optional<std::string> plain_prompt() const;
  /// With the opening of the assistant's turn. Throws InputError.
  std::vector<TokenId> encode(const ChatTemplate& chat) const;
};

/// A row of any format that training reads, which may lack its answer. Throws InputError with the row's place.
Question read_question(Record record, std::string_view file, RowEncoder& encoder);

/// Whether a table with these columns has rows that can be asked, and the same for messages.
bool has_question_column(std::span<const std::string> names, const DatasetOptions& options);
std::string question_keys(const DatasetOptions& options);

/// The row with its values as the file has them. A line of text is {"prompt": line}. Throws InputError.
OrderedJson json_of(const Record& record, std::string_view file);

/// Whether a reply is the answer, apart from the reasoning before either and the white space around them.
bool is_exact_match(std::string_view reply, std::string_view answer);

// One for each kind of RowFormat. The second of the keys need not be in the row.

Question ask_token_row(const Row& row, FormatKeys keys, RowEncoder& encoder);
Question ask_text_row(const Row& row, FormatKeys keys, RowEncoder& encoder);
Question ask_chat_row(const Row& row, FormatKeys keys, RowEncoder& encoder);
Question ask_instruction_row(const Row& row, FormatKeys keys, RowEncoder& encoder);

/// The prompt as DPO finds it, with `chosen` for the answer. The row needs no `rejected`.
Question ask_preference_row(const Row& row, RowEncoder& encoder);

}  // namespace fp8train::data
