// The filters, tests, methods and functions that templates may call. What is not among them is refused by name.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "text/jinja/value.hpp"

namespace fp8train::jinja {

using Builtin = Value (*)(Budget& budget, const Value& subject, const Arguments& arguments);
using Builtins = std::map<std::string_view, Builtin>;

Value apply_filter(Budget& budget, std::string_view name, const Value& subject, const Arguments& arguments);
bool apply_test(Budget& budget, std::string_view name, const Value& subject, const Arguments& arguments);

/// A method hides a dict's item of that name from `owner.name`.
bool has_method(const Value& owner, std::string_view name);
Value call_method(Budget& budget, const Value& owner, std::string_view name, const Arguments& arguments);

/// One of Jinja's or transformers' global functions, or else undefined.
Value find_global(std::string_view name, Objects& objects);

/// A parameter of a builtin.
struct Slot {
  std::string_view name;
  /// Without one the argument is required.
  std::optional<Value> fallback = std::nullopt;
};

/// Gives each slot its argument, by position or by name, as Python does.
void match_arguments(Budget& budget, const Arguments& arguments, std::span<const Slot> slots, std::span<Value> values);

template <std::size_t N>
std::array<Value, N> unpack(Budget& budget, const Arguments& arguments, const Slot (&slots)[N]) {
  std::array<Value, N> values;
  match_arguments(budget, arguments, slots, values);
  return values;
}

/// A builtin that takes no arguments.
template <auto Function>
Value plain(Budget& budget, const Value& subject, const Arguments& arguments) {
  match_arguments(budget, arguments, {}, {});
  return Function(budget, subject);
}

/// Calls a builtin, and names it in its faults.
Value call_builtin(Budget& budget, Builtin builtin, std::string_view name, const Value& subject,
                   const Arguments& arguments);

/// A string's bytes, or nothing for None.
std::optional<std::string_view> optional_string(const Value& value);
Text join(Budget& budget, const Values& items, const Text& separator);

}  // namespace fp8train::jinja
