// Which folders are checkpoints, and so may be replaced or removed. Nothing here is collective: one rank does it.
#pragma once

#include <filesystem>

#include "fp8train/engine.hpp"

namespace fp8train {

/// Removes a checkpoint, if there is one. Throws InputError for any other folder.
void remove_checkpoint(const std::filesystem::path& folder);

namespace checkpoint {

/// Where to read `folder` from: itself or, after a save was killed while replacing it, where it was set aside.
/// Throws InputError if there is no such folder.
std::filesystem::path locate(const std::filesystem::path& folder);

/// The folder's absolute path without links. Throws InputError if it exists, and is neither empty nor a checkpoint.
std::filesystem::path replaceable(const std::filesystem::path& folder);

}  // namespace checkpoint
}  // namespace fp8train
