#include "text/jinja/value.hpp"

#include <algorithm>
#include <array>

#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"

namespace fp8train::jinja {
namespace {

constexpr std::size_t kLargestUnindexedDict = 8;

}  // namespace

Value Value::undefined(std::string_view name) {
  return Value(Storage(Undefined{std::make_shared<const std::string>(name)}));
}

Value Value::string(Text text) { return Value(Storage(std::make_shared<const Text>(std::move(text)))); }

int Value::depth_around(int depth) const {
  if (depth_ >= kMaxValueDepth) refuse("a value is nested more than {} levels deep", kMaxValueDepth);
  return std::max(depth, depth_ + 1);
}

Value Value::list(Budget& budget, Values items, Sequence sequence) {
  budget.spend(kAllocationSteps + items.size());
  int depth = 1;
  for (const Value& item : items) depth = item.depth_around(depth);
  Value value(Storage(std::make_shared<const List>(List{std::move(items), sequence})));
  value.depth_ = depth;
  return value;
}

Value Value::dict(Budget& budget, Dict dict) {
  budget.spend(kAllocationSteps + dict.entries().size());
  int depth = 1;
  for (const auto& [key, item] : dict.entries()) depth = item.depth_around(key.depth_around(depth));
  Value value(Storage(std::make_shared<const Dict>(std::move(dict))));
  value.depth_ = depth;
  return value;
}

bool Value::is(Sequence sequence) const { return is(Kind::kList) && as_list().sequence == sequence; }

bool Value::truthy() const {
  if (is_number()) return as_number() != 0;
  if (is(Kind::kString)) return !as_string().empty();
  if (is(Kind::kList)) return is(Sequence::kGenerator) || !as_list().items.empty();
  if (is(Kind::kDict)) return !as_dict().entries().empty();
  return is(Kind::kObject);
}

std::string_view Value::type_name() const {
  static constexpr std::array kKinds{"undefined", "None", "bool", "int", "float", "str", "list", "dict"};
  static constexpr std::array kSequences{"list", "tuple", "range", "dict view", "generator"};
  static constexpr std::array kObjects{"namespace", "loop", "function"};
  if (is(Kind::kList)) return kSequences[static_cast<std::size_t>(as_list().sequence)];
  if (is(Kind::kObject)) return kObjects[static_cast<std::size_t>(as_object().type)];
  return kKinds[storage_.index()];
}

void Value::require_defined() const {
  const auto* undefined = std::get_if<Undefined>(&storage_);
  if (undefined == nullptr) return;
  if (!undefined->name) refuse("a value is undefined");
  refuse("'{}' is undefined", *undefined->name);
}

void Value::refuse_as(std::string_view expected) const {
  require_defined();
  refuse("expected {}, not {}", expected, type_name());
}

std::int64_t Value::as_integer() const {
  if (!is_integer()) refuse_as("an integer");
  return is(Kind::kBool) ? std::get<bool>(storage_) : std::get<std::int64_t>(storage_);
}

double Value::as_number() const {
  if (!is_number()) refuse_as("a number");
  return is(Kind::kFloat) ? std::get<double>(storage_) : static_cast<double>(as_integer());
}

const Text& Value::as_text() const {
  if (!is(Kind::kString)) refuse_as("a string");
  return *std::get<std::shared_ptr<const Text>>(storage_);
}

const List& Value::as_list() const {
  if (!is(Kind::kList)) refuse_as("a list");
  return *std::get<std::shared_ptr<const List>>(storage_);
}

const Dict& Value::as_dict() const {
  if (!is(Kind::kDict)) refuse_as("a dict");
  return *std::get<std::shared_ptr<const Dict>>(storage_);
}

Object& Value::as_object() const {
  if (!is(Kind::kObject)) refuse_as("a namespace or a function");
  return *std::get<Object*>(storage_);
}

Value Value::with_markup(bool markup) const {
  Value copy = *this;
  copy.markup_ = markup;
  return copy;
}

const Value* Dict::find(std::string_view key) const {
  if (entries_.size() > kLargestUnindexedDict) {
    const auto place = index_.find(key);
    return place == index_.end() ? nullptr : &entries_[place->second].second;
  }
  for (const auto& [name, value] : entries_)
    if (name.is(Kind::kString) && name.as_string() == key) return &value;
  return nullptr;
}

const Value* Dict::find(Budget& budget, const Value& key) const {
  if (key.is(Kind::kString)) {
    budget.spend_bytes(key.as_string().size());
    return find(key.as_string());
  }
  if (key.is(Kind::kDict) || key.is(Sequence::kList)) refuse("a {} cannot be a dict's key", key.type_name());
  for (const auto& [name, value] : entries_)
    if (equal(budget, name, key)) return &value;
  return nullptr;
}

void Dict::set(Budget& budget, Value key, Value value) {
  if (const Value* known = find(budget, key)) {
    *const_cast<Value*>(known) = std::move(value);
    return;
  }
  budget.spend(kAllocationSteps);
  entries_.emplace_back(std::move(key), std::move(value));
  if (entries_.size() <= kLargestUnindexedDict) return;
  for (std::size_t i = entries_.size() == kLargestUnindexedDict + 1 ? 0 : entries_.size() - 1; i < entries_.size(); ++i)
    if (entries_[i].first.is(Kind::kString)) index_.emplace(entries_[i].first.as_string(), i);
}

Object& Objects::add(Object::Type type) {
  budget_.spend_bytes(sizeof(Object));
  return objects_.emplace_back(Object{.type = type});
}

Value Objects::function(std::function<Value(Budget&, const Arguments&)> call) {
  Object& object = add(Object::Type::kFunction);
  object.call = std::move(call);
  return Value::object(object);
}

}  // namespace fp8train::jinja
