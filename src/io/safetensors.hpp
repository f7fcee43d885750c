// The safetensors format: eight bytes of header length, a JSON header, and then the tensors' bytes end to end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/stored_tensor.hpp"

namespace fp8train {

/// Reads and checks a file's header. Throws InputError unless its tensors exactly fill the rest of the file.
StoredTensors open_safetensors(const std::filesystem::path& path);

struct TensorDescription {
  std::string name;
  Shape shape;
  DType dtype = DType::F32;  ///< F32, BF16, F16 or E4M3.
};

/// How the format spells F32, BF16, F16, E4M3 or U8. Throws UsageError for any other.
std::string_view safetensors_dtype(DType dtype);

/// All that comes before the bytes of these tensors, which may have any of those dtypes.
std::string safetensors_prefix(const std::vector<TensorDescription>& tensors);

/// Streams tensors into a file, which appears on commit(). It has the metadata that transformers asks for.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const std::filesystem::path& path, std::vector<TensorDescription> tensors);

  /// Takes the next elements, in the order of `tensors`, and rounds them to nearest. Throws Error for a finite value
  /// that would become infinite; E4M3 saturates.
  void write(std::span<const float> values);
  /// Throws UsageError if elements are missing.
  void commit();

 private:
  void skip_finished_tensors();

  std::filesystem::path path_;
  std::vector<TensorDescription> tensors_;
  AtomicFile file_;
  std::size_t current_ = 0;
  std::int64_t written_ = 0;  ///< Elements of the current tensor.
};

}  // namespace fp8train
