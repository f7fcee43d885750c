// Python's values, as far as a template can meet them. They are immutable, and cheap to copy.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/strings.hpp"

namespace fp8train::jinja {

class Value;
class Dict;
struct List;
struct Object;
using Values = std::vector<Value>;

enum class Kind { kUndefined, kNone, kBool, kInt, kFloat, kString, kList, kDict, kObject };

/// Python's kinds of sequence, which differ in what they allow.
enum class Sequence { kList, kTuple, kRange, kView, kGenerator };

class Value {
 public:
  Value() = default;
  /// Prints as nothing, is false and empty, and fails in any other use, naming `name`.
  static Value undefined(std::string_view name);
  static Value none() { return Value(Storage(nullptr)); }
  static Value boolean(bool value) { return Value(Storage(value)); }
  static Value integer(std::int64_t value) { return Value(Storage(value)); }
  static Value count(std::size_t value) { return integer(static_cast<std::int64_t>(value)); }
  static Value real(double value) { return Value(Storage(value)); }
  static Value string(Text text);
  static Value string(std::string_view bytes) { return string(Text(bytes)); }
  static Value list(Budget& budget, Values items, Sequence sequence = Sequence::kList);
  static Value dict(Budget& budget, Dict dict);
  /// `object` must outlive the value and its copies.
  static Value object(Object& object) { return Value(Storage(&object)); }

  Kind kind() const { return static_cast<Kind>(storage_.index()); }
  bool is(Kind kind) const { return this->kind() == kind; }
  bool is(Sequence sequence) const;
  /// As in Python, a bool is an integer and an integer a number.
  bool is_integer() const { return is(Kind::kInt) || is(Kind::kBool); }
  bool is_number() const { return is_integer() || is(Kind::kFloat); }
  bool truthy() const;
  /// Python's name, such as "str".
  std::string_view type_name() const;

  /// These throw Fault if the value is of another kind.
  std::int64_t as_integer() const;
  double as_number() const;
  const Text& as_text() const;
  const std::string& as_string() const { return as_text().str(); }
  const List& as_list() const;
  const Dict& as_dict() const;
  Object& as_object() const;
  void require_defined() const;

  /// Whether a string has passed the `safe` filter, after which `+` escapes the HTML in what it is joined to.
  bool is_markup() const { return markup_; }
  Value with_markup(bool markup) const;

 private:
  struct Undefined {
    std::shared_ptr<const std::string> name;
  };
  using Storage = std::variant<Undefined, std::nullptr_t, bool, std::int64_t, double, std::shared_ptr<const Text>,
                               std::shared_ptr<const List>, std::shared_ptr<const Dict>, Object*>;

  explicit Value(Storage storage) : storage_(std::move(storage)) {}
  [[noreturn]] void refuse_as(std::string_view expected) const;
  int depth_around(int depth) const;

  Storage storage_;
  bool markup_ = false;
  /// Bounded, since destroying, comparing and printing a value recurse.
  int depth_ = 0;
};

struct List {
  Values items;
  Sequence sequence = Sequence::kList;
  /// A generator gives each item once.
  mutable std::size_t taken = 0;
};

/// Keeps the order in which keys were first set.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const std::vector<Entry>& entries() const { return entries_; }
  const Value* find(Budget& budget, const Value& key) const;
  const Value* find(std::string_view key) const;
  void set(Budget& budget, Value key, Value value);

 private:
  std::vector<Entry> entries_;
  /// The places of string keys, once there are too many to search.
  std::map<std::string_view, std::size_t> index_;
};

struct Arguments {
  Values positional;
  std::vector<std::pair<std::string, Value>> named;
};

/// A namespace, a loop's state or something to call. Values do not own them, so they may refer to each other.
struct Object {
  enum class Type { kNamespace, kLoop, kFunction };

  Type type = Type::kNamespace;
  Dict attributes;
  std::function<Value(Budget&, const Arguments&)> call;

  /// A loop's items so far, its place in them, and a way to add one more. Its filter sees what the body has changed.
  Values items;
  std::size_t index = 0;
  std::function<bool()> fetch;

  /// Whether the loop has an item with this index.
  bool reaches(std::size_t place) {
    while (place >= items.size() && fetch && fetch()) continue;
    return place < items.size();
  }
};

/// Owns the objects of one rendering.
class Objects {
 public:
  explicit Objects(Budget& budget) : budget_(budget) {}

  Object& add(Object::Type type);
  Value function(std::function<Value(Budget&, const Arguments&)> call);

 private:
  Budget& budget_;
  std::deque<Object> objects_;
};

}  // namespace fp8train::jinja
