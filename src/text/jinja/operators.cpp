#include "text/jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "text/jinja/limits.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"

namespace fp8train::jinja {
namespace {

[[noreturn]] void refuse_operands(std::string_view spelling, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  refuse("'{}' does not work between {} and {}", spelling, left.type_name(), right.type_name());
}

/// Whether both numbers are integers. Refuses what is not a number.
bool are_integers(std::string_view spelling, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) refuse_operands(spelling, left, right);
  return left.is_integer() && right.is_integer();
}

void check_overflow(bool overflowed) {
  if (overflowed) refuse("integers beyond 64 bits are not supported");
}

bool both(Kind kind, const Value& left, const Value& right) { return left.is(kind) && right.is(kind); }
bool is_list_or_tuple(const Value& value) { return value.is(Sequence::kList) || value.is(Sequence::kTuple); }
bool are_like_lists(const Value& left, const Value& right) {
  return is_list_or_tuple(left) && right.is(left.as_list().sequence);
}

Value subtract(Budget& /*budget*/, const Value& left, const Value& right) {
  if (!are_integers("-", left, right)) return Value::real(left.as_number() - right.as_number());
  std::int64_t difference = 0;
  check_overflow(__builtin_sub_overflow(left.as_integer(), right.as_integer(), &difference));
  return Value::integer(difference);
}

Value repeat(Budget& budget, const Value& value, std::int64_t times) {
  if (value.is(Kind::kString)) {
    Text text = value.as_text().trimmed(budget, 0, 0);
    for (std::int64_t i = 0; i < times; ++i) text.append(budget, value.as_text());
    return Value::string(std::move(text)).with_markup(value.is_markup());
  }
  const List& list = value.as_list();
  Values items;
  for (std::int64_t i = 0; i < times; ++i) {
    budget.spend(1 + list.items.size());
    items.insert(items.end(), list.items.begin(), list.items.end());
  }
  return Value::list(budget, std::move(items), list.sequence);
}

/// As are_integers(), and refuses a divisor of zero.
bool divides_integers(std::string_view spelling, const Value& left, const Value& right) {
  const bool integers = are_integers(spelling, left, right);
  if (!right.truthy()) refuse("division by zero");
  return integers;
}

Value divide(Budget& /*budget*/, const Value& left, const Value& right) {
  divides_integers("/", left, right);
  return Value::real(left.as_number() / right.as_number());
}

Value floor_divide(Budget& budget, const Value& left, const Value& right) {
  if (!divides_integers("//", left, right))
    return Value::real(std::round((left.as_number() - modulo(budget, left, right).as_number()) / right.as_number()));
  const std::int64_t a = left.as_integer();
  const std::int64_t b = right.as_integer();
  if (b == -1) return negate(budget, left);
  return Value::integer(a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0));
}

Value power(Budget& budget, const Value& left, const Value& right) {
  if (!are_integers("**", left, right) || right.as_integer() < 0) {
    const double result = std::pow(left.as_number(), right.as_number());
    if (!std::isfinite(result)) refuse("a power has no real, finite value");
    return Value::real(result);
  }
  budget.spend(static_cast<std::uint64_t>(right.as_integer()));
  Value result = Value::integer(1);
  for (std::int64_t i = 0; i < right.as_integer(); ++i) result = multiply(budget, result, left);
  return result;
}

Value concatenate(Budget& budget, const Value& left, const Value& right) {
  Text text = to_text(budget, left);
  print(budget, right, text);
  return Value::string(std::move(text));
}

bool equal_dicts(Budget& budget, const Dict& left, const Dict& right) {
  return left.entries().size() == right.entries().size() && std::ranges::all_of(left.entries(), [&](const auto& entry) {
           const Value* other = right.find(budget, entry.first);
           return other != nullptr && equal(budget, entry.second, *other);
         });
}

bool has_indices(const Value& value) {
  return value.is(Kind::kString) || value.is(Sequence::kList) || value.is(Sequence::kTuple) ||
         value.is(Sequence::kRange);
}

Value loop_attribute(Object& loop, std::string_view name) {
  if (name == "length" || name.starts_with("revindex")) loop.reaches(std::numeric_limits<std::size_t>::max());
  const std::size_t size = loop.items.size();
  if (name == "index0") return Value::count(loop.index);
  if (name == "index") return Value::count(loop.index + 1);
  if (name == "first") return Value::boolean(loop.index == 0);
  if (name == "last") return Value::boolean(!loop.reaches(loop.index + 1));
  if (name == "length") return Value::count(size);
  if (name == "revindex") return Value::count(size - loop.index);
  if (name == "revindex0") return Value::count(size - loop.index - 1);
  if (name == "previtem" && loop.index > 0) return loop.items[loop.index - 1];
  if (name == "nextitem" && loop.reaches(loop.index + 1)) return loop.items[loop.index + 1];
  if (name == "depth" || name == "depth0") return Value::integer(name == "depth" ? 1 : 0);
  return Value::undefined(name);
}

/// The indices that a slice takes: `count` of them, `step` apart.
struct Stride {
  std::int64_t first = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;

  std::size_t operator[](std::int64_t i) const { return static_cast<std::size_t>(first + i * step); }
};

Stride resolve(std::int64_t size, const Value& start, const Value& stop, const Value& step_value) {
  const std::int64_t step = step_value.is(Kind::kNone) ? 1 : std::clamp(step_value.as_integer(), -size - 1, size + 1);
  if (step == 0) refuse("a slice's step cannot be zero");
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = lowest + size;
  const auto place = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is(Kind::kNone)) return fallback;
    const std::int64_t index = bound.as_integer();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const std::int64_t first = place(start, step > 0 ? lowest : highest);
  const std::int64_t distance = (place(stop, step > 0 ? highest : lowest) - first) * (step > 0 ? 1 : -1);
  return {first, step, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0};
}

Value slice_string(Budget& budget, const Value& value, const Stride& stride) {
  const Text& text = value.as_text();
  const std::vector<std::size_t> offsets = character_offsets(budget, text.str());
  Text result;
  if (stride.step == 1) {
    result = text.slice(budget, offsets[stride[0]], offsets[stride[stride.count]]);
  } else {
    for (std::int64_t i = 0; i < stride.count; ++i)
      result.append(budget, text.slice(budget, offsets[stride[i]], offsets[stride[i] + 1]));
  }
  return Value::string(std::move(result)).with_markup(value.is_markup());
}

}  // namespace

Value negate(Budget& budget, const Value& value) {
  return value.is_integer() ? subtract(budget, Value::integer(0), value) : Value::real(-value.as_number());
}

Value add(Budget& budget, const Value& left, const Value& right) {
  if (both(Kind::kString, left, right)) {
    if (!left.is_markup() && !right.is_markup()) return concatenate(budget, left, right);
    const auto escaped = [&](const Value& side) {
      return side.is_markup() ? side : Value::string(escape_html(budget, side.as_text()));
    };
    return concatenate(budget, escaped(left), escaped(right)).with_markup(true);
  }
  if (are_like_lists(left, right)) {
    Values items = left.as_list().items;
    items.insert(items.end(), right.as_list().items.begin(), right.as_list().items.end());
    return Value::list(budget, std::move(items), left.as_list().sequence);
  }
  if (!are_integers("+", left, right)) return Value::real(left.as_number() + right.as_number());
  std::int64_t sum = 0;
  check_overflow(__builtin_add_overflow(left.as_integer(), right.as_integer(), &sum));
  return Value::integer(sum);
}

Value multiply(Budget& budget, const Value& left, const Value& right) {
  if ((left.is(Kind::kString) || is_list_or_tuple(left)) && right.is_integer())
    return repeat(budget, left, right.as_integer());
  if ((right.is(Kind::kString) || is_list_or_tuple(right)) && left.is_integer())
    return repeat(budget, right, left.as_integer());
  if (!are_integers("*", left, right)) return Value::real(left.as_number() * right.as_number());
  std::int64_t product = 0;
  check_overflow(__builtin_mul_overflow(left.as_integer(), right.as_integer(), &product));
  return Value::integer(product);
}

Value modulo(Budget& budget, const Value& left, const Value& right) {
  if (left.is(Kind::kString) && !left.is_markup())
    return Value::string(
        percent_format(budget, left.as_text(), right.is(Sequence::kTuple) ? right.as_list().items : Values{right}));
  // The result has the divisor's sign.
  if (!divides_integers("%", left, right)) {
    const double b = right.as_number();
    const double rest = std::fmod(left.as_number(), b);
    return Value::real(rest == 0 ? std::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest);
  }
  const std::int64_t b = right.as_integer();
  const std::int64_t rest = b == -1 ? 0 : left.as_integer() % b;
  return Value::integer(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest);
}

bool equal(Budget& budget, const Value& left, const Value& right) {
  budget.spend(1);
  if ((left.is_number() && right.is_number()) || both(Kind::kString, left, right))
    return order(budget, left, right) == 0;
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::kDict)) return equal_dicts(budget, left.as_dict(), right.as_dict());
  if (left.is(Kind::kObject)) return &left.as_object() == &right.as_object();
  if (!left.is(Kind::kList)) return true;
  if (!right.is(left.as_list().sequence)) return false;
  if (left.is(Sequence::kView) || left.is(Sequence::kGenerator)) refuse_operands("==", left, right);
  return std::ranges::equal(left.as_list().items, right.as_list().items, std::bind_front(equal, std::ref(budget)));
}

std::partial_ordering order(Budget& budget, const Value& left, const Value& right) {
  budget.spend(1);
  if (both(Kind::kString, left, right)) {
    budget.spend_bytes(std::min(left.as_string().size(), right.as_string().size()));
    return left.as_string() <=> right.as_string();
  }
  if (are_like_lists(left, right)) {
    const Values& a = left.as_list().items;
    const Values& b = right.as_list().items;
    const auto [in_a, in_b] = std::ranges::mismatch(a, b, std::bind_front(equal, std::ref(budget)));
    if (in_a == a.end() || in_b == b.end()) return a.size() <=> b.size();
    return order(budget, *in_a, *in_b);
  }
  if (are_integers("<", left, right)) return left.as_integer() <=> right.as_integer();
  return left.as_number() <=> right.as_number();
}

bool contains(Budget& budget, const Value& container, const Value& item) {
  if (container.is(Kind::kUndefined)) return false;
  if (both(Kind::kString, container, item))
    return search(budget, container.as_string(), item.as_string()) != std::string::npos;
  if (container.is(Kind::kDict)) return container.as_dict().find(budget, item) != nullptr;
  if (!container.is(Kind::kList)) refuse_operands("in", item, container);
  const List& list = container.as_list();
  for (std::size_t i = list.taken; i < list.items.size(); ++i) {
    if (list.sequence == Sequence::kGenerator) ++list.taken;
    if (equal(budget, list.items[i], item)) return true;
  }
  return false;
}

BinaryOperator find_operator(std::string_view spelling) {
  using V = const Value&;
  static const std::map<std::string_view, BinaryOperator> operators{
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", modulo},
      {"**", power},
      {"~", concatenate},
      {"==", [](Budget& budget, V a, V b) { return Value::boolean(equal(budget, a, b)); }},
      {"!=", [](Budget& budget, V a, V b) { return Value::boolean(!equal(budget, a, b)); }},
      {"<", [](Budget& budget, V a, V b) { return Value::boolean(order(budget, a, b) < 0); }},
      {"<=", [](Budget& budget, V a, V b) { return Value::boolean(order(budget, a, b) <= 0); }},
      {">", [](Budget& budget, V a, V b) { return Value::boolean(order(budget, a, b) > 0); }},
      {">=", [](Budget& budget, V a, V b) { return Value::boolean(order(budget, a, b) >= 0); }},
      {"in", [](Budget& budget, V a, V b) { return Value::boolean(contains(budget, b, a)); }},
      {"not in", [](Budget& budget, V a, V b) { return Value::boolean(!contains(budget, b, a)); }},
  };
  const auto found = operators.find(spelling);
  return found == operators.end() ? nullptr : found->second;
}

Value get_attribute(Budget& budget, const Value& value, std::string_view name) {
  budget.spend_bytes(name.size());
  value.require_defined();
  const Value* found = nullptr;
  if (value.is(Kind::kDict)) found = value.as_dict().find(name);
  // The sandbox hides an object's private attributes.
  if (value.is(Kind::kObject) && !name.starts_with('_')) {
    if (value.as_object().type == Object::Type::kLoop) return loop_attribute(value.as_object(), name);
    found = value.as_object().attributes.find(name);
  }
  return found != nullptr ? *found : Value::undefined(name);
}

Value get_item(Budget& budget, const Value& value, const Value& key) {
  if (key.is(Kind::kString)) return get_attribute(budget, value, key.as_string());
  value.require_defined();
  if (value.is(Kind::kDict) && !key.is(Kind::kDict) && !key.is(Sequence::kList)) {
    if (const Value* found = value.as_dict().find(budget, key)) return *found;
  } else if (has_indices(value) && key.is_integer()) {
    const auto size = static_cast<std::int64_t>(length(budget, value));
    const std::int64_t index = key.as_integer() < 0 ? key.as_integer() + size : key.as_integer();
    if (0 <= index && index < size) {
      if (value.is(Kind::kString)) return slice_string(budget, value, {.first = index, .step = 1, .count = 1});
      return value.as_list().items[static_cast<std::size_t>(index)];
    }
  }
  return Value::undefined(fmt::format("item {}", key.is_integer() ? to_text(budget, key).str() : key.type_name()));
}

Value get_slice(Budget& budget, const Value& value, const Value& start, const Value& stop, const Value& step) {
  value.require_defined();
  if (!has_indices(value)) refuse("a {} cannot be sliced", value.type_name());
  const Stride stride = resolve(static_cast<std::int64_t>(length(budget, value)), start, stop, step);
  if (value.is(Kind::kString)) return slice_string(budget, value, stride);
  Values items;
  for (std::int64_t i = 0; i < stride.count; ++i) items.push_back(value.as_list().items[stride[i]]);
  return Value::list(budget, std::move(items), value.as_list().sequence);
}

Values iterate(Budget& budget, const Value& value) {
  Values items;
  if (value.is(Kind::kList)) {
    const List& list = value.as_list();
    items.assign(list.items.begin() + static_cast<std::ptrdiff_t>(list.taken), list.items.end());
    if (list.sequence == Sequence::kGenerator) list.taken = list.items.size();
  } else if (value.is(Kind::kDict)) {
    for (const auto& entry : value.as_dict().entries()) items.push_back(entry.first);
  } else if (value.is(Kind::kString)) {
    const std::vector<std::size_t> offsets = character_offsets(budget, value.as_string());
    for (std::size_t i = 1; i < offsets.size(); ++i)
      items.push_back(Value::string(value.as_text().slice(budget, offsets[i - 1], offsets[i])));
  } else if (!value.is(Kind::kUndefined)) {
    refuse("cannot loop over {}", value.type_name());
  }
  budget.spend(items.size());
  return items;
}

std::size_t length(Budget& budget, const Value& value) {
  if (value.is(Kind::kString)) return count_characters(budget, value.as_string());
  if (value.is(Kind::kDict)) return value.as_dict().entries().size();
  if (value.is(Kind::kList) && !value.is(Sequence::kGenerator)) return value.as_list().items.size();
  if (!value.is(Kind::kUndefined)) refuse("{} has no length", value.type_name());
  return 0;
}

Values pairs_of(Budget& budget, const Dict& dict) {
  Values pairs;
  for (const auto& [key, value] : dict.entries()) pairs.push_back(Value::list(budget, {key, value}, Sequence::kTuple));
  return pairs;
}

}  // namespace fp8train::jinja
