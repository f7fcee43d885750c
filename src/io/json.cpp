#include "io/json.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/files.hpp"

namespace fp8train {
namespace {

constexpr std::size_t kLongestQuote = 60;
constexpr std::size_t kLongestReason = 200;
constexpr double kLargestExactInteger = 0x1p53;

/// At most `length` bytes of valid UTF-8.
std::string shorten(std::string text, std::size_t length) {
  if (text.size() <= length) return text;
  while (length > 0 && ascii::is_continuation(text[length])) --length;
  return text.substr(0, length) + "...";
}

std::int64_t line_at(std::string_view text, std::size_t offset, std::int64_t first_line) {
  return first_line + std::ranges::count(text.substr(0, offset), '\n');
}

/// Python writes these where JSON has something else, and the parser only calls them invalid.
std::string_view python_hint(std::string_view from_fault) {
  if (from_fault.starts_with("NaN") || from_fault.starts_with("None")) return "; JSON has null for NaN and None";
  return from_fault.starts_with('\'') ? "; JSON has double quotes around strings" : "";
}

/// Finds where and why a text does not parse. Not all of the parser's exceptions carry a position, but this hook does.
struct FaultFinder : Json::json_sax_t {
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return true; }
  bool key(string_t& /*value*/) override { return true; }
  bool end_object() override { return true; }
  bool start_array(std::size_t /*size*/) override { return true; }
  bool end_array() override { return true; }

  bool parse_error(std::size_t position, const std::string& token, const Json::exception& error) override {
    offset = position > 0 ? position - 1 : 0;
    reason = error.what();
    // Leaves out the echo of the input, which may be long or not UTF-8, and the parser's own label and position.
    const std::string echo = "; last read: '" + token + "'";
    if (const auto at = reason.find(echo); at != std::string::npos) reason.erase(at, echo.size());
    for (const std::string_view label_end : {"] ", " - "})
      if (const auto at = reason.find(label_end); at != std::string::npos) reason.erase(0, at + label_end.size());
    return false;
  }

  std::size_t offset = 0;
  std::string reason;
};

std::optional<std::int64_t> as_integer(const Json& value) {
  if (value.is_number_unsigned() && !std::in_range<std::int64_t>(value.get<std::uint64_t>())) return std::nullopt;
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const double number = value.get<double>();  // Such as 5e8 or 1024.0.
  if (number != std::trunc(number) || std::abs(number) > kLargestExactInteger) return std::nullopt;
  return static_cast<std::int64_t>(number);
}

/// Gathers each list or object apart, since an OrderedJson object copies its values whenever it grows.
class Builder final : public OrderedJson::json_sax_t {
 public:
  explicit Builder(IsText is_text) : is_text_(is_text) {}

  OrderedJson result() { return std::move(open_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_array() override { return close(std::move(open_.back().values)); }

  bool number_float(number_float_t value, const string_t& text) override {
    const std::vector<std::string>& keys = open_.back().keys;
    if (is_text_ == nullptr || !is_text_(open_.size() - 1, keys.empty() ? std::string_view() : keys.back()))
      return add(value);
    std::string spelling = text;
    std::ranges::replace(spelling, ',', '.');  // The parser puts in the locale's decimal point.
    return add(std::move(spelling));
  }

  bool key(string_t& name) override {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_object() override {
    auto& [keys, values] = open_.back();
    OrderedJson::object_t object;
    OrderedJson::object_t::Container& entries = object;
    entries.reserve(keys.size());
    std::unordered_map<std::string_view, std::size_t> places;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const auto [place, is_new] = places.try_emplace(keys[i], entries.size());
      if (is_new) entries.emplace_back(keys[i], nullptr);
      entries[place->second].second = std::move(values[i]);
    }
    return close(std::move(object));
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const OrderedJson::exception& /*error*/) override {
    return false;
  }

 private:
  struct Open {
    std::vector<std::string> keys;
    std::vector<OrderedJson> values;
  };

  bool add(OrderedJson value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    open_.emplace_back();
    return std::cmp_less_equal(open_.size() - 1, kMaxJsonDepth);
  }

  bool close(OrderedJson value) {
    open_.pop_back();
    return add(std::move(value));
  }

  IsText is_text_;
  std::vector<Open> open_{1};
};

}  // namespace

void check_json_limits(std::string_view text, std::string_view file, std::int64_t first_line) {
  std::int64_t depth = 0;
  std::size_t values = 0;  // Each but the outermost follows a comma or an opening bracket.
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == '[' || c == '{' || c == ',') {
      if (c != ',' && ++depth > kMaxJsonDepth)
        fail<InputError>("{}:{}: the JSON is nested more than {} levels deep", file, line_at(text, i, first_line),
                         kMaxJsonDepth);
      if (++values > kMaxJsonValues)
        fail<InputError>("{}:{}: the JSON has more than {} values", file, line_at(text, i, first_line), kMaxJsonValues);
    }
  }
}

Json parse_json(std::string_view text, std::string_view file, std::int64_t first_line) {
  // A text that ends early is blamed on its last line with anything in it.
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  check_json_limits(text, file, first_line);
  // The parser would take a zero byte for the end of the text, and lose what follows.
  if (const auto offset = text.find('\0'); offset != std::string_view::npos)
    fail<InputError>("{}:{}: invalid JSON: a zero byte; the file must be UTF-8 text", file,
                     line_at(text, offset, first_line));

  Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!value.is_discarded()) return value;
  FaultFinder fault;
  Json::sax_parse(text, &fault);
  fail<InputError>("{}:{}: invalid JSON: {}{}", file, line_at(text, fault.offset, first_line),
                   shorten(fault.reason, kLongestReason),
                   python_hint(text.substr(std::min(fault.offset, text.size()))));
}

Json read_json(const std::filesystem::path& path) { return parse_json(read_file(path, kMaxJsonBytes), path.string()); }

std::string describe(const Json& value) {
  return shorten(value.dump(-1, ' ', false, Json::error_handler_t::replace), kLongestQuote);
}

JsonFields::JsonFields(const Json& object, std::string where) : object_(&object), where_(std::move(where)) {
  if (!object.is_object()) fail<InputError>("{}: expected a JSON object, not {}", where_, describe(object));
}

const Json* JsonFields::find(std::string_view key) const {
  const auto field = object_->find(std::string(key));
  return field == object_->end() || field->is_null() ? nullptr : &*field;
}

template <class T>
std::optional<T> JsonFields::optional(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if constexpr (std::is_same_v<T, std::int64_t>) {
    if (const auto integer = as_integer(*value)) return integer;
    reject_type(key, "an integer");
  } else {
    if (std::is_same_v<T, bool> && !value->is_boolean()) reject_type(key, "true or false");
    if (std::is_same_v<T, double> && !value->is_number()) reject_type(key, "a number");
    if (std::is_same_v<T, std::string> && !value->is_string()) reject_type(key, "a string");
    return value->get<T>();
  }
}

template std::optional<bool> JsonFields::optional(std::string_view) const;
template std::optional<std::int64_t> JsonFields::optional(std::string_view) const;
template std::optional<double> JsonFields::optional(std::string_view) const;
template std::optional<std::string> JsonFields::optional(std::string_view) const;

JsonFields JsonFields::object(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr || !value->is_object()) reject_type(key, "an object");
  JsonFields fields(*value, where_);
  fields.prefix_ = fmt::format("{}{}.", prefix_, key);
  return fields;
}

const Json& JsonFields::array(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr || !value->is_array()) reject_type(key, "an array");
  return *value;
}

void JsonFields::reject(std::string_view key, std::string_view problem) const {
  fail<InputError>("{}: '{}{}' {}", where_, prefix_, key, problem);
}

void JsonFields::reject_type(std::string_view key, std::string_view expected) const {
  const Json* value = find(key);
  reject(key, value == nullptr ? "is missing" : fmt::format("must be {}, not {}", expected, describe(*value)));
}

OrderedJson parse_ordered_json(std::string_view text, std::string_view file, std::int64_t first_line, IsText is_text) {
  if (text.size() > kMaxJsonValues) check_json_limits(text, file, first_line);  // A shorter one has too few values.
  Builder builder(is_text);
  if (text.find('\0') == std::string_view::npos && OrderedJson::sax_parse(text, &builder)) return builder.result();
  parse_json(text, file, first_line);  // Throws, with the line and the reason.
  fail<InputError>("{}:{}: invalid JSON", file, first_line);
}

}  // namespace fp8train
