// Scalars in the files that TensorBoard reads.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>

namespace fp8train::report {

struct Scalar {
  std::string tag;
  double value = 0;
};

/// One process's events. Each is flushed at once, and a failure to write it throws Error.
class EventFile {
 public:
  /// Begins a new file, which tells readers to drop the steps after `last_step` that earlier files have. If that is 0,
  /// it removes this program's earlier files.
  EventFile(const std::filesystem::path& folder, std::int64_t last_step);

  /// Steps must not decrease. Values are stored as floats.
  void add(std::int64_t step, std::span<const Scalar> scalars);

 private:
  void append(std::string_view event);

  std::filesystem::path path_;
  std::ofstream file_;
};

/// The CRC-32C of some bytes, rotated and offset as TFRecord files store it.
std::uint32_t masked_crc(std::string_view bytes);

}  // namespace fp8train::report
