// Values as text, exactly as Python writes them.
#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.hpp"

namespace fp8train::jinja {

/// Python's str().
void print(Budget& budget, const Value& value, Text& out);
Text to_text(Budget& budget, const Value& value);

/// The arguments of Python's json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};
Text to_json(Budget& budget, const Value& value, const JsonStyle& style);

/// `format % values` with %s, %r, %d and %%.
Text percent_format(Budget& budget, const Text& format, const Values& values);
/// `format.format(arguments)` with fields that are empty, a number or a name.
Text brace_format(Budget& budget, const Text& format, const Arguments& arguments);

}  // namespace fp8train::jinja
