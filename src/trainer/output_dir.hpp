// The folder that a run writes to.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "io/lock.hpp"
#include "trainer/resume.hpp"

namespace fp8train::trainer {

/// False if either is absent.
bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second);

/// Whether a folder has a model's weights.
bool holds_model(const std::filesystem::path& folder);

/// The room on a folder's disk, if it says.
std::optional<std::int64_t> free_bytes(const std::filesystem::path& folder);

/// Keeps other runs out of output_dir while it lives. Rank 0 alone has one. Until begin(), it changes nothing there but
/// what a killed save has left.
class OutputDir {
 public:
  /// Throws InputError if the folder cannot be written, is in use, or has a file that no run may replace.
  explicit OutputDir(const RunConfig& config);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path metrics_file() const;
  const FolderLock& lock() const { return *lock_; }

  /// What the folder holds, and any checkpoint that the config names. It changes nothing.
  FolderState read_state(const RunConfig& config) const;

  /// Throws InputError if the disk lacks room for a model of this size.
  void require_room(std::int64_t bytes) const;

  /// Replaces the settings and the summary of an earlier run. Its model stays until a new one is saved.
  void begin(const RunConfig& resolved) const;
  /// Marks the run as finished.
  void write_summary(std::string_view text) const;

 private:
  void refuse_other_files(const RunConfig& config) const;

  std::string where_;  ///< Opens a message about the output_dir key.
  std::filesystem::path path_;
  std::optional<FolderLock> lock_;
};

}  // namespace fp8train::trainer
