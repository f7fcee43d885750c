// The methods of Python's strings, dicts and lists, and of Jinja's loops.
#include <algorithm>

#include "text/jinja/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/jinja/strings.hpp"

namespace fp8train::jinja {
namespace {

Value list_of(Budget& budget, std::vector<Text> texts, Sequence sequence = Sequence::kList) {
  Values items;
  for (Text& text : texts) items.push_back(Value::string(std::move(text)));
  return Value::list(budget, std::move(items), sequence);
}

template <Text (*Change)(Budget&, const Text&)>
Value change_string(Budget& budget, const Value& self) {
  return Value::string(Change(budget, self.as_text()));
}

Value title_string(Budget& budget, const Value& self) {
  return Value::string(to_title(budget, self.as_text(), Words::kPython));
}

template <Side Where>
Value strip_text(Budget& budget, const Value& self, const Arguments& arguments) {
  const auto [characters] = unpack(budget, arguments, {{"chars", Value::none()}});
  return Value::string(strip(budget, self.as_text(), Where, optional_string(characters)));
}

template <Side From>
Value split_text(Budget& budget, const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = unpack(budget, arguments, {{"sep", Value::none()}, {"maxsplit", Value::integer(-1)}});
  return list_of(budget, split(budget, self.as_text(), optional_string(separator), limit.as_integer(), From));
}

template <Side From>
Value partition(Budget& budget, const Value& self, const Arguments& arguments) {
  const auto [separator] = unpack(budget, arguments, {{"sep"}});
  std::vector<Text> parts = split(budget, self.as_text(), separator.as_string(), 1, From);
  const bool is_found = parts.size() == 2;
  if (!is_found) parts.insert(From == Side::kStart ? parts.end() : parts.begin(), Text());
  parts.insert(parts.begin() + 1, is_found ? to_text(budget, separator) : Text());
  return list_of(budget, std::move(parts), Sequence::kTuple);
}

Value lines(Budget& budget, const Value& self, const Arguments& arguments) {
  return list_of(budget, split_lines(budget, self.as_text(),
                                     unpack(budget, arguments, {{"keepends", Value::boolean(false)}})[0].truthy()));
}

template <Side Where>
bool has_affix(Budget& budget, const Value& self, const Value& affix) {
  budget.spend_bytes(affix.as_string().size());
  return Where == Side::kStart ? self.as_string().starts_with(affix.as_string())
                               : self.as_string().ends_with(affix.as_string());
}

template <Side Where>
Value has_any_affix(Budget& budget, const Value& self, const Arguments& arguments) {
  const auto [affixes] = unpack(budget, arguments, {{"affix"}});
  if (!affixes.is(Sequence::kTuple)) return Value::boolean(has_affix<Where>(budget, self, affixes));
  return Value::boolean(std::ranges::any_of(affixes.as_list().items,
                                            [&](const Value& affix) { return has_affix<Where>(budget, self, affix); }));
}

template <Side Where>
Value remove_affix(Budget& budget, const Value& self, const Arguments& arguments) {
  const auto [affix] = unpack(budget, arguments, {{"affix"}});
  const Text& text = self.as_text();
  const std::size_t cut = has_affix<Where>(budget, self, affix) ? affix.as_string().size() : 0;
  return Value::string(Where == Side::kStart ? text.trimmed(budget, cut, text.size())
                                             : text.trimmed(budget, 0, text.size() - cut));
}

template <Side From, bool MustExist>
Value find_text(Budget& budget, const Value& self, const Arguments& arguments) {
  const auto [part] = unpack(budget, arguments, {{"sub"}});
  const std::string_view text = self.as_string();
  const std::size_t at =
      From == Side::kStart ? search(budget, text, part.as_string()) : search_last(budget, text, part.as_string());
  if (MustExist && at == kNowhere) refuse("the string is not found");
  return at == kNowhere ? Value::integer(-1) : Value::count(count_characters(budget, text.substr(0, at)));
}

Value count_text(Budget& budget, const Value& self, const Arguments& arguments) {
  const auto [part] = unpack(budget, arguments, {{"sub"}});
  if (part.as_string().empty()) return Value::count(length(budget, self) + 1);
  return Value::count(split(budget, self.as_text(), part.as_string(), -1, Side::kStart).size() - 1);
}

Value replace_in_string(Budget& budget, const Value& self, const Arguments& arguments) {
  const auto [old, replacement, count] = unpack(budget, arguments, {{"old"}, {"new"}, {"count", Value::integer(-1)}});
  return Value::string(replace(budget, self.as_text(), old.as_string(), replacement.as_text(), count.as_integer()));
}

Value join_texts(Budget& budget, const Value& self, const Arguments& arguments) {
  const Values items = iterate(budget, unpack(budget, arguments, {{"iterable"}})[0]);
  for (const Value& item : items) item.as_text();
  return Value::string(join(budget, items, self.as_text()));
}

Value format_string(Budget& budget, const Value& self, const Arguments& arguments) {
  return Value::string(brace_format(budget, self.as_text(), arguments));
}

Value is_blank(Budget& budget, const Value& self) {
  const std::string_view rest = strip_start(self.as_string());
  budget.spend(self.as_string().size() - rest.size());
  return Value::boolean(self.truthy() && rest.empty());
}

Value get(Budget& budget, const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = unpack(budget, arguments, {{"key"}, {"default", Value::none()}});
  const Value* found = self.as_dict().find(budget, key);
  return found != nullptr ? *found : fallback;
}

Value copy(Budget& budget, const Value& self) {
  return self.is(Kind::kDict) ? Value::dict(budget, self.as_dict()) : self;
}
Value dict_items(Budget& budget, const Value& self) {
  return Value::list(budget, pairs_of(budget, self.as_dict()), Sequence::kView);
}
Value keys(Budget& budget, const Value& self) { return Value::list(budget, iterate(budget, self), Sequence::kView); }

Value values(Budget& budget, const Value& self) {
  Values items;
  for (const auto& entry : self.as_dict().entries()) items.push_back(entry.second);
  return Value::list(budget, std::move(items), Sequence::kView);
}

Value count_items(Budget& budget, const Value& self, const Arguments& arguments) {
  const Value wanted = unpack(budget, arguments, {{"value"}})[0];
  return Value::integer(
      std::ranges::count_if(self.as_list().items, [&](const Value& item) { return equal(budget, item, wanted); }));
}

Value find_item(Budget& budget, const Value& self, const Arguments& arguments) {
  const Value wanted = unpack(budget, arguments, {{"value"}})[0];
  const Values& items = self.as_list().items;
  const auto found = std::ranges::find_if(items, [&](const Value& item) { return equal(budget, item, wanted); });
  if (found == items.end()) refuse("the value is not in the list");
  return Value::integer(found - items.begin());
}

Value cycle(Budget& /*budget*/, const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) refuse("there is nothing to cycle through");
  return arguments.positional[self.as_object().index % arguments.positional.size()];
}

Builtins string_methods() {
  return {
      {"capitalize", plain<change_string<capitalize>>},
      {"count", count_text},
      {"endswith", has_any_affix<Side::kEnd>},
      {"find", find_text<Side::kStart, false>},
      {"format", format_string},
      {"index", find_text<Side::kStart, true>},
      {"isspace", plain<is_blank>},
      {"join", join_texts},
      {"lower", plain<change_string<to_lower>>},
      {"lstrip", strip_text<Side::kStart>},
      {"partition", partition<Side::kStart>},
      {"removeprefix", remove_affix<Side::kStart>},
      {"removesuffix", remove_affix<Side::kEnd>},
      {"replace", replace_in_string},
      {"rfind", find_text<Side::kEnd, false>},
      {"rindex", find_text<Side::kEnd, true>},
      {"rpartition", partition<Side::kEnd>},
      {"rsplit", split_text<Side::kEnd>},
      {"rstrip", strip_text<Side::kEnd>},
      {"split", split_text<Side::kStart>},
      {"splitlines", lines},
      {"startswith", has_any_affix<Side::kStart>},
      {"strip", strip_text<Side::kBoth>},
      {"title", plain<title_string>},
      {"upper", plain<change_string<to_upper>>},
  };
}

/// Methods that change their owner are absent, as they are in transformers' sandbox.
Builtin find_method(const Value& owner, std::string_view name) {
  static const Builtins of_strings = string_methods();
  static const Builtins of_dicts{{"copy", plain<copy>},
                                 {"get", get},
                                 {"items", plain<dict_items>},
                                 {"keys", plain<keys>},
                                 {"values", plain<values>}};
  static const Builtins of_lists{{"copy", plain<copy>}, {"count", count_items}, {"index", find_item}};
  if (owner.is(Kind::kObject))
    return owner.as_object().type == Object::Type::kLoop && name == "cycle" ? cycle : nullptr;
  const bool is_list = owner.is(Sequence::kList) || (owner.is(Sequence::kTuple) && name != "copy");
  if (!is_list && !owner.is(Kind::kString) && !owner.is(Kind::kDict)) return nullptr;
  const Builtins& methods = is_list ? of_lists : owner.is(Kind::kString) ? of_strings : of_dicts;
  const auto found = methods.find(name);
  return found == methods.end() ? nullptr : found->second;
}

}  // namespace

bool has_method(const Value& owner, std::string_view name) { return find_method(owner, name) != nullptr; }

Value call_method(Budget& budget, const Value& owner, std::string_view name, const Arguments& arguments) {
  owner.require_defined();
  const Builtin method = find_method(owner, name);
  if (method == nullptr || owner.is_markup())
    refuse("the method '{}' of {}{} is not supported", name, owner.is_markup() ? "safe " : "", owner.type_name());
  return call_builtin(budget, method, name, owner, arguments);
}

}  // namespace fp8train::jinja
