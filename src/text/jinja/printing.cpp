#include "text/jinja/printing.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/unicode.hpp"

namespace fp8train::jinja {
namespace {

constexpr std::uint32_t kLastAscii = 0x7e;
constexpr std::uint32_t kLastOf16Bits = 0xffff;

/// The shortest digits that read back, with an exponent below 1e-4 and from 1e16 on.
std::string spell_float(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".ei") == std::string::npos) text += ".0";
  return text;
}

bool is_printable(std::uint32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string python_escape(std::uint32_t code) {
  if (code <= 0xff) return fmt::format("\\x{:02x}", code);
  return code <= kLastOf16Bits ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(std::uint32_t code) {
  if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
  if (code <= kLastOf16Bits) return fmt::format("\\u{:04x}", code);
  const std::uint32_t beyond = code - kLastOf16Bits - 1;
  return json_escape(0xd800 + (beyond >> 10)) + json_escape(0xdc00 + (beyond & 0x3ff));
}

enum class Escapes { kPython, kJson, kAsciiJson };

template <char Quote, Escapes Style>
std::string escape(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const bool is_ascii = static_cast<unsigned char>(text.front()) <= kLastAscii;
    const auto [code, size] =
        is_ascii ? text::Character{static_cast<char32_t>(text.front()), 1} : text::first_character(text);
    if (code == char32_t{Quote} || code == '\\') {
      (result += '\\') += text.front();
    } else if (code == '\n' || code == '\r' || code == '\t') {
      result += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else if (Style == Escapes::kPython && !is_printable(code)) {
      result += python_escape(code);
    } else if (code < ' ' || (Style == Escapes::kAsciiJson && !is_ascii)) {
      result += json_escape(code);
    } else {
      result += text.substr(0, size);
    }
    text.remove_prefix(size);
  }
  return result;
}

template <char Quote, Escapes Style>
void quote(Budget& budget, const Text& text, Text& out) {
  out.append(budget, std::string(1, Quote));
  out.append(budget, text.mapped(budget, escape<Quote, Style>));
  out.append(budget, std::string(1, Quote));
}

void write_repr(Budget& budget, const Value& value, Text& out) {
  if (value.is(Kind::kString) && !value.is_markup()) {
    const std::string& text = value.as_string();
    const bool has_only_apostrophes = text.find('\'') != std::string::npos && text.find('"') == std::string::npos;
    (has_only_apostrophes ? quote<'"', Escapes::kPython> : quote<'\'', Escapes::kPython>)(budget, value.as_text(), out);
  } else if (value.is(Sequence::kList) || value.is(Sequence::kTuple)) {
    const Values& items = value.as_list().items;
    out.append(budget, value.is(Sequence::kList) ? "[" : "(");
    for (const Value& item : items) {
      if (&item != items.data()) out.append(budget, ", ");
      write_repr(budget, item, out);
    }
    out.append(budget, value.is(Sequence::kList) ? "]" : items.size() == 1 ? ",)" : ")");
  } else if (value.is(Kind::kDict)) {
    out.append(budget, "{");
    std::string_view separator;
    for (const auto& [key, item] : value.as_dict().entries()) {
      out.append(budget, std::exchange(separator, ", "));
      write_repr(budget, key, out);
      out.append(budget, ": ");
      write_repr(budget, item, out);
    }
    out.append(budget, "}");
  } else if (value.is(Kind::kUndefined) || value.is(Kind::kNone)) {
    out.append(budget, value.is(Kind::kNone) ? "None" : "Undefined");
  } else if (value.is(Kind::kBool)) {
    out.append(budget, value.truthy() ? "True" : "False");
  } else if (value.is_number()) {
    out.append(budget, value.is(Kind::kInt) ? std::to_string(value.as_integer()) : spell_float(value.as_number()));
  } else {
    refuse("printing a {} is not supported", value.is_markup() ? "safe string's repr" : value.type_name());
  }
}

class JsonWriter {
 public:
  JsonWriter(Budget& budget, const JsonStyle& style, Text& out) : budget_(budget), style_(style), out_(out) {}

  void write(const Value& value) {
    if (value.is(Kind::kString)) {
      write_string(value.as_text());
    } else if (value.is(Kind::kDict)) {
      write_dict(value.as_dict().entries());
    } else if (value.is(Sequence::kList) || value.is(Sequence::kTuple)) {
      write_each("[", value.as_list().items, "]", [&](const Value& item) { write(item); });
    } else {
      out_.append(budget_, spell_scalar(value));
    }
  }

 private:
  std::string spell_scalar(const Value& value) const {
    value.require_defined();
    if (value.is(Kind::kNone)) return "null";
    if (value.is(Kind::kBool)) return value.truthy() ? "true" : "false";
    if (!value.is_number()) refuse("a {} cannot be written as JSON", value.type_name());
    if (std::isnan(value.as_number())) return "NaN";
    if (std::isinf(value.as_number())) return value.as_number() < 0 ? "-Infinity" : "Infinity";
    return to_text(budget_, value).str();
  }

  void write_string(const Text& text) {
    (style_.ensure_ascii ? quote<'"', Escapes::kAsciiJson> : quote<'"', Escapes::kJson>)(budget_, text, out_);
  }

  void write_dict(std::vector<Dict::Entry> entries) {
    if (style_.sort_keys)
      std::ranges::stable_sort(entries,
                               [&](const auto& a, const auto& b) { return order(budget_, a.first, b.first) < 0; });
    write_each("{", entries, "}", [&](const Dict::Entry& entry) {
      entry.first.is(Kind::kString) ? write_string(entry.first.as_text())
                                    : write_string(Text(spell_scalar(entry.first)));
      out_.append(budget_, style_.key_separator);
      write(entry.second);
    });
  }

  template <class Item, class Write>
  void write_each(std::string_view open, const std::vector<Item>& items, std::string_view close, Write write_item) {
    out_.append(budget_, open);
    ++depth_;
    for (const Item& item : items) {
      if (&item != items.data()) out_.append(budget_, style_.item_separator);
      start_line();
      write_item(item);
    }
    --depth_;
    if (!items.empty()) start_line();
    out_.append(budget_, close);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append(budget_, "\n");
    for (int i = 0; i < depth_; ++i) out_.append(budget_, *style_.indent);
  }

  Budget& budget_;
  const JsonStyle& style_;
  Text& out_;
  int depth_ = 0;
};

const Value& field_value(Budget& budget, std::string_view field, const Arguments& arguments, std::size_t& next) {
  budget.spend(arguments.named.size());
  for (const auto& [name, value] : arguments.named)
    if (name == field) return value;
  std::size_t index = field.empty() ? next++ : 0;
  if (!field.empty() &&
      std::from_chars(field.data(), field.data() + field.size(), index).ptr != field.data() + field.size())
    refuse("the format field '{{{}}}' is not supported, or has no argument", field);
  if (index >= arguments.positional.size()) refuse("a format has more fields than arguments");
  return arguments.positional[index];
}

}  // namespace

void print(Budget& budget, const Value& value, Text& out) {
  if (value.is(Kind::kString)) {
    out.append(budget, value.as_text());
  } else if (!value.is(Kind::kUndefined)) {
    write_repr(budget, value, out);
  }
}

Text to_text(Budget& budget, const Value& value) {
  Text text;
  print(budget, value, text);
  return text;
}

Text to_json(Budget& budget, const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(budget, style, text).write(value);
  return text;
}

Text percent_format(Budget& budget, const Text& format, const Values& values) {
  Text out;
  std::size_t done = 0;
  auto next = values.begin();
  for (std::size_t at = 0; (at = format.str().find('%', done)) != std::string::npos; done = at + 2) {
    out.append(budget, format.slice(budget, done, at));
    const std::string_view rest = std::string_view(format.str()).substr(at + 1);
    const std::string_view conversion = rest.substr(0, text::first_character(rest).size);
    if (conversion == "%") {
      out.append(budget, "%");
      continue;
    }
    if (conversion != "s" && conversion != "r" && conversion != "d")
      refuse("the format '%{}' is not supported", conversion);
    if (next == values.end()) refuse("a format has more fields than arguments");
    const Value& value = *next++;
    if (conversion == "r")
      write_repr(budget, value, out);
    else
      print(budget, conversion == "d" ? Value::integer(value.as_integer()) : value, out);
  }
  if (next != values.end()) refuse("a format has fewer fields than arguments");
  out.append(budget, format.slice(budget, done, format.size()));
  return out;
}

Text brace_format(Budget& budget, const Text& format, const Arguments& arguments) {
  const std::string_view bytes = format.str();
  Text out;
  std::size_t done = 0;
  std::size_t next = 0;
  for (std::size_t at = 0; (at = bytes.find_first_of("{}", done)) != std::string::npos;) {
    const bool is_doubled = bytes.substr(at + 1).starts_with(bytes[at]);
    out.append(budget, format.slice(budget, done, is_doubled ? at + 1 : at));
    const std::size_t close = is_doubled ? at + 1 : bytes.find('}', at);
    if (close == at || close == std::string::npos) refuse("a format has a single '{}'", bytes[at]);
    if (!is_doubled) print(budget, field_value(budget, bytes.substr(at + 1, close - at - 1), arguments, next), out);
    done = close + 1;
  }
  out.append(budget, format.slice(budget, done, format.size()));
  return out;
}

}  // namespace fp8train::jinja
