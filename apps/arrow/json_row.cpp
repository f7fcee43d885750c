#include "apps/arrow/json_row.hpp"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/utf8.h>
#include <arrow/visit_array_inline.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <string_view>
#include <utility>

#include "data/row_limit.hpp"

namespace fp8train::arrow_reader {
namespace {

class RowWriter {
 public:
  std::string take() { return std::move(text_); }

  /// A column's null stays, so that an error about the row can point to it.
  void write_row(const arrow::RecordBatch& batch, std::int64_t row) {
    append("{");
    for (int column = 0; column < batch.num_columns(); ++column) {
      write_key(batch.column_name(column));
      write(*batch.column(column), row);
    }
    append("}");
  }

  /// Arrow calls it with the array's own type.
  template <class Array>
  arrow::Status Visit(const Array& array, std::int64_t index) {  // NOLINT(readability-identifier-naming)
    using Type = typename Array::TypeClass;
    if constexpr (std::same_as<Type, arrow::BooleanType>) {
      append(array.Value(index) ? "true" : "false");
    } else if constexpr (arrow::is_integer_type<Type>::value) {
      append(std::to_string(array.Value(index)));
    } else if constexpr (std::same_as<Type, arrow::FloatType> || std::same_as<Type, arrow::DoubleType>) {
      write_real(array.Value(index));
    } else if constexpr (arrow::has_string_view<Type>::value && !arrow::is_decimal_type<Type>::value) {
      write_bytes(array.GetView(index), arrow::is_string(Type::type_id) || Type::type_id == arrow::Type::STRING_VIEW);
    } else if constexpr (std::same_as<Type, arrow::StructType>) {
      write_struct(array, index);
    } else if constexpr (std::same_as<Type, arrow::MapType>) {
      write_map(array, index);
    } else if constexpr (arrow::is_list_like_type<Type>::value || arrow::is_list_view_type<Type>::value) {
      write_list(*array.values(), array.value_offset(index), array.value_length(index));
    } else if constexpr (std::same_as<Type, arrow::DictionaryType>) {
      write(*array.dictionary(), array.GetValueIndex(index));
    } else if constexpr (std::same_as<Type, arrow::DenseUnionType>) {
      write(*array.field(array.child_id(index)), array.value_offset(index));
    } else if constexpr (std::same_as<Type, arrow::SparseUnionType>) {
      write(*array.field(array.child_id(index)), index);
    } else if constexpr (std::same_as<Type, arrow::RunEndEncodedType>) {
      const auto one = std::static_pointer_cast<Array>(array.Slice(index, 1));
      write(*array.values(), one->FindPhysicalOffset());
    } else if constexpr (std::same_as<Type, arrow::ExtensionType>) {
      write_extension(array, index);
    } else {
      write_string(array.GetScalar(index).ValueOrDie()->ToString());
    }
    return arrow::Status::OK();
  }

 private:
  void append(std::string_view text) {
    if (text_.size() + text.size() > data::kMaxRowBytes)
      throw Refusal("the row has more than " + std::to_string(data::kMaxRowBytes >> 20) + " MiB; divide or remove it");
    text_ += text;
  }

  void write(const arrow::Array& array, std::int64_t index) {
    if (array.IsNull(index)) return append("null");
    const arrow::Status status = arrow::VisitArrayInline(array, this, index);
    if (!status.ok()) throw std::runtime_error(status.message());
  }

  void write_comma_after(char opening) {
    if (text_.back() != opening) append(",");
  }

  void write_key(std::string_view key) {
    write_comma_after('{');
    write_string(key);
    append(":");
  }

  void write_string(std::string_view text) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    const auto needs_escape = [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; };
    append("\"");
    for (;;) {
      const std::size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
      append(text.substr(0, plain));
      if (plain == text.size()) break;
      const char c = text[plain];
      append(c >= ' '    ? std::string{'\\', c}
             : c == '\n' ? "\\n"
                         : std::string{'\\', 'u', '0', '0', kDigits[c >> 4], kDigits[c & 0xF]});
      text.remove_prefix(plain + 1);
    }
    append("\"");
  }

  /// Some writers store text as plain bytes.
  void write_bytes(std::string_view bytes, bool is_text) {
    if (is_text || arrow::util::ValidateUTF8(bytes)) return write_string(bytes);
    append(R"({"bytes":)" + std::to_string(bytes.size()) + '}');
  }

  /// The shortest text that gives the value back, with the ".0" that Python adds. To pandas, NaN is a missing value.
  void write_real(std::floating_point auto value) {
    if (!std::isfinite(value)) return append("null");
    std::array<char, 32> digits{};
    const std::string_view text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
    append(text);
    if (text.find_first_of(".e") == std::string_view::npos) append(".0");
  }

  void write_list(const arrow::Array& values, std::int64_t first, std::int64_t count) {
    append("[");
    for (std::int64_t index = first; index < first + count; ++index) {
      write_comma_after('[');
      write(values, index);
    }
    append("]");
  }

  void write_struct(const arrow::StructArray& array, std::int64_t index) {
    append("{");
    for (int field = 0; field < array.num_fields(); ++field) {
      if (array.field(field)->IsNull(index)) continue;
      write_key(array.type()->field(field)->name());
      write(*array.field(field), index);
    }
    append("}");
  }

  void write_map(const arrow::MapArray& array, std::int64_t index) {
    append("{");
    for (std::int64_t entry = array.value_offset(index); entry < array.value_offset(index + 1); ++entry) {
      write_key(array.keys()->GetScalar(entry).ValueOrDie()->ToString());
      write(*array.items(), entry);
    }
    append("}");
  }

  /// `datasets` stores values of mixed shapes, such as a call's arguments, as JSON text. The row's parser checks it.
  void write_extension(const arrow::ExtensionArray& array, std::int64_t index) {
    if (array.extension_type()->extension_name() != "arrow.json") return write(*array.storage(), index);
    std::string json = array.storage()->GetScalar(index).ValueOrDie()->ToString();
    std::ranges::replace(json, '\n', '\t');
    append(json);
  }

  std::string text_;
};

}  // namespace

std::string json_row(const arrow::RecordBatch& batch, std::int64_t row) {
  arrow::util::InitializeUTF8();
  RowWriter writer;
  writer.write_row(batch, row);
  return writer.take();
}

}  // namespace fp8train::arrow_reader
