// What builtins share, the global functions and the tests.
#include "text/jinja/builtins.hpp"

#include <algorithm>

#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"

namespace fp8train::jinja {
namespace {

Value make_range(Budget& budget, const Arguments& arguments) {
  auto [start, stop, step_value] =
      unpack(budget, arguments, {{"start"}, {"stop", Value::none()}, {"step", Value::integer(1)}});
  if (stop.is(Kind::kNone)) stop = std::exchange(start, Value::integer(0));
  const std::int64_t step = step_value.as_integer();
  if (step == 0) refuse("range's step cannot be zero");
  Values items;
  for (std::int64_t i = start.as_integer(), end = stop.as_integer(); step > 0 ? i < end : i > end;) {
    if (std::ssize(items) == kMaxRange) refuse("a range has more than {} items", kMaxRange);
    items.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::list(budget, std::move(items), Sequence::kRange);
}

/// Python's dict(): from a dict or from pairs, and then from named arguments.
Dict make_dict(Budget& budget, const Arguments& arguments) {
  if (arguments.positional.size() > 1) refuse("a dict or namespace is made from one value at most");
  Dict dict;
  for (const Value& source : arguments.positional) {
    source.require_defined();
    for (const Value& pair : source.is(Kind::kDict) ? pairs_of(budget, source.as_dict()) : iterate(budget, source)) {
      const Values parts = iterate(budget, pair);
      if (parts.size() != 2) refuse("a dict is made from pairs, not from {} values", parts.size());
      dict.set(budget, parts[0], parts[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) dict.set(budget, Value::string(name), value);
  return dict;
}

// ---- Tests, as in `value is defined`

using Predicate = bool (*)(const Value&);

template <Kind Wanted>
bool is_of(const Value& value) {
  return value.is(Wanted);
}

bool leaves_remainder(Budget& budget, const Value& value, const Value& divisor, std::int64_t remainder) {
  return equal(budget, modulo(budget, value, divisor), Value::integer(remainder));
}

bool is_iterable(const Value& value) {
  if (value.is(Kind::kObject)) return value.as_object().type == Object::Type::kLoop;
  return !value.is_number() && !value.is(Kind::kNone);
}

bool is_sequence(const Value& value) {
  return is_iterable(value) && !value.is(Kind::kObject) && !value.is(Sequence::kView) &&
         !value.is(Sequence::kGenerator);
}

bool is_callable(const Value& value) {
  return value.is(Kind::kUndefined) || (value.is(Kind::kObject) && value.as_object().type != Object::Type::kNamespace);
}

/// Python's `is`, where that does not depend on how it stores values.
bool is_same(Budget& budget, const Value& value, const Value& other) {
  if (value.kind() != other.kind()) return false;
  if (value.is(Kind::kDict)) return &value.as_dict() == &other.as_dict();
  if (!value.is(Kind::kNone) && !value.is(Kind::kBool)) refuse("'sameas' is not supported for {}", value.type_name());
  return equal(budget, value, other);
}

const std::map<std::string_view, Predicate>& predicates() {
  using V = const Value&;
  static const std::map<std::string_view, Predicate> table{
      {"boolean", is_of<Kind::kBool>},
      {"callable", is_callable},
      {"defined", [](V value) { return !value.is(Kind::kUndefined); }},
      {"false", [](V value) { return value.is(Kind::kBool) && !value.truthy(); }},
      {"float", is_of<Kind::kFloat>},
      {"integer", is_of<Kind::kInt>},
      {"iterable", is_iterable},
      {"mapping", is_of<Kind::kDict>},
      {"none", is_of<Kind::kNone>},
      {"number", [](V value) { return value.is_number(); }},
      {"sequence", is_sequence},
      {"string", is_of<Kind::kString>},
      {"true", [](V value) { return value.is(Kind::kBool) && value.truthy(); }},
      {"undefined", is_of<Kind::kUndefined>},
  };
  return table;
}

BinaryOperator find_comparison(std::string_view name) {
  static const std::map<std::string_view, std::string_view> spellings{
      {"==", "=="},         {"eq", "=="},      {"equalto", "=="}, {"!=", "!="}, {"ne", "!="}, {"<", "<"},
      {"lt", "<"},          {"lessthan", "<"}, {"<=", "<="},      {"le", "<="}, {">", ">"},   {"gt", ">"},
      {"greaterthan", ">"}, {">=", ">="},      {"ge", ">="},      {"in", "in"}};
  const auto found = spellings.find(name);
  return found == spellings.end() ? nullptr : find_operator(found->second);
}

}  // namespace

Value find_global(std::string_view name, Objects& objects) {
  if (name == "range") return objects.function(make_range);
  if (name == "dict")
    return objects.function(
        [](Budget& budget, const Arguments& arguments) { return Value::dict(budget, make_dict(budget, arguments)); });
  if (name == "namespace") {
    return objects.function([&objects](Budget& budget, const Arguments& arguments) {
      Object& object = objects.add(Object::Type::kNamespace);
      object.attributes = make_dict(budget, arguments);
      return Value::object(object);
    });
  }
  if (name == "raise_exception") {
    return objects.function([](Budget& budget, const Arguments& arguments) -> Value {
      refuse("the template refuses the conversation: {:.1000}",
             to_text(budget, unpack(budget, arguments, {{"message"}})[0]).str());
    });
  }
  if (name == "cycler" || name == "joiner" || name == "lipsum") refuse("the function '{}' is not supported", name);
  return Value::undefined(name);
}

void match_arguments(Budget& budget, const Arguments& arguments, std::span<const Slot> slots, std::span<Value> values) {
  const std::size_t given = arguments.positional.size();
  if (given > slots.size()) refuse("{} arguments are given, but it takes {}", given, slots.size());
  budget.spend(kAllocationSteps + slots.size() * (1 + arguments.named.size()));  // The first is for the call's result.
  for (const auto& argument : arguments.named)
    if (std::ranges::find(slots.subspan(given), argument.first, &Slot::name) == slots.end())
      refuse("the argument '{}' is not supported, or is given twice", argument.first);

  std::ranges::copy(arguments.positional, values.begin());
  for (std::size_t i = given; i < slots.size(); ++i) {
    const auto named =
        std::ranges::find_if(arguments.named, [&](const auto& pair) { return pair.first == slots[i].name; });
    if (named == arguments.named.end() && !slots[i].fallback) refuse("the argument '{}' is missing", slots[i].name);
    values[i] = named == arguments.named.end() ? *slots[i].fallback : named->second;
  }
}

Value call_builtin(Budget& budget, Builtin builtin, std::string_view name, const Value& subject,
                   const Arguments& arguments) {
  try {
    return builtin(budget, subject, arguments);
  } catch (const Fault& fault) {
    refuse("{}: {}", name, fault.what());
  }
}

std::optional<std::string_view> optional_string(const Value& value) {
  if (value.is(Kind::kNone)) return std::nullopt;
  return value.as_string();
}

Text join(Budget& budget, const Values& items, const Text& separator) {
  Text text;
  for (const Value& item : items) {
    if (&item != items.data()) text.append(budget, separator);
    print(budget, item, text);
  }
  return text;
}

bool apply_test(Budget& budget, std::string_view name, const Value& subject, const Arguments& arguments) {
  if (const auto found = predicates().find(name); found != predicates().end()) {
    match_arguments(budget, arguments, {}, {});
    return found->second(subject);
  }
  if (name == "even" || name == "odd") {
    match_arguments(budget, arguments, {}, {});
    return leaves_remainder(budget, subject, Value::integer(2), name == "odd" ? 1 : 0);
  }
  const auto other = [&] { return unpack(budget, arguments, {{"other"}})[0]; };
  if (const BinaryOperator compare = find_comparison(name)) return compare(budget, subject, other()).truthy();
  if (name == "divisibleby") return leaves_remainder(budget, subject, other(), 0);
  if (name == "sameas") return is_same(budget, subject, other());
  refuse("the test '{:.200}' is not supported", name);
}

}  // namespace fp8train::jinja
