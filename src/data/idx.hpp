// The IDX format: two zero bytes, a type, a number of dimensions, their big-endian lengths, and then the values.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace fp8train {

/// MNIST's largest file has 47 million.
inline constexpr std::int64_t kMaxIdxValues = std::int64_t{1} << 30;

struct IdxArray {
  std::vector<std::int64_t> shape;
  std::vector<std::uint8_t> values;
};

/// Reads a plain or gzipped file of unsigned bytes. Throws InputError unless it holds just what its header says.
IdxArray read_idx(const std::filesystem::path& path);

}  // namespace fp8train
