// The weight files of a model's folder: one file, or shards and their index.
#pragma once

#include <filesystem>
#include <vector>

#include "io/safetensors.hpp"

namespace fp8train {

class ModelFiles;

/// Opens model.safetensors or, as transformers does only without one, the shards that the index names.
/// Without either, it does the same for pytorch_model.bin.
StoredTensors open_weights(const ModelFiles& files);

/// The index and numbered shards that a folder has. Other readers might prefer them to a newer model.safetensors.
std::vector<std::filesystem::path> shard_files(const std::filesystem::path& folder);

}  // namespace fp8train
