// How a parameter here corresponds to the tensors of Hugging Face's files.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fp8train/parameter.hpp"
#include "fp8train/tensor.hpp"

namespace fp8train {

/// Fills `values` from row-major index `first` on. Several threads may call it at once.
using ReadValues = std::function<void(std::int64_t first, std::span<float> values)>;

struct TensorSource {
  Shape shape;
  ReadValues read;
};

using TensorSources = std::map<std::string, TensorSource>;

bool have_equal_values(const TensorSource& a, const TensorSource& b);
/// It holds a copy of the matrix in memory.
TensorSource transposed(const TensorSource& matrix);

/// Calls visit(row, first column, values) for each row's share of a piece of a matrix.
template <class Visit>
void for_each_row(std::int64_t first, std::span<float> values, std::int64_t columns, const Visit& visit) {
  while (!values.empty()) {
    const std::int64_t count = std::min(columns - first % columns, std::ssize(values));
    visit(first / columns, first % columns, values.first(count));
    first += count;
    values = values.subspan(count);
  }
}

/// Rows of a merged layer that Hugging Face keeps as a module of their own.
struct RowSegment {
  std::string module;  ///< Such as "q_proj".
  std::int64_t rows = 0;
};

/// Which of the matrices of a tensor [count, rows, columns] a parameter is. Files may hold experts so.
struct StackPlace {
  std::int64_t index = 0;
  std::int64_t count = 0;
};

// What the names of a text model's weights start with.
inline constexpr std::string_view kPlainPrefix = "model.";
inline constexpr std::string_view kPrefixBesideTowers = "model.language_model.";
inline constexpr std::string_view kGemma3FilePrefix = "language_model.model.";
/// The first is the start of the second.
inline constexpr std::array kTextPrefixes = {kPlainPrefix, kPrefixBesideTowers, kGemma3FilePrefix};

enum class ExpertLayout : std::uint8_t {
  Separate,  ///< Each expert has modules of its own.
  Stacked,
  AlwaysStacked,  ///< transformers reads the family's experts in no other way.
};

/// What differs among the files of one family. A model is saved as it came.
struct FileLayout {
  std::string_view text_prefix = kPlainPrefix;
  ExpertLayout experts = ExpertLayout::Separate;

  std::string head_weight() const {
    return text_prefix == kGemma3FilePrefix ? "language_model.lm_head.weight" : "lm_head.weight";
  }
};

/// One tensor of the files: a parameter, or a run of its rows.
struct StoredPart {
  std::vector<std::string> names;  ///< As for StoredWeight.
  std::int64_t first_row = 0;
  Shape shape;  ///< As the parameter has it.
  bool transposed = false;
  std::optional<StackPlace> stack;

  /// Of the entire tensor.
  Shape file_shape() const;
  /// The part's row-major index in the parameter.
  std::int64_t first_element() const;
  /// What lies in this part of some of the parameter's elements, from index `first` on, and its index in the part.
  std::pair<std::int64_t, std::span<float>> share_of(std::int64_t first, std::span<float> values) const;
  /// Hugging Face's name for the module that holds the tensor.
  std::string module() const { return names.front().substr(0, names.front().rfind('.')); }
};

/// How a family's files hold a parameter.
struct StoredWeight {
  /// The name that transformers saves it under, and then any others that files use. Copies must be equal.
  std::vector<std::string> names;
  bool transposed = false;  ///< The file has [in, out].
  /// For the weight or bias of a merged layer, in the order of its rows. Each segment's module takes the place of the
  /// layer's own in `names`: "attn.qkv_proj.bias" is stored as "attn.q_proj.bias", "attn.k_proj.bias" and so on.
  std::vector<RowSegment> segments;
  std::optional<StackPlace> stack;  ///< The parameters of a stack follow each other, and have no segments.
  bool stays_fp32 = false;          ///< Whatever the dtype of the others.

  /// The tensors of a parameter of this shape, in the order of its rows.
  std::vector<StoredPart> parts(const Shape& shape) const;
};

/// A module whose parameters the files hold under other names, or in another form.
class StoredApart {
 public:
  virtual ~StoredApart() = default;

  /// For the parameter "`module`.`member`". It gives one name.
  virtual StoredWeight stored(const std::string& module, const std::string& member, const FileLayout& layout) const = 0;
};

/// Gives a parameter the values of its parts, each from a reader of its own.
Initializer initializer_of(std::vector<std::pair<StoredPart, ReadValues>> sources);

}  // namespace fp8train
