// A checkpoint's folder appears whole and disappears whole, wherever the process is killed. Nothing here is
// collective: one rank does it. Failures throw Error.
#pragma once

#include <filesystem>

#include "fp8train/engine.hpp"

namespace fp8train {

/// Removes a checkpoint, if there is one. Throws InputError for any other folder.
void remove_checkpoint(const std::filesystem::path& folder);

/// Clears up after the saves and removals in `parent` that were killed, and puts back a checkpoint that one of them
/// had set aside. Call it before listing checkpoints, while no one else saves there.
void clear_checkpoint_leftovers(const std::filesystem::path& parent);

namespace checkpoint {

/// Where to read `folder` from: itself or, after a save was killed while replacing it, where it was set aside.
/// Throws InputError if there is no such folder.
std::filesystem::path locate(const std::filesystem::path& folder);

/// A hidden folder that takes its real name on commit(), and is removed otherwise.
class StagedFolder {
 public:
  /// Creates the parents. Throws InputError if `folder` exists, and is neither empty nor a checkpoint.
  explicit StagedFolder(const std::filesystem::path& folder);
  ~StagedFolder();
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  const std::filesystem::path& path() const { return staged_; }

  /// The files must be synced already.
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path staged_;
};

}  // namespace checkpoint
}  // namespace fp8train
