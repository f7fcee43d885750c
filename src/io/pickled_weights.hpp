// A state dict as torch.save writes it: a pickle that describes tensors as views of storages, and the storages' bytes.
#pragma once

#include <filesystem>

#include "io/stored_tensor.hpp"

namespace fp8train {

/// Reads the ZIP form, or the stream from before PyTorch 1.6. Runs nothing, and keeps no values in memory.
/// Throws InputError unless the file holds a dict of tensors, each of which lies within its storage.
StoredTensors open_pickled_weights(const std::filesystem::path& path);

}  // namespace fp8train
