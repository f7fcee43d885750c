// Writing GGUF, llama.cpp's format, in version 3: typed keys, a table of tensors, and then their elements.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "fp8train/tensor.hpp"
#include "io/files.hpp"

namespace fp8train::gguf {

/// With ggml's numbers.
enum class TensorType : std::uint8_t { F32 = 0, F16 = 1, Q8 = 8, BF16 = 30 };

/// Q8, which ggml calls Q8_0, divides a row into blocks of this many signed bytes, each after its scale in F16.
inline constexpr std::int64_t kQ8Block = 32;

using Value = std::variant<std::uint32_t, float, bool, std::string, std::vector<std::int32_t>, std::vector<float>,
                           std::vector<bool>, std::vector<std::string>>;
using Metadata = std::map<std::string, Value>;

struct TensorInfo {
  std::string name;
  Shape shape;  ///< Row-major. The file lists the sides in reverse.
  TensorType type = TensorType::F32;
};

/// Streams a file's tensors in the order in which they are listed. The file appears only on commit().
class Writer {
 public:
  Writer(const std::filesystem::path& path, const Metadata& metadata, std::vector<TensorInfo> tensors);

  /// Appends whole rows of one tensor, rounded to nearest. Throws RangeError for a value that its type cannot hold.
  void write(std::span<const float> rows);
  void commit();

 private:
  std::filesystem::path path_;
  AtomicFile file_;
  std::vector<TensorInfo> tensors_;
  std::size_t current_ = 0;
  std::int64_t written_ = 0;  ///< Elements of the current tensor.
};

}  // namespace fp8train::gguf
