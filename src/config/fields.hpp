// The types that a config key can have. Each ties text to one variable, in both directions.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace fp8train::config {

/// A value as it was written: one item for a scalar, none for null.
struct FieldText {
  std::vector<std::string> items;
  std::filesystem::path folder;  ///< What relative paths start from.
};

struct Field {
  std::string accepts;  ///< Such as "a number above 0".
  /// Stores a value. Throws InputError with a sentence that lacks only its subject, the key.
  std::function<void(const FieldText&)> read;
  /// The variable's value, which read() takes back without loss.
  std::function<std::vector<std::string>()> write;
  bool is_list = false;
  bool is_mapping = false;  ///< Its one item is the text of a mapping.
  bool is_flag = false;     ///< On the command line, the key alone means true.
  bool is_text = false;     ///< Needs quotes in YAML.
};

/// Which finite numbers a field takes.
struct Interval {
  double min = 0;
  double max = std::numeric_limits<double>::infinity();
  bool excludes_min = false;
  bool excludes_max = false;
};

namespace field {

Field flag(bool& variable);
/// The same, or "auto" for no value.
Field flag_or_auto(std::optional<bool>& variable);
Field number(double& variable, Interval interval);
Field numbers(std::vector<double>& variable, Interval interval);
Field integer(int& variable, int min, int max = std::numeric_limits<int>::max());
Field integer(std::int64_t& variable, std::int64_t min, std::int64_t max = std::numeric_limits<int>::max());
Field integer(std::uint64_t& variable);
/// An integer, which leaves `share` 0, or a share between 0 and 1, which leaves `count` 1.
Field count_or_share(std::int64_t& count, double& share);
Field text(std::string& variable);
/// The name of an encoding that iconv can decode.
Field encoding_name(std::string& variable);
/// A mapping of any values, kept as the text of a JSON object. The text is empty for null and for no entries.
Field mapping(std::string& variable);
Field texts(std::vector<std::string>& variable);
/// The same, where commas also separate items, and the word `all` alone stands for the empty list.
Field names_or_all(std::vector<std::string>& variable, std::string all);
Field path(std::filesystem::path& variable);
Field paths(std::vector<std::filesystem::path>& variable);
/// Only `~` is expanded, so that messages name the file as the user did.
Field path_as_written(std::filesystem::path& variable);
/// A path that is relative to the working directory wherever it is written.
Field output_path(std::filesystem::path& variable);
/// "false", or else enabled: by "auto" without a path, or by a path.
Field switch_or_path(bool& enabled, std::optional<std::filesystem::path>& variable);
/// A folder if there is one or the text can only be a path, and otherwise a name on the hub.
Field folder_or_name(std::string& variable);

/// One of `names`, in any letter case, by its index.
Field choice(std::vector<std::string> names, std::function<std::size_t()> get, std::function<void(std::size_t)> set);

template <class T>
using Choices = std::vector<std::pair<std::string, T>>;

template <class T>
Field choice(T& variable, const std::type_identity_t<Choices<T>>& choices) {
  std::vector<std::string> names;
  for (const auto& [name, value] : choices) names.push_back(name);
  const auto get = [&variable, choices] {
    std::size_t index = 0;
    while (choices.at(index).second != variable) ++index;
    return index;
  };
  return choice(std::move(names), get, [&variable, choices](std::size_t index) { variable = choices[index].second; });
}

/// `field`, which also takes each of `others` for `name`.
Field with_synonyms(Field field, std::string name, std::vector<std::string> others);

/// Whether a value is YAML's null, or stands for it on the command line.
bool is_null(const FieldText& text);

/// The field that `make` builds for a T, or null.
template <class T, class Make>
Field nullable(std::optional<T>& variable, Make make) {
  T unused{};
  Field result = make(unused);
  result.read = [&variable, make](const FieldText& value) {
    std::optional<T> read;
    if (!is_null(value)) make(read.emplace()).read(value);
    variable = read;
  };
  result.write = [&variable, make] { return variable ? make(*variable).write() : std::vector<std::string>{}; };
  return result;
}

}  // namespace field
}  // namespace fp8train::config
