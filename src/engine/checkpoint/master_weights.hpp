#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "engine/checkpoint/checkpoint.hpp"
#include "fp8train/tensor.hpp"

namespace fp8train {

/// The trained weights of a checkpoint, for use without an Engine. Only the ranges asked for are ever in memory.
class MasterWeights {
 public:
  /// Reads every file once, to verify it. Throws DamagedCheckpointError, or another InputError.
  explicit MasterWeights(const std::filesystem::path& folder);
  ~MasterWeights();
  MasterWeights(const MasterWeights&) = delete;
  MasterWeights& operator=(const MasterWeights&) = delete;

  /// By parameter name. Frozen parameters are not in a checkpoint, and a tied one is there once.
  std::map<std::string, Shape> shapes() const;

  /// Reads the elements from row-major index `first` on, as Engine::read gave them. Several threads may read at once.
  /// Throws InputError for an unknown name.
  void read(const std::string& name, std::int64_t first, std::span<float> values) const;

 private:
  struct Impl;
  std::unique_ptr<const Impl> impl_;
};

}  // namespace fp8train
