#include "data/row.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/json.hpp"
#include "text/jinja/strings.hpp"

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
  if (depth == 4) return name == "text" || name == "value";
  return depth == 2 && (name.empty() || name == "content" || name == "value");
}

/// No format takes a number as a field of the row itself.
bool is_text_in_row(std::size_t depth, std::string_view key) { return depth == 1 || is_text_in_list(depth - 1, key); }

/// What exports put in the rows that lack a key.
bool is_empty_value(const OrderedJson& value) {
  const auto* text = value.get_ptr<const std::string*>();
  return text != nullptr ? text->empty() || *text == "[]" || *text == "{}" : value.empty();
}

std::optional<bool> truth_of(const OrderedJson& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value == 0 || value == 1) return value == 1;
  const std::string text = value.is_string() ? ascii::lower(ascii::trim(value.get_ref<const std::string&>())) : "";
  if (text == "true" || text == "1") return true;
  if (text == "false" || text == "0") return false;
  return std::nullopt;
}

OrderedJson object_of(Cells cells) {
  OrderedJson::object_t object;
  OrderedJson::object_t::Container& fields = object;  // Adding to the object itself would search it each time.
  fields.reserve(cells.values.size());
  for (std::size_t i = 0; i < cells.values.size(); ++i)
    fields.emplace_back((*cells.header)[i], std::move(cells.values[i]));
  return object;
}

constexpr std::size_t kMostNamesShown = 20;

std::string explain(RowWarning warning, std::string_view names) {
  switch (warning) {
    case RowWarning::kUnusedKey:
      return fmt::format("these keys are not used: {}", names);
    case RowWarning::kBlankAnswer:
      return "a blank answer or text is not trained on, since it would teach the model to stop at once";
    case RowWarning::kUnknownRole:
      return fmt::format("the role {} is unknown, so its messages are not trained on; answers have the role assistant",
                         names);
    case RowWarning::kLeftOut:
      return fmt::format(
          "the chat template leaves out text of an untrained message with the role {}, so the model does not see it; "
          "change the role, or the template with chat_template_path",
          names);
    case RowWarning::kNotAnAnswer:
      return fmt::format("a message with the role {} is marked for training, but only the assistant's are trained on",
                         names);
    case RowWarning::kSplit:
      return "the chat template would lose text of this conversation, so it is split into examples that train each "
             "answer once";
  }
  return {};
}

}  // namespace

bool is_blank_text(std::string_view text) { return jinja::strip_start(text).empty(); }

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
  is_read_.resize(object_->size());
}

Row Row::part(const OrderedJson& object, std::string name) const {
  return {std::shared_ptr<const OrderedJson>(object_, &object), place_, std::move(name)};
}

const Row::Field* Row::find(std::string_view key) const {
  const Field* found = nullptr;
  int matches = 0;
  for (const Field& field : fields_of(*object_)) {
    const auto& [name, value] = field;
    if (value.is_null() || name.size() != key.size()) continue;
    if (name == key) return &field;
    if (ascii::lower(name) != ascii::lower(key)) continue;
    found = &field;
    ++matches;
  }
  if (matches > 1) reject(fmt::format("{} keys are '{}' in another letter case; keep one", matches, key));
  return found;
}

const OrderedJson* Row::peek(std::string_view key) const {
  const Field* field = find(key);
  return field != nullptr ? &field->second : nullptr;
}

bool Row::is_filled(std::string_view key) const {
  const OrderedJson* value = peek(key);
  return value != nullptr && !(value->is_string() && value->get_ref<const std::string&>().empty());
}

bool Row::has_items(std::string_view key) const { return has(key) && !is_empty_value(*peek(key)); }

bool Row::has_key(std::string_view key) const {
  return std::ranges::any_of(fields_of(*object_),
                             [&](const Field& field) { return ascii::lower(field.first) == ascii::lower(key); });
}

bool Row::has_list(std::string_view key) const { return has(key) && peek(key)->is_array(); }

const OrderedJson& Row::read(std::string_view key) const {
  const Field* field = find(key);
  if (field == nullptr) reject(fmt::format("'{}' is missing or null; the keys are {}", key, describe_keys()));
  is_read_[field - fields_of(*object_).data()] = true;
  return field->second;
}

std::vector<const Row::Field*> Row::unread_fields() const {
  std::vector<const Field*> unread;
  for (std::size_t i = 0; i < is_read_.size(); ++i) {
    const Field* field = fields_of(*object_).data() + i;
    if (!is_read_[i] && !is_empty_value(field->second)) unread.push_back(field);
  }
  return unread;
}

std::vector<std::string> Row::unread_keys() const {
  std::vector<std::string> keys;
  for (const Field* field : unread_fields()) {
    if (!field->first.empty()) keys.push_back(field->first);  // A table's nameless column is its index.
  }
  return keys;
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

std::string Row::text(std::string_view key) const { return text_of(read(key), key); }

std::string Row::text_of(const OrderedJson& value, std::string_view key) const {
  if (value.is_structured() || value.is_null()) reject(fmt::format("'{}' must be a string, not {}", key, shown(value)));
  return value.is_string() ? value.get<std::string>() : shown(value);
}

bool Row::flag(std::string_view key) const {
  const OrderedJson& value = read(key);
  if (const std::optional<bool> truth = truth_of(value)) return *truth;
  reject(fmt::format("'{}' must be 1 or 0, or true or false, not {}", key, shown(value)));
}

std::shared_ptr<const OrderedJson> Row::structure(std::string_view key) const {
  const OrderedJson& value = read(key);
  if (value.is_structured()) return {object_, &value};
  if (!value.is_string() || ascii::trim(value.get_ref<const std::string&>()).find_first_of("[{") != 0)
    reject(fmt::format("'{}' must be a list or an object, not {}", key, shown(value)));
  try {
    const auto& text = value.get_ref<const std::string&>();
    const bool may_hold_text = name_.empty() && ascii::trim(text).starts_with('[');  // Unlike a call, or variables.
    return std::make_shared<OrderedJson>(
        parse_ordered_json(text, "its line", 1, may_hold_text ? is_text_in_list : nullptr));
  } catch (const InputError& error) {
    reject(fmt::format("'{}' is a string, and must then be JSON, with double quotes ({})", key, error.what()));
  }
}

std::shared_ptr<const OrderedJson> Row::list(std::string_view key) const {
  const OrderedJson& value = read(key);
  if (!value.is_array() && !(value.is_string() && ascii::trim(value.get_ref<const std::string&>()).starts_with('[')))
    reject(fmt::format("'{}' must be a list, not {}", key, shown(value)));
  return structure(key);
}

std::vector<bool> Row::mask(std::string_view key) const {
  const std::shared_ptr<const OrderedJson> values = list(key);
  std::vector<bool> mask;
  for (const OrderedJson& value : *values) {
    const std::optional<bool> truth = truth_of(value);
    if (!truth) reject(fmt::format("'{}' must hold only 0 and 1, not {}", key, shown(value)));
    mask.push_back(*truth);
  }
  return mask;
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

void RowWarningCounter::add(const RowWarnings& warnings, std::int64_t line) {
  for (const auto& [warning, names] : warnings) {
    Total& total = totals_.try_emplace(warning, Total{.first_line = line}).first->second;
    ++total.rows;
    for (const std::string& name : names) {
      if (total.names.size() < kMostNamesShown) total.names.insert(name);
      total.has_more_names |= !total.names.contains(name);
    }
  }
}

std::vector<std::string> RowWarningCounter::warnings(std::string_view file) const {
  std::vector<std::string> lines;
  for (const auto& [warning, total] : totals_) {
    std::string names;
    for (const std::string& name : total.names) names += (names.empty() ? "" : ", ") + describe(Json(name));
    if (total.has_more_names) names += " and more";
    lines.push_back(fmt::format("{}:{}: {} ({} {})", file, total.first_line, explain(warning, names), total.rows,
                                total.rows == 1 ? "row" : "rows"));
  }
  return lines;
}

}  // namespace fp8train::data
