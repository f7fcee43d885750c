// The filters, as in `value | trim`.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"

namespace fp8train::jinja {
namespace {

// ---- Strings and numbers

const Value no = Value::boolean(false);

/// A string that is safe if `subject` is.
Value like(const Value& subject, Text text) { return Value::string(std::move(text)).with_markup(subject.is_markup()); }

template <Text (*Change)(const Text&)>
Value change_text(const Value& subject) {
  return like(subject, Change(to_text(subject)));
}

Value as_string(const Value& subject) { return subject.is(Kind::kString) ? subject : Value::string(to_text(subject)); }
Value safe(const Value& subject) { return as_string(subject).with_markup(true); }
Value escape(const Value& subject) {
  return subject.is_markup() ? subject : safe(Value::string(escape_html(to_text(subject))));
}
Value title(const Value& subject) { return Value::string(to_title(to_text(subject), Words::kJinja)); }

Value absolute(const Value& subject) {
  return std::signbit(subject.as_number()) ? negate(subject) : add(subject, Value::integer(0));
}

Value trim(const Value& subject, const Arguments& arguments) {
  const auto [characters] = unpack(arguments, {{"chars", Value::none()}});
  return like(subject, strip(as_string(subject).as_text(), Side::kBoth, optional_string(characters)));
}

Value fall_back(const Value& subject, const Arguments& arguments) {
  const auto [fallback, if_false] = unpack(arguments, {{"default_value", Value::string("")}, {"boolean", no}});
  return subject.is(Kind::kUndefined) || (if_false.truthy() && !subject.truthy()) ? fallback : subject;
}

Value replace_text(const Value& subject, const Arguments& arguments) {
  const auto [old, replacement, count] = unpack(arguments, {{"old"}, {"new"}, {"count", Value::none()}});
  return Value::string(replace(to_text(subject), to_text(old).str(), to_text(replacement),
                               count.is(Kind::kNone) ? -1 : count.as_integer()));
}

Value format_text(const Value& subject, const Arguments& arguments) {
  if (!arguments.named.empty() || subject.is_markup()) refuse("named arguments and safe formats are not supported");
  return Value::string(percent_format(to_text(subject), arguments.positional));
}

/// A string, or that many spaces.
Text indentation(const Value& width) {
  return to_text(width.is(Kind::kString) ? width : multiply(Value::string(" "), Value::integer(width.as_integer())));
}

Value indent(const Value& subject, const Arguments& arguments) {
  const auto [width, first, blank] = unpack(arguments, {{"width", Value::integer(4)}, {"first", no}, {"blank", no}});
  const Text prefix = indentation(width);
  Text text = subject.as_text();
  text.append("\n");
  const std::vector<Text> lines = split_lines(text, false);
  Text result;
  for (const Text& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result.append("\n");
    if (is_first ? first.truthy() : blank.truthy() || line.size() > 0) result.append(prefix);
    result.append(line);
  }
  return like(subject, std::move(result));
}

/// transformers' own, which unlike Jinja's escapes no HTML and sorts no keys.
Value tojson(const Value& subject, const Arguments& arguments) {
  const auto [ensure_ascii, width, separators, sort_keys] = unpack(
      arguments, {{"ensure_ascii", no}, {"indent", Value::none()}, {"separators", Value::none()}, {"sort_keys", no}});
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!width.is(Kind::kNone)) {
    style.indent = indentation(width).str();
    style.item_separator = ',';
  }
  if (!separators.is(Kind::kNone)) {
    const Values pair = iterate(separators);
    if (pair.size() != 2) refuse("'separators' must be two strings");
    style.item_separator = to_text(pair[0]).str();
    style.key_separator = to_text(pair[1]).str();
  }
  return Value::string(to_json(subject, style));
}

template <class Number>
std::optional<Number> read_number(const Value& subject) {
  subject.require_defined();
  if (!subject.is(Kind::kString)) return std::nullopt;
  spend_bytes(subject.as_string().size());
  std::string_view text = strip_end(strip_start(subject.as_string()));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_all_read = end == text.data() + text.size();
  if ((is_all_read && error == std::errc::result_out_of_range) || (error == std::errc() && !is_all_read && *end == '_'))
    refuse("numbers beyond 64 bits or with underscores are not supported");
  return is_all_read && error == std::errc() ? std::optional(number) : std::nullopt;
}

Value to_float(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = unpack(arguments, {{"default", Value::real(0)}});
  const std::optional<double> number = subject.is_number() ? subject.as_number() : read_number<double>(subject);
  return number ? Value::real(*number) : fallback;
}

Value to_int(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = unpack(arguments, {{"default", Value::integer(0)}});
  if (subject.is_integer()) return Value::integer(subject.as_integer());
  if (const auto integer = read_number<std::int64_t>(subject)) return Value::integer(*integer);
  const std::optional<double> number = subject.is_number() ? subject.as_number() : read_number<double>(subject);
  if (!number || !std::isfinite(*number)) return fallback;
  if (std::abs(*number) >= 0x1p63) refuse("integers beyond 64 bits are not supported");
  return Value::integer(static_cast<std::int64_t>(*number));
}

const Builtins& scalar_filters() {
  static const Builtins filters{
      {"abs", plain<absolute>},
      {"capitalize", plain<change_text<capitalize>>},
      {"d", fall_back},
      {"default", fall_back},
      {"e", plain<escape>},
      {"escape", plain<escape>},
      {"float", to_float},
      {"format", format_text},
      {"indent", indent},
      {"int", to_int},
      {"lower", plain<change_text<to_lower>>},
      {"replace", replace_text},
      {"safe", plain<safe>},
      {"string", plain<as_string>},
      {"title", plain<title>},
      {"tojson", tojson},
      {"trim", trim},
      {"upper", plain<change_text<to_upper>>},
  };
  return filters;
}

// ---- Lists and dicts

const Slot case_slot{"case_sensitive", Value::boolean(false)};
const Slot reverse_slot{"reverse", Value::boolean(false)};
const Slot attribute_slot{"attribute", Value::none()};

Value generator(Values items) { return Value::list(std::move(items), Sequence::kGenerator); }

/// The arguments from a position on.
Arguments after(const Arguments& arguments, std::size_t count) {
  spend(arguments.positional.size() + arguments.named.size());
  return {{arguments.positional.begin() + static_cast<std::ptrdiff_t>(count), arguments.positional.end()},
          arguments.named};
}

/// Follows a path such as "function.name" or "0". None leads nowhere.
Value follow(Value item, const Value& path, const Value& fallback = Value::none()) {
  if (path.is(Kind::kNone)) return item;
  const auto step = [&](const Value& key) {
    item = get_item(item, key);
    if (item.is(Kind::kUndefined) && !fallback.is(Kind::kNone)) item = fallback;
  };
  if (!path.is(Kind::kString)) {
    step(path);
    return item;
  }
  for (const Text& part : split(path.as_text(), ".", -1, Side::kStart)) {
    const char* const end = part.str().data() + part.size();
    std::size_t index = 0;
    const auto read = std::from_chars(part.str().data(), end, index);
    step(read.ec == std::errc() && read.ptr == end ? Value::count(index) : Value::string(part));
  }
  return item;
}

struct Keyed {
  Value key;
  Value item;
};

std::vector<Keyed> with_keys(const Values& items, const Value& path, const Value& case_sensitive) {
  if (path.is(Kind::kString) && contains(path, Value::string(","))) refuse("several attributes are not supported");
  std::vector<Keyed> keyed;
  for (const Value& item : items) {
    const Value key = follow(item, path);
    keyed.push_back(
        {key.is(Kind::kString) && !case_sensitive.truthy() ? Value::string(to_lower(key.as_text())) : key, item});
  }
  return keyed;
}

Value sorted(std::vector<Keyed> keyed, bool reverse) {
  // The order must be strict and weak, which it would not be with a NaN.
  std::ranges::stable_sort(keyed, [&](const Keyed& a, const Keyed& b) {
    if (equal(a.key, b.key)) return false;
    const std::partial_ordering relation = order(a.key, b.key);
    if (relation == std::partial_ordering::unordered) refuse("NaN has no order");
    return reverse ? relation > 0 : relation < 0;
  });
  Values items;
  for (Keyed& entry : keyed) items.push_back(std::move(entry.item));
  return Value::list(std::move(items));
}

Value sort(const Value& subject, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] = unpack(arguments, {reverse_slot, case_slot, attribute_slot});
  return sorted(with_keys(iterate(subject), path, case_sensitive), reverse.truthy());
}

Value dictsort(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = unpack(arguments, {case_slot, {"by", Value::string("key")}, reverse_slot});
  if (by.as_string() != "key" && by.as_string() != "value") refuse("'by' must be \"key\" or \"value\"");
  const Value side = Value::integer(by.as_string() == "key" ? 0 : 1);
  return sorted(with_keys(pairs_of(subject.as_dict()), side, case_sensitive), reverse.truthy());
}

Value unique(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] = unpack(arguments, {case_slot, attribute_slot});
  Dict seen;
  Values items;
  for (const auto& [key, item] : with_keys(iterate(subject), path, case_sensitive)) {
    if (seen.find(key) == nullptr) items.push_back(item);
    seen.set(key, {});
  }
  return generator(std::move(items));
}

template <bool Largest>
Value extreme(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] = unpack(arguments, {case_slot, attribute_slot});
  const std::vector<Keyed> keyed = with_keys(iterate(subject), path, case_sensitive);
  const auto best = std::ranges::min_element(keyed, [](const Keyed& a, const Keyed& b) {
    return Largest ? order(a.key, b.key) > 0 : order(a.key, b.key) < 0;
  });
  return best == keyed.end() ? Value() : best->item;
}

Value sum(const Value& subject, const Arguments& arguments) {
  auto [path, total] = unpack(arguments, {attribute_slot, {"start", Value::integer(0)}});
  for (const Value& item : iterate(subject)) total = add(total, follow(item, path));
  return total;
}

Value join_items(const Value& subject, const Arguments& arguments) {
  const auto [separator, path] = unpack(arguments, {{"d", Value::string("")}, attribute_slot});
  Values items = iterate(subject);
  for (Value& item : items) item = follow(item, path);
  return Value::string(join(items, to_text(separator)));
}

Value map(const Value& subject, const Arguments& arguments) {
  Values items = subject.truthy() ? iterate(subject) : Values();
  if (arguments.positional.empty()) {
    const auto [path, fallback] = unpack(arguments, {{"attribute"}, {"default", Value::none()}});
    for (Value& item : items) item = follow(item, path, fallback);
  } else {
    const std::string& filter = arguments.positional.front().as_string();
    const Arguments rest = after(arguments, 1);
    if (filter == "map" && !rest.positional.empty()) refuse("mapping 'map' with another filter is not supported");
    for (Value& item : items) item = apply_filter(filter, item, rest);
  }
  return generator(std::move(items));
}

/// select, reject, selectattr and rejectattr: perhaps an attribute, and then perhaps a test with its arguments.
template <bool Keep, bool ByAttribute>
Value choose(const Value& subject, const Arguments& arguments) {
  const Values& given = arguments.positional;
  constexpr std::size_t kTest = ByAttribute ? 1 : 0;
  if (ByAttribute && given.empty()) refuse("the attribute's name is missing");
  const Arguments rest = after(arguments, std::min(given.size(), kTest + 1));
  Values items;
  for (const Value& item : subject.truthy() ? iterate(subject) : Values()) {
    const Value value = ByAttribute ? follow(item, given.front()) : item;
    if (Keep == (given.size() > kTest ? apply_test(given[kTest].as_string(), value, rest) : value.truthy()))
      items.push_back(item);
  }
  return generator(std::move(items));
}

Value first(const Value& subject) {
  if (!subject.is(Kind::kList)) return get_item(Value::list(iterate(subject)), Value::integer(0));
  const List& list = subject.as_list();
  if (list.taken == list.items.size()) return {};
  return list.items[list.sequence == Sequence::kGenerator ? list.taken++ : 0];
}

Value last(const Value& subject) {
  if (subject.is(Sequence::kGenerator)) refuse("a generator has no last item");
  if (subject.is(Kind::kList) && subject.truthy()) return subject.as_list().items.back();
  return get_item(Value::list(iterate(subject)), Value::integer(-1));
}

Value reverse(const Value& subject) {
  if (subject.is(Kind::kString)) return get_slice(subject, Value::none(), Value::none(), Value::integer(-1));
  Values items = iterate(subject);
  std::ranges::reverse(items);
  return Value::list(std::move(items), subject.is(Sequence::kGenerator) ? Sequence::kList : Sequence::kGenerator);
}

Value count(const Value& subject) { return Value::count(length(subject)); }
Value to_list(const Value& subject) { return Value::list(iterate(subject)); }
Value entries(const Value& subject) {
  return generator(subject.is(Kind::kUndefined) ? Values() : pairs_of(subject.as_dict()));
}

const Builtins& sequence_filters() {
  static const Builtins filters{
      {"count", plain<count>},
      {"dictsort", dictsort},
      {"first", plain<first>},
      {"items", plain<entries>},
      {"join", join_items},
      {"last", plain<last>},
      {"length", plain<count>},
      {"list", plain<to_list>},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", choose<false, false>},
      {"rejectattr", choose<false, true>},
      {"reverse", plain<reverse>},
      {"select", choose<true, false>},
      {"selectattr", choose<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return filters;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  for (const Builtins* filters : {&scalar_filters(), &sequence_filters()})
    if (const auto found = filters->find(name); found != filters->end())
      return call_builtin(found->second, name, subject, arguments);
  refuse("the filter '{:.200}' is not supported", name);
}

}  // namespace fp8train::jinja
