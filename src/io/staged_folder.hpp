// Folders that appear complete and disappear complete, wherever the process is killed. One process at a time may
// write under a name. A path's last part is taken as it is, even if it is a link. Failures throw Error.
#pragma once

#include <filesystem>

namespace fp8train {

/// A hidden folder that takes its real name on publish(), and is removed otherwise.
class StagedFolder {
 public:
  /// Creates the parents, and clears up after earlier attempts at this name that were killed.
  explicit StagedFolder(const std::filesystem::path& destination);
  ~StagedFolder();
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  const std::filesystem::path& path() const { return staged_; }

  /// Replaces whatever has the destination's name. The files must be synced already.
  void publish();

 private:
  std::filesystem::path destination_;
  std::filesystem::path staged_;
};

/// Where to read `folder` from: itself or, if a process was killed while replacing it, where that had set it aside.
std::filesystem::path find_published(const std::filesystem::path& folder);

/// Removes a folder, if there is one. It loses its name before it loses a file.
void remove_published(const std::filesystem::path& folder);

/// Clears up after every publication and removal in `parent` that was killed, and puts back what one had set aside.
void clear_staging_leftovers(const std::filesystem::path& parent);

}  // namespace fp8train
