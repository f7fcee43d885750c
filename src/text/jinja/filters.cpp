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

template <Text (*Change)(Budget&, const Text&)>
Value change_text(Budget& budget, const Value& subject) {
  return like(subject, Change(budget, to_text(budget, subject)));
}

Value as_string(Budget& budget, const Value& subject) {
  return subject.is(Kind::kString) ? subject : Value::string(to_text(budget, subject));
}
Value safe(Budget& budget, const Value& subject) { return as_string(budget, subject).with_markup(true); }
Value escape(Budget& budget, const Value& subject) {
  return subject.is_markup() ? subject : safe(budget, Value::string(escape_html(budget, to_text(budget, subject))));
}
Value title(Budget& budget, const Value& subject) {
  return Value::string(to_title(budget, to_text(budget, subject), Words::kJinja));
}

Value absolute(Budget& budget, const Value& subject) {
  return std::signbit(subject.as_number()) ? negate(budget, subject) : add(budget, subject, Value::integer(0));
}

Value trim(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [characters] = unpack(budget, arguments, {{"chars", Value::none()}});
  return like(subject, strip(budget, as_string(budget, subject).as_text(), Side::kBoth, optional_string(characters)));
}

Value fall_back(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [fallback, if_false] = unpack(budget, arguments, {{"default_value", Value::string("")}, {"boolean", no}});
  return subject.is(Kind::kUndefined) || (if_false.truthy() && !subject.truthy()) ? fallback : subject;
}

Value replace_text(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [old, replacement, count] = unpack(budget, arguments, {{"old"}, {"new"}, {"count", Value::none()}});
  return Value::string(replace(budget, to_text(budget, subject), to_text(budget, old).str(),
                               to_text(budget, replacement), count.is(Kind::kNone) ? -1 : count.as_integer()));
}

Value format_text(Budget& budget, const Value& subject, const Arguments& arguments) {
  if (!arguments.named.empty() || subject.is_markup()) refuse("named arguments and safe formats are not supported");
  return Value::string(percent_format(budget, to_text(budget, subject), arguments.positional));
}

/// A string, or that many spaces.
Text indentation(Budget& budget, const Value& width) {
  return to_text(budget, width.is(Kind::kString)
                             ? width
                             : multiply(budget, Value::string(" "), Value::integer(width.as_integer())));
}

Value indent(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [width, first, blank] =
      unpack(budget, arguments, {{"width", Value::integer(4)}, {"first", no}, {"blank", no}});
  const Text prefix = indentation(budget, width);
  Text text = subject.as_text();
  text.append(budget, "\n");
  const std::vector<Text> lines = split_lines(budget, text, false);
  Text result;
  for (const Text& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result.append(budget, "\n");
    if (is_first ? first.truthy() : blank.truthy() || line.size() > 0) result.append(budget, prefix);
    result.append(budget, line);
  }
  return like(subject, std::move(result));
}

/// transformers' own, which unlike Jinja's escapes no HTML and sorts no keys.
Value tojson(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      unpack(budget, arguments,
             {{"ensure_ascii", no}, {"indent", Value::none()}, {"separators", Value::none()}, {"sort_keys", no}});
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!width.is(Kind::kNone)) {
    style.indent = indentation(budget, width).str();
    style.item_separator = ',';
  }
  if (!separators.is(Kind::kNone)) {
    const Values pair = iterate(budget, separators);
    if (pair.size() != 2) refuse("'separators' must be two strings");
    style.item_separator = to_text(budget, pair[0]).str();
    style.key_separator = to_text(budget, pair[1]).str();
  }
  return Value::string(to_json(budget, subject, style));
}

template <class Number>
std::optional<Number> read_number(Budget& budget, const Value& subject) {
  subject.require_defined();
  if (!subject.is(Kind::kString)) return std::nullopt;
  budget.spend_bytes(subject.as_string().size());
  std::string_view text = strip_end(strip_start(subject.as_string()));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_all_read = end == text.data() + text.size();
  if ((is_all_read && error == std::errc::result_out_of_range) || (error == std::errc() && !is_all_read && *end == '_'))
    refuse("numbers beyond 64 bits or with underscores are not supported");
  return is_all_read && error == std::errc() ? std::optional(number) : std::nullopt;
}

Value to_float(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [fallback] = unpack(budget, arguments, {{"default", Value::real(0)}});
  const std::optional<double> number = subject.is_number() ? subject.as_number() : read_number<double>(budget, subject);
  return number ? Value::real(*number) : fallback;
}

Value to_int(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [fallback] = unpack(budget, arguments, {{"default", Value::integer(0)}});
  if (subject.is_integer()) return Value::integer(subject.as_integer());
  if (const auto integer = read_number<std::int64_t>(budget, subject)) return Value::integer(*integer);
  const std::optional<double> number = subject.is_number() ? subject.as_number() : read_number<double>(budget, subject);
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

Value generator(Budget& budget, Values items) { return Value::list(budget, std::move(items), Sequence::kGenerator); }

/// The arguments from a position on.
Arguments after(Budget& budget, const Arguments& arguments, std::size_t count) {
  budget.spend(arguments.positional.size() + arguments.named.size());
  return {{arguments.positional.begin() + static_cast<std::ptrdiff_t>(count), arguments.positional.end()},
          arguments.named};
}

/// Follows a path such as "function.name" or "0". None leads nowhere.
Value follow(Budget& budget, Value item, const Value& path, const Value& fallback = Value::none()) {
  if (path.is(Kind::kNone)) return item;
  const auto step = [&](const Value& key) {
    item = get_item(budget, item, key);
    if (item.is(Kind::kUndefined) && !fallback.is(Kind::kNone)) item = fallback;
  };
  if (!path.is(Kind::kString)) {
    step(path);
    return item;
  }
  for (const Text& part : split(budget, path.as_text(), ".", -1, Side::kStart)) {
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

std::vector<Keyed> with_keys(Budget& budget, const Values& items, const Value& path, const Value& case_sensitive) {
  if (path.is(Kind::kString) && contains(budget, path, Value::string(",")))
    refuse("several attributes are not supported");
  std::vector<Keyed> keyed;
  for (const Value& item : items) {
    const Value key = follow(budget, item, path);
    keyed.push_back(
        {key.is(Kind::kString) && !case_sensitive.truthy() ? Value::string(to_lower(budget, key.as_text())) : key,
         item});
  }
  return keyed;
}

Value sorted(Budget& budget, std::vector<Keyed> keyed, bool reverse) {
  // The order must be strict and weak, which it would not be with a NaN.
  std::ranges::stable_sort(keyed, [&](const Keyed& a, const Keyed& b) {
    if (equal(budget, a.key, b.key)) return false;
    const std::partial_ordering relation = order(budget, a.key, b.key);
    if (relation == std::partial_ordering::unordered) refuse("NaN has no order");
    return reverse ? relation > 0 : relation < 0;
  });
  Values items;
  for (Keyed& entry : keyed) items.push_back(std::move(entry.item));
  return Value::list(budget, std::move(items));
}

Value sort(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] = unpack(budget, arguments, {reverse_slot, case_slot, attribute_slot});
  return sorted(budget, with_keys(budget, iterate(budget, subject), path, case_sensitive), reverse.truthy());
}

Value dictsort(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] =
      unpack(budget, arguments, {case_slot, {"by", Value::string("key")}, reverse_slot});
  if (by.as_string() != "key" && by.as_string() != "value") refuse("'by' must be \"key\" or \"value\"");
  const Value side = Value::integer(by.as_string() == "key" ? 0 : 1);
  return sorted(budget, with_keys(budget, pairs_of(budget, subject.as_dict()), side, case_sensitive), reverse.truthy());
}

Value unique(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] = unpack(budget, arguments, {case_slot, attribute_slot});
  Dict seen;
  Values items;
  for (const auto& [key, item] : with_keys(budget, iterate(budget, subject), path, case_sensitive)) {
    if (seen.find(budget, key) == nullptr) items.push_back(item);
    seen.set(budget, key, {});
  }
  return generator(budget, std::move(items));
}

template <bool Largest>
Value extreme(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] = unpack(budget, arguments, {case_slot, attribute_slot});
  const std::vector<Keyed> keyed = with_keys(budget, iterate(budget, subject), path, case_sensitive);
  const auto best = std::ranges::min_element(keyed, [&](const Keyed& a, const Keyed& b) {
    return Largest ? order(budget, a.key, b.key) > 0 : order(budget, a.key, b.key) < 0;
  });
  return best == keyed.end() ? Value() : best->item;
}

Value sum(Budget& budget, const Value& subject, const Arguments& arguments) {
  auto [path, total] = unpack(budget, arguments, {attribute_slot, {"start", Value::integer(0)}});
  for (const Value& item : iterate(budget, subject)) total = add(budget, total, follow(budget, item, path));
  return total;
}

Value join_items(Budget& budget, const Value& subject, const Arguments& arguments) {
  const auto [separator, path] = unpack(budget, arguments, {{"d", Value::string("")}, attribute_slot});
  Values items = iterate(budget, subject);
  for (Value& item : items) item = follow(budget, item, path);
  return Value::string(join(budget, items, to_text(budget, separator)));
}

Value map(Budget& budget, const Value& subject, const Arguments& arguments) {
  Values items = subject.truthy() ? iterate(budget, subject) : Values();
  if (arguments.positional.empty()) {
    const auto [path, fallback] = unpack(budget, arguments, {{"attribute"}, {"default", Value::none()}});
    for (Value& item : items) item = follow(budget, item, path, fallback);
  } else {
    const std::string& filter = arguments.positional.front().as_string();
    const Arguments rest = after(budget, arguments, 1);
    if (filter == "map" && !rest.positional.empty()) refuse("mapping 'map' with another filter is not supported");
    for (Value& item : items) item = apply_filter(budget, filter, item, rest);
  }
  return generator(budget, std::move(items));
}

/// select, reject, selectattr and rejectattr: perhaps an attribute, and then perhaps a test with its arguments.
template <bool Keep, bool ByAttribute>
Value choose(Budget& budget, const Value& subject, const Arguments& arguments) {
  const Values& given = arguments.positional;
  constexpr std::size_t kTest = ByAttribute ? 1 : 0;
  if (ByAttribute && given.empty()) refuse("the attribute's name is missing");
  const Arguments rest = after(budget, arguments, std::min(given.size(), kTest + 1));
  Values items;
  for (const Value& item : subject.truthy() ? iterate(budget, subject) : Values()) {
    const Value value = ByAttribute ? follow(budget, item, given.front()) : item;
    if (Keep == (given.size() > kTest ? apply_test(budget, given[kTest].as_string(), value, rest) : value.truthy()))
      items.push_back(item);
  }
  return generator(budget, std::move(items));
}

Value first(Budget& budget, const Value& subject) {
  if (!subject.is(Kind::kList))
    return get_item(budget, Value::list(budget, iterate(budget, subject)), Value::integer(0));
  const List& list = subject.as_list();
  if (list.taken == list.items.size()) return {};
  return list.items[list.sequence == Sequence::kGenerator ? list.taken++ : 0];
}

Value last(Budget& budget, const Value& subject) {
  if (subject.is(Sequence::kGenerator)) refuse("a generator has no last item");
  if (subject.is(Kind::kList) && subject.truthy()) return subject.as_list().items.back();
  return get_item(budget, Value::list(budget, iterate(budget, subject)), Value::integer(-1));
}

Value reverse(Budget& budget, const Value& subject) {
  if (subject.is(Kind::kString)) return get_slice(budget, subject, Value::none(), Value::none(), Value::integer(-1));
  Values items = iterate(budget, subject);
  std::ranges::reverse(items);
  return Value::list(budget, std::move(items),
                     subject.is(Sequence::kGenerator) ? Sequence::kList : Sequence::kGenerator);
}

Value count(Budget& budget, const Value& subject) { return Value::count(length(budget, subject)); }
Value to_list(Budget& budget, const Value& subject) { return Value::list(budget, iterate(budget, subject)); }
Value entries(Budget& budget, const Value& subject) {
  return generator(budget, subject.is(Kind::kUndefined) ? Values() : pairs_of(budget, subject.as_dict()));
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

Value apply_filter(Budget& budget, std::string_view name, const Value& subject, const Arguments& arguments) {
  for (const Builtins* filters : {&scalar_filters(), &sequence_filters()})
    if (const auto found = filters->find(name); found != filters->end())
      return call_builtin(budget, found->second, name, subject, arguments);
  refuse("the filter '{:.200}' is not supported", name);
}

}  // namespace fp8train::jinja
