// Locks between processes.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace fp8train {

/// Identifies the running kernel, within which flocks are certain to work. Empty if it is unknown.
std::string boot_id();

/// An exclusive flock, which the system releases when its process ends, however that happens.
class FileLock {
 public:
  /// An existing file may not be a link.
  enum class On : std::uint8_t { CreatedFile, ExistingFile };

  /// Takes the lock if it is free.
  FileLock(const std::filesystem::path& path, On target);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  /// Neither is true where the path cannot be opened, or its file system has no locks.
  bool is_held() const { return is_held_; }
  bool is_busy() const { return is_busy_; }
  /// Open for reading and writing, or negative if that failed.
  int descriptor() const { return descriptor_; }

  /// If it is busy, waits for it and takes it.
  void wait();

 private:
  void lock(int flags);

  int descriptor_;
  bool is_held_ = false;
  bool is_busy_ = false;
};

/// The right to write in a folder, which one process has at a time and loses when it ends, however that happens.
///
/// A flock settles it between the processes of one machine. Cluster file systems often have none, or one that other
/// machines do not see, so the holder also keeps rewriting the lock file. A file that stops changing has no holder.
class FolderLock {
 public:
  static constexpr std::chrono::milliseconds kHeartbeat{2000};

  /// Creates the folder, which goes again with the lock if nothing was written in it. Throws InputError if another
  /// holds it or it cannot be written. Where a flock cannot tell that an earlier holder is gone, it waits ten
  /// heartbeats.
  explicit FolderLock(const std::filesystem::path& folder, std::chrono::milliseconds heartbeat = kHeartbeat);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  /// Tells this lock from all others.
  const std::string& id() const { return id_; }
  /// Whether the lock with that id is seen in `folder`, as it is only on a file system that its holder shares.
  static bool is_seen_in(const std::filesystem::path& folder, const std::string& id);

 private:
  struct NewFolders {
    explicit NewFolders(const std::filesystem::path& folder);
    ~NewFolders();
    NewFolders(const NewFolders&) = delete;
    NewFolders& operator=(const NewFolders&) = delete;

    std::vector<std::filesystem::path> paths;  ///< Innermost first.
  };

  bool take_over(std::chrono::milliseconds heartbeat) const;
  bool write_heartbeat(std::uint64_t count) const;

  std::filesystem::path file_;
  NewFolders new_folders_;
  std::string id_;
  std::optional<FileLock> flock_;
  std::jthread heartbeat_thread_;
};

}  // namespace fp8train
