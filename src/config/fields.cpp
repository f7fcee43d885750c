#include "config/fields.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>

#include "config/yaml.hpp"
#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/encoding.hpp"
#include "io/files.hpp"

namespace fp8train::config::field {
namespace {

namespace fs = std::filesystem;

/// Up to here a double holds every integer.
constexpr double kLargestExactInteger = 0x1p53;

/// A field of one item. `parse` stores it, or returns false.
Field scalar(const std::string& accepts, const std::function<bool(const std::string&, const fs::path&)>& parse,
             const std::function<std::string()>& print) {
  const auto read = [accepts, parse](const FieldText& text) {
    if (text.items.empty() || text.items[0].empty()) fail<InputError>("has no value; it must be {}", accepts);
    if (!parse(text.items[0], text.folder)) fail<InputError>("must be {}, not '{}'", accepts, text.items[0]);
  };
  return {.accepts = accepts, .read = read, .write = [print] { return std::vector{print()}; }};
}

/// All of `text` as a T. YAML allows a plus sign, and underscores between digits.
template <class T>
std::optional<T> parse_exactly(std::string text) {
  if (text.starts_with('+')) text.erase(0, 1);
  if (!text.starts_with('_') && !text.ends_with('_')) std::erase(text, '_');
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

/// Also reads "5e8" and "1000.0".
template <class T>
std::optional<T> parse_integer(const std::string& text) {
  if (const auto exact = parse_exactly<T>(text)) return exact;
  const auto real = parse_exactly<double>(text);
  if (!real || !(std::abs(*real) < kLargestExactInteger) || *real != std::floor(*real)) return std::nullopt;
  const auto integral = static_cast<std::int64_t>(*real);
  if (!std::in_range<T>(integral)) return std::nullopt;
  return static_cast<T>(integral);
}

template <class T>
Field bounded_integer(T& variable, T min, T max) {
  // A bound that only keeps arithmetic from overflowing is named only to someone who passes it.
  const bool open_ended = std::cmp_greater_equal(max, std::numeric_limits<int>::max());
  const std::string accepts = min == max   ? fmt::format("{}", min)
                              : open_ended ? fmt::format("an integer from {}", min)
                                           : fmt::format("an integer from {} to {}", min, max);
  const auto parse = [&variable, min, max, open_ended](const std::string& text, const fs::path&) {
    const auto value = parse_integer<T>(text);
    if (value && *value >= min && *value <= max) {
      variable = *value;
      return true;
    }
    if (open_ended && parse_exactly<double>(text).value_or(0) >= static_cast<double>(max))
      fail<InputError>("must be at most {}, not '{}'", max, text);
    return false;
  };
  return scalar(accepts, parse, [&variable] { return fmt::format("{}", variable); });
}

std::string describe(const Interval& interval) {
  std::string text = fmt::format("a number {} {:g}", interval.excludes_min ? "above" : "from", interval.min);
  if (std::isfinite(interval.max))
    text += fmt::format(" to {}{:g}", interval.excludes_max ? "below " : "", interval.max);
  return text;
}

bool contains(const Interval& interval, double value) {
  return std::isfinite(value) && (interval.excludes_min ? value > interval.min : value >= interval.min) &&
         (interval.excludes_max ? value < interval.max : value <= interval.max);
}

/// Absolute, with `~` expanded.
fs::path resolve(const std::string& text, const fs::path& folder) {
  fs::path path = fs::absolute(folder / with_home(text));
  // After a symbolic link, ".." leads elsewhere than the text suggests, so only the file system may remove it.
  if (std::find(path.begin(), path.end(), "..") == path.end()) return path.lexically_normal();
  std::error_code error;
  const fs::path parent = fs::weakly_canonical(path.parent_path(), error);
  return error ? path : (parent / path.filename()).lexically_normal();
}

void require_no_empty_item(const FieldText& text) {
  const auto empty = std::find(text.items.begin(), text.items.end(), "");
  if (empty != text.items.end()) fail<InputError>("has an empty item; write [] for an empty list");
}

std::optional<bool> parse_flag(const std::string& text) {
  const std::string word = ascii::lower(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

}  // namespace

Field flag(bool& variable) {
  const auto parse = [&variable](const std::string& text, const fs::path&) {
    const std::optional<bool> value = parse_flag(text);
    variable = value.value_or(false);
    return value.has_value();
  };
  Field result = scalar("true or false", parse, [&variable] { return variable ? "true" : "false"; });
  result.is_flag = true;
  return result;
}

Field flag_or_auto(std::optional<bool>& variable) {
  const auto parse = [&variable](const std::string& text, const fs::path&) {
    variable = parse_flag(text);
    return variable.has_value() || ascii::lower(text) == "auto";
  };
  const auto print = [&variable] { return variable ? fmt::format("{}", *variable) : "auto"; };
  Field result = scalar("auto, true or false", parse, print);
  result.is_flag = true;
  return result;
}

Field number(double& variable, Interval interval) {
  const auto parse = [&variable, interval](const std::string& text, const fs::path&) {
    const auto value = parse_exactly<double>(text);
    if (!value || !contains(interval, *value)) return false;
    variable = *value;
    return true;
  };
  const auto print = [&variable] {
    std::string text = fmt::format("{}", variable);  // The fewest digits that read back as the same double.
    // Without a point, readers of YAML 1.1 take "1e-05" for text.
    const std::size_t exponent = text.find('e');
    if (exponent != std::string::npos && text.find('.') == std::string::npos) text.insert(exponent, ".0");
    return text;
  };
  return scalar(describe(interval), parse, print);
}

Field numbers(std::vector<double>& variable, Interval interval) {
  const auto read = [&variable, interval](const FieldText& text) {
    std::vector<double> values;
    for (const std::string& item : text.items) number(values.emplace_back(), interval).read({.items = {item}});
    variable = std::move(values);
  };
  const auto write = [&variable, interval] {
    std::vector<std::string> items;
    items.reserve(variable.size());
    for (double value : variable) items.push_back(number(value, interval).write().front());
    return items;
  };
  return {.accepts = "a list, each item " + describe(interval), .read = read, .write = write, .is_list = true};
}

Field integer(int& variable, int min, int max) { return bounded_integer(variable, min, max); }

Field integer(std::int64_t& variable, std::int64_t min, std::int64_t max) {
  return bounded_integer(variable, min, max);
}

Field integer(std::uint64_t& variable) {
  return bounded_integer<std::uint64_t>(variable, 0, std::numeric_limits<std::uint64_t>::max());
}

Field count_or_share(std::int64_t& count, double& share) {
  const Field as_share = number(share, {});
  const auto parse = [&count, &share](const std::string& text, const fs::path&) {
    const double real = parse_exactly<double>(text).value_or(0);
    const bool is_share = real > 0 && real < 1;
    const std::int64_t integral = is_share ? 1 : parse_integer<std::int64_t>(text).value_or(-1);
    if (integral < 0) return false;
    count = integral;
    share = is_share ? real : 0;
    return true;
  };
  const auto print = [&count, &share, as_share] { return share > 0 ? as_share.write()[0] : fmt::format("{}", count); };
  return scalar("an integer from 0, or a share of the run below 1", parse, print);
}

Field mapping(std::string& variable) {
  constexpr std::string_view kAccepts = "a mapping such as {name: value}";
  const auto read = [&variable, kAccepts](const FieldText& text) {
    variable.clear();
    if (is_null(text)) return;
    try {
      const YAML::Node node = load_strict_yaml(text.items[0]);
      if (!node.IsMap()) fail<InputError>("must be {}, not '{}'", kAccepts, text.items[0]);
      if (node.size() > 0) variable = as_json(node);
    } catch (const YAML::Exception& problem) {
      fail<InputError>("must be {}: {}", kAccepts, problem.msg);
    }
  };
  const auto write = [&variable] { return variable.empty() ? std::vector<std::string>{} : std::vector{variable}; };
  return {.accepts = std::string(kAccepts), .read = read, .write = write, .is_mapping = true};
}

Field text(std::string& variable) {
  const auto parse = [&variable](const std::string& item, const fs::path&) {
    variable = item;
    return true;
  };
  Field result = scalar("a text", parse, [&variable] { return variable; });
  result.is_text = true;
  return result;
}

Field encoding_name(std::string& variable) {
  const auto parse = [&variable](const std::string& name, const fs::path&) {
    variable = name;
    return is_known_encoding(name);
  };
  Field result = scalar("a name from 'iconv -l', such as windows-1252", parse, [&variable] { return variable; });
  result.is_text = true;
  return result;
}

Field texts(std::vector<std::string>& variable) {
  const auto read = [&variable](const FieldText& text) {
    require_no_empty_item(text);
    variable = text.items;
  };
  return {.accepts = "a text or a list of texts",
          .read = read,
          .write = [&variable] { return variable; },
          .is_list = true,
          .is_text = true};
}

Field names_or_all(std::vector<std::string>& variable, std::string all) {
  Field result = texts(variable);
  result.read = [&variable, all = std::move(all), read = std::move(result.read)](const FieldText& text) {
    require_no_empty_item(text);
    FieldText names;
    for (const std::string& item : text.items) {
      std::istringstream parts(item);
      for (std::string part; std::getline(parts, part, ',');) names.items.emplace_back(ascii::trim(part));
    }
    read(names);
    if (variable.size() == 1 && variable[0] == all) variable.clear();
  };
  return result;
}

Field paths(std::vector<fs::path>& variable) {
  const auto read = [&variable](const FieldText& text) {
    require_no_empty_item(text);
    std::vector<fs::path> resolved;
    resolved.reserve(text.items.size());
    for (const std::string& item : text.items) resolved.push_back(resolve(item, text.folder));
    variable = std::move(resolved);
  };
  return {.accepts = "a path or a list of paths",
          .read = read,
          .write = [&variable] { return std::vector<std::string>(variable.begin(), variable.end()); },
          .is_list = true,
          .is_text = true};
}

Field path(fs::path& variable) {
  const auto parse = [&variable](const std::string& text, const fs::path& folder) {
    variable = resolve(text, folder);
    return true;
  };
  Field result = scalar("a path", parse, [&variable] { return variable.string(); });
  result.is_text = true;
  return result;
}

Field path_as_written(fs::path& variable) {
  const auto parse = [&variable](const std::string& text, const fs::path&) {
    variable = with_home(text);
    return true;
  };
  return scalar("a path", parse, [&variable] { return variable.string(); });
}

Field output_path(fs::path& variable) {
  Field result = path(variable);
  result.read = [read = std::move(result.read)](const FieldText& text) { read({.items = text.items}); };
  return result;
}

Field switch_or_path(bool& enabled, std::optional<fs::path>& variable) {
  const auto read = [&enabled, &variable](const FieldText& text) {
    const std::string word = is_null(text) ? "false" : ascii::lower(text.items[0]);
    enabled = word != "false" && word != "no" && word != "off";
    variable.reset();
    if (enabled && word != "auto" && word != "true" && word != "yes") path(variable.emplace()).read(text);
  };
  const auto write = [&enabled, &variable] {
    return std::vector{variable.value_or(enabled ? "auto" : "false").string()};
  };
  return {.accepts = "auto, a path or false", .read = read, .write = write, .is_flag = true, .is_text = true};
}

Field folder_or_name(std::string& variable) {
  const auto parse = [&variable](const std::string& text, const fs::path& folder) {
    const fs::path path = resolve(text, folder);
    const bool only_a_path = text.find_first_of("/.~") == 0 || std::count(text.begin(), text.end(), '/') > 1;
    std::error_code ignored;
    variable = only_a_path || fs::exists(path, ignored) ? path.string() : text;
    return true;
  };
  Field result = scalar("a folder or a hub name", parse, [&variable] { return variable; });
  result.is_text = true;
  return result;
}

Field choice(std::vector<std::string> names, std::function<std::size_t()> get, std::function<void(std::size_t)> set) {
  const auto parse = [names, set = std::move(set)](const std::string& text, const fs::path&) {
    const auto matches = [&](const std::string& name) { return ascii::lower(name) == ascii::lower(text); };
    const auto found = std::find_if(names.begin(), names.end(), matches);
    if (found != names.end()) set(found - names.begin());
    return found != names.end();
  };
  const std::string accepts =
      names.size() == 1 ? names[0]
                        : fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
  return scalar(accepts, parse, [names = std::move(names), get = std::move(get)] { return names[get()]; });
}

Field with_synonyms(Field field, std::string name, std::vector<std::string> others) {
  field.read = [read = field.read, name = std::move(name), others = std::move(others)](FieldText text) {
    for (std::string& item : text.items) {
      if (std::ranges::count(others, ascii::lower(item)) > 0) item = name;
    }
    read(text);
  };
  return field;
}

bool is_null(const FieldText& text) {
  if (text.items.empty()) return true;
  const std::string word = ascii::lower(text.items[0]);
  return word == "null" || word == "none";
}

}  // namespace fp8train::config::field
