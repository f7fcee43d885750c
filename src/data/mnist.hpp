// MNIST: downloading its files, and reading them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "fp8train/mnist.hpp"
#include "hub/hub.hpp"

namespace fp8train {

/// MNIST's largest file has 47 million.
inline constexpr std::int64_t kMaxIdxValues = std::int64_t{1} << 30;

struct IdxArray {
  std::vector<std::int64_t> shape;
  std::vector<std::uint8_t> values;
};

/// Reads a plain or gzipped IDX file of unsigned bytes: two zero bytes, a type, a number of dimensions, their
/// big-endian lengths, and then the values. Throws InputError unless it holds just what its header says.
IdxArray read_idx(const std::filesystem::path& path);

/// Downloads what the cache lacks of MNIST, from FP8TRAIN_MNIST_MIRROR if that is set, and returns the folder.
std::filesystem::path fetch_mnist(const HubOptions& options);

}  // namespace fp8train
