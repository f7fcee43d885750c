// Python's operators: arithmetic, comparisons, subscripts and iteration. Integers have 64 bits, and overflow is
// refused.
#pragma once

#include <compare>

#include "text/jinja/value.hpp"

namespace fp8train::jinja {

using BinaryOperator = Value (*)(Budget& budget, const Value& left, const Value& right);

/// The operator with this spelling, such as "//", "~", "<=" or "not in", or null. `and` and `or` are the evaluator's.
BinaryOperator find_operator(std::string_view spelling);

Value negate(Budget& budget, const Value& value);
Value add(Budget& budget, const Value& left, const Value& right);
Value multiply(Budget& budget, const Value& left, const Value& right);
Value modulo(Budget& budget, const Value& left, const Value& right);

bool equal(Budget& budget, const Value& left, const Value& right);
/// Throws Fault for values that Python does not order.
std::partial_ordering order(Budget& budget, const Value& left, const Value& right);
bool contains(Budget& budget, const Value& container, const Value& item);

/// `value[key]`, which is undefined if there is no such item.
Value get_item(Budget& budget, const Value& value, const Value& key);
/// `value.name` for all but methods: a dict's item, or an attribute of a namespace or a loop.
Value get_attribute(Budget& budget, const Value& value, std::string_view name);
/// `value[start:stop:step]`. A part that is left out is None.
Value get_slice(Budget& budget, const Value& value, const Value& start, const Value& stop, const Value& step);

/// A list's items, a dict's keys or a string's characters. It uses a generator up.
Values iterate(Budget& budget, const Value& value);
std::size_t length(Budget& budget, const Value& value);
/// A dict's entries as tuples.
Values pairs_of(Budget& budget, const Dict& dict);

}  // namespace fp8train::jinja
