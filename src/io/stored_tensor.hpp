// Tensors that lie in a file of any format, and are read piece by piece.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "fp8train/tensor.hpp"
#include "io/files.hpp"

namespace fp8train {

struct StoredFloatType {
  std::string_view name;  ///< As safetensors spells it.
  DType dtype;
};

inline constexpr std::array<StoredFloatType, 4> kStoredFloatTypes = {
    {{"F32", DType::F32}, {"BF16", DType::BF16}, {"F16", DType::F16}, {"F8_E4M3", DType::E4M3}}};

std::optional<DType> float_dtype(std::string_view name);

/// How a tensor's elements lie in its file. Only a pickle has the last two.
enum class StoredLayout { RowMajor, ColumnMajor, Scattered };

/// A tensor in a file, which it keeps open. Only the ranges asked for are ever in memory.
struct StoredTensor {
  std::string name;
  std::string dtype_name;  ///< As the format spells it, such as "BF16".
  Shape shape;
  std::int64_t numel = 0;
  std::shared_ptr<const ByteSource> file;
  std::int64_t offset = 0;  ///< Of the first element, in `file`.
  StoredLayout layout = StoredLayout::RowMajor;

  /// F32, BF16, F16 or E4M3. Throws InputError for any other.
  DType dtype() const;

  /// The tensor at an index of the first dimension.
  StoredTensor at(std::int64_t index) const;

  /// Reads the elements from row-major index `first` on. Several threads may read at once.
  /// Throws InputError if they are scattered.
  void read(std::int64_t first, std::span<float> values) const;
  /// The same for the transpose of a matrix.
  void read_transposed(std::int64_t first, std::span<float> values) const;
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// Throws InputError for the text that a clone without Git LFS has in place of a large file.
void refuse_lfs_pointer(const ByteSource& file);
[[noreturn]] void fail_cut_off(const ByteSource& file, std::uint64_t needed);
[[noreturn]] void fail_malformed(const ByteSource& file, std::string_view problem);

}  // namespace fp8train
