#include "data/row.hpp"

#include <utility>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/json.hpp"

namespace fp8train::data {
namespace {

constexpr int kMostKeysShown = 12;

bool fits_token_id(const OrderedJson& value) {
  if (value.is_number_unsigned()) return std::in_range<TokenId>(value.get<std::uint64_t>());
  return value.is_number_integer() && std::in_range<TokenId>(value.get<std::int64_t>());
}

std::string shown(const OrderedJson& value) { return describe(Json(value)); }

const OrderedJson::object_t& fields_of(const OrderedJson& object) {
  return object.get_ref<const OrderedJson::object_t&>();
}

/// In a list of the row: a message's content or a part of it, or a half of a pair in Alpaca's history.
bool is_text_in_list(std::size_t depth, std::string_view key) {
  const std::string name = ascii::lower(key);
  if (depth == 4) return name == "text";
  return depth == 2 && (name.empty() || name == "content" || name == "value");
}

/// No format takes a number as a field of the row itself.
bool is_text_in_row(std::size_t depth, std::string_view key) { return depth == 1 || is_text_in_list(depth - 1, key); }

OrderedJson object_of(Cells cells) {
  OrderedJson::object_t object;
  OrderedJson::object_t::Container& fields = object;  // Adding to the object itself would search it each time.
  fields.reserve(cells.values.size());
  for (std::size_t i = 0; i < cells.values.size(); ++i)
    fields.emplace_back((*cells.header)[i], std::move(cells.values[i]));
  return object;
}

}  // namespace

void RowPlace::reject(std::string_view problem) const { fail<InputError>("{}:{}: {}", file, line, problem); }

Row::Row(const JsonText& json, const RowPlace& place)
    : Row(std::make_shared<OrderedJson>(parse_ordered_json(json.text, place.file, place.line, is_text_in_row)), place,
          "") {}

Row::Row(Cells cells, const RowPlace& place)
    : Row(std::make_shared<OrderedJson>(object_of(std::move(cells))), place, "") {}

Row::Row(std::shared_ptr<const OrderedJson> object, const RowPlace& place, std::string name)
    : object_(std::move(object)), place_(place), name_(std::move(name)) {
  if (!object_->is_object())
    place_.reject(fmt::format("{} must be a JSON object, not {}", name_.empty() ? "a row" : name_, shown(*object_)));
}

Row Row::part(const OrderedJson& object, std::string name) const {
  return {std::shared_ptr<const OrderedJson>(object_, &object), place_, std::move(name)};
}

const OrderedJson* Row::find(std::string_view key) const {
  const OrderedJson* found = nullptr;
  int matches = 0;
  for (const auto& [name, value] : fields_of(*object_)) {
    if (value.is_null() || name.size() != key.size()) continue;
    if (name == key) return &value;
    if (ascii::lower(name) != ascii::lower(key)) continue;
    found = &value;
    ++matches;
  }
  if (matches > 1) reject(fmt::format("{} keys are '{}' in another letter case; keep one", matches, key));
  return found;
}

bool Row::is_filled(std::string_view key) const {
  const OrderedJson* value = find(key);
  return value != nullptr && !(value->is_string() && value->get_ref<const std::string&>().empty());
}

const OrderedJson& Row::at(std::string_view key) const {
  if (const OrderedJson* value = find(key)) return *value;
  reject(fmt::format("'{}' is missing or null; the keys are {}", key, describe_keys()));
}

std::string Row::describe_keys() const {
  std::string keys;
  int count = 0;
  for (const auto& [name, value] : fields_of(*object_)) {
    if (count == kMostKeysShown) return keys + " and more";
    keys += fmt::format("{}{}{}", count++ > 0 ? ", " : "", describe(name), value.is_null() ? " (null)" : "");
  }
  return count > 0 ? keys : "none";
}

std::string Row::text(std::string_view key) const { return text_of(at(key), key); }

std::string Row::text_of(const OrderedJson& value, std::string_view key) const {
  if (value.is_structured() || value.is_null()) reject(fmt::format("'{}' must be a string, not {}", key, shown(value)));
  return value.is_string() ? value.get<std::string>() : shown(value);
}

std::shared_ptr<const OrderedJson> Row::list(std::string_view key) const {
  const OrderedJson& value = at(key);
  if (value.is_array()) return {object_, &value};
  if (!value.is_string() || !ascii::trim(value.get_ref<const std::string&>()).starts_with('['))
    reject(fmt::format("'{}' must be a list, not {}", key, shown(value)));
  try {
    return std::make_shared<OrderedJson>(
        parse_ordered_json(value.get_ref<const std::string&>(), "its line", 1, is_text_in_list));
  } catch (const InputError& error) {
    reject(
        fmt::format("'{}' is a string, and must then be a list in JSON, with double quotes ({})", key, error.what()));
  }
}

std::vector<TokenId> Row::ids(std::string_view key) const {
  const std::shared_ptr<const OrderedJson> values = list(key);
  std::vector<TokenId> ids;
  ids.reserve(values->size());
  for (const OrderedJson& id : *values) {
    if (!fits_token_id(id)) reject(fmt::format("'{}' has {}, which is not a token's id", key, shown(id)));
    ids.push_back(id.get<TokenId>());
  }
  return ids;
}

void Row::reject(std::string_view problem) const {
  place_.reject(name_.empty() ? std::string(problem) : fmt::format("{}: {}", name_, problem));
}

}  // namespace fp8train::data
