// Finding a manifest's pieces in its safetensors files.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/checkpoint/manifest.hpp"
#include "io/safetensors.hpp"

namespace fp8train::checkpoint {

/// The most elements that are on their way between a file and a device: 4 MiB in FP32.
inline constexpr std::int64_t kElementsAtOnce = 8192 * kStateBlockSize;

/// Some blocks of one field of a parameter, as they lie in a file.
struct StoredBlocks {
  BlockRange blocks;
  StoredTensor codes;
  StoredTensor scales;  ///< Without a file if the field has none.
};

/// Opens each file, which must have been verified, when it is first needed. A tensor that is not as the manifest says
/// throws DamagedCheckpointError.
class TensorFiles {
 public:
  /// The manifest must outlive this.
  TensorFiles(std::filesystem::path folder, const Manifest& manifest);

  const StoredTensors& open(const std::string& file);
  /// A vector of this dtype and, if one is given, length, which lies within its file.
  const StoredTensor& find(const std::string& file, const std::string& name, DType dtype,
                           std::optional<std::int64_t> length);
  /// The pieces of a parameter's field that hold any of `wanted`, in order. They keep their files open.
  std::vector<StoredBlocks> find(const std::string& parameter, std::size_t field, const BlockRange& wanted);

 private:
  std::filesystem::path folder_;
  const Manifest& manifest_;
  std::map<std::string, StoredTensors> open_;
};

}  // namespace fp8train::checkpoint
