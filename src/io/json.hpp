// JSON from files that may be wrong.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace fp8train {

using Json = nlohmann::json;

/// Deeper nesting is refused, since copying or printing it would overflow the stack.
inline constexpr int kMaxJsonDepth = 128;
/// A value of two bytes can take fifty in memory, so a text's size does not bound that well.
inline constexpr std::size_t kMaxJsonValues = 10'000'000;
/// Of a file that is read in full.
inline constexpr std::size_t kMaxJsonBytes = std::size_t{128} << 20;

/// Throws InputError for a text with too many levels or values. It allocates nothing.
void check_json_limits(std::string_view text, std::string_view file, std::int64_t first_line);

/// Parses one value, after an optional BOM. `text` starts on line `first_line` of `file`.
/// Throws InputError as "file:line: what is wrong".
Json parse_json(std::string_view text, std::string_view file, std::int64_t first_line = 1);

Json read_json(const std::filesystem::path& path);

/// A value as a message shows it: its JSON text, shortened.
std::string describe(const Json& value);

/// Typed access to the fields of an object, which must outlive this. A null field counts as absent.
/// T is bool, std::int64_t, double or std::string. Errors are InputErrors that start with `where`:
///
///     config.json: 'n_head' must be an integer, not "twelve"
class JsonFields {
 public:
  /// Throws unless `object` is one. `where` is a file's name, or "file:line".
  JsonFields(const Json& object, std::string where);
  JsonFields(Json&& object, std::string where) = delete;

  const Json& json() const { return *object_; }
  const std::string& where() const { return where_; }

  /// The field, or nullptr.
  const Json* find(std::string_view key) const;

  template <class T>
  std::optional<T> optional(std::string_view key) const;

  template <class T>
  T get(std::string_view key) const {
    if (std::optional<T> value = optional<T>(key)) return *std::move(value);
    reject(key, "is missing");
  }

  template <class T>
  T get_or(std::string_view key, T fallback) const {
    return optional<T>(key).value_or(std::move(fallback));
  }

  /// A field that must be an object. Its errors name the full path, such as 'model.vocab'.
  JsonFields object(std::string_view key) const;
  /// A field that must be an array.
  const Json& array(std::string_view key) const;

  /// Throws "where: 'key' problem".
  [[noreturn]] void reject(std::string_view key, std::string_view problem) const;

 private:
  [[noreturn]] void reject_type(std::string_view key, std::string_view expected) const;

  const Json* object_;
  std::string where_;
  std::string prefix_;  ///< The keys that lead here, each followed by a dot.
};

/// Finding or adding a key searches the entire object, so add only a few to one.
using OrderedJson = nlohmann::ordered_json;

/// Whether a value stands for text. `depth` lists and objects are around it, and in a list its `key` is empty.
using IsText = bool (*)(std::size_t depth, std::string_view key);

/// As parse_json, and in linear time however many keys an object has. A repeated key keeps its first place and its
/// last value, as in Python. Where `is_text` holds, a number that is no 64-bit integer becomes the string that
/// spells it in `text`.
OrderedJson parse_ordered_json(std::string_view text, std::string_view file, std::int64_t first_line = 1,
                               IsText is_text = nullptr);

}  // namespace fp8train
