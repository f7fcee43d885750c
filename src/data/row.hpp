// One row of a data file, whatever the file's type, and the warnings about it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/records.hpp"
#include "fp8train/error.hpp"
#include "io/json.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace fp8train::data {

/// Where a row starts.
struct RowPlace {
  std::string_view file;
  std::int64_t line = 0;

  /// Throws InputError as "file:line: problem".
  [[noreturn]] void reject(std::string_view problem) const;

  /// Runs `work`, and puts this place before the message of an InputError.
  template <class Work>
  auto with_place(const Work& work) const {
    try {
      return work();
    } catch (const InputError& error) {
      reject(error.what());
    }
  }
};

/// Whether a text is only white space.
bool is_blank_text(std::string_view text);

/// The fields of a row, or of an object inside one. Keys are found in any letter case, and a null counts as absent.
/// It records which fields were read, so that what a format has not used can be named.
class Row {
 public:
  using Field = std::pair<const std::string, OrderedJson>;

  Row(const JsonText& json, const RowPlace& place);
  Row(Cells cells, const RowPlace& place);
  /// An object within this row, which must outlive the result. Errors call it `name`.
  Row part(const OrderedJson& object, std::string name) const;

  // These only look: the field still counts as unread.

  const OrderedJson& json() const { return *object_; }
  /// The field, or nullptr.
  const OrderedJson* peek(std::string_view key) const;
  bool has(std::string_view key) const { return peek(key) != nullptr; }
  /// As has(), but an empty string counts as absent too, since that is a table's only null.
  bool is_filled(std::string_view key) const;
  /// As is_filled(), but an empty list or object, or the text of one, counts as absent too.
  bool has_items(std::string_view key) const;
  /// Whether the key is there at all, even with a null.
  bool has_key(std::string_view key) const;
  bool has_list(std::string_view key) const;
  /// For messages: the keys, quoted.
  std::string describe_keys() const;

  // These read a field, which must be there.

  /// A string, or a number or truth value as the file spells it.
  std::string text(std::string_view key) const;
  /// The same for a value that lies anywhere under `key`.
  std::string text_of(const OrderedJson& value, std::string_view key) const;
  /// True or false, which may be given as 1 or 0, and as a string.
  bool flag(std::string_view key) const;
  /// A list or an object, which may be given as a string of JSON, as it must be in a table.
  std::shared_ptr<const OrderedJson> structure(std::string_view key) const;
  /// The same, if it is a list.
  std::shared_ptr<const OrderedJson> list(std::string_view key) const;
  /// A list of integers. Whether they are in the vocabulary is left to the caller.
  std::vector<TokenId> ids(std::string_view key) const;
  /// A list of 1 and 0, or of true and false.
  std::vector<bool> mask(std::string_view key) const;

  /// The fields that nothing has read, without the null and the empty ones.
  std::vector<const Field*> unread_fields() const;
  std::vector<std::string> unread_keys() const;

  const RowPlace& place() const { return place_; }
  [[noreturn]] void reject(std::string_view problem) const;

 private:
  Row(std::shared_ptr<const OrderedJson> object, const RowPlace& place, std::string name);

  const Field* find(std::string_view key) const;
  const OrderedJson& read(std::string_view key) const;

  std::shared_ptr<const OrderedJson> object_;
  RowPlace place_;
  std::string name_;                   ///< Empty for the row itself.
  mutable std::vector<bool> is_read_;  ///< For each field.
};

/// Why a part of a row reaches neither the tokens nor the loss mask.
enum class RowWarning { kUnusedKey, kBlankAnswer, kUnknownRole, kLeftOut, kNotAnAnswer, kSplit };

/// Those about one row, each with the keys or roles that it concerns.
using RowWarnings = std::map<RowWarning, std::set<std::string>>;

/// Adds up the warnings about a file's rows, in the order of the rows.
class RowWarningCounter {
 public:
  void add(const RowWarnings& warnings, std::int64_t line);
  /// One line for each kind of warning, with its first row and the number of rows.
  std::vector<std::string> warnings(std::string_view file) const;

 private:
  struct Total {
    std::int64_t first_line = 0;
    std::int64_t rows = 0;
    std::set<std::string> names;
    bool has_more_names = false;
  };

  std::map<RowWarning, Total> totals_;
};

}  // namespace fp8train::data
