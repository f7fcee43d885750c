// Python's pickle format, read as data. A call is recorded and never made.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/files.hpp"

namespace fp8train::pickle {

/// Reads from front to back, through a buffer. Whatever would lie beyond the end is an InputError.
class ByteReader {
 public:
  explicit ByteReader(const ByteSource& file) : file_(file) {}

  const ByteSource& file() const { return file_; }
  std::int64_t position() const { return position_; }

  void skip(std::uint64_t count);
  std::string bytes(std::uint64_t count);
  /// An unsigned little-endian number of up to eight bytes.
  std::uint64_t number(std::uint64_t size);

 private:
  const ByteSource& file_;
  std::int64_t position_ = 0;
  std::string buffer_;
  std::int64_t buffer_start_ = 0;
};

enum class Kind {
  None,
  Integer,  ///< Or a bool.
  Opaque,   ///< A float, or an integer beyond 64 bits, whose bytes are the text.
  String,
  Sequence,    ///< A tuple or a list.
  Dict,        ///< Or an OrderedDict. Keys and values alternate.
  Name,        ///< The text is "module.name".
  Call,        ///< The text is the callee's name, and the one item is the Sequence of its arguments.
  Persistent,  ///< The one item identifies something outside the pickle.
};

struct Value {
  Kind kind = Kind::None;
  std::int64_t integer = 0;
  std::string text;
  std::vector<const Value*> items;
};

/// Values may share items and form cycles, so they are owned side by side.
struct Document {
  std::vector<std::unique_ptr<Value>> values;
  const Value* root = nullptr;
};

/// Reads one pickle of protocol 2 to 5. Throws InputError if it is damaged, is far larger than any model's, or names
/// something other than OrderedDict that `is_allowed` does not accept.
Document read(ByteReader& reader, const std::function<bool(std::string_view name)>& is_allowed);

}  // namespace fp8train::pickle
