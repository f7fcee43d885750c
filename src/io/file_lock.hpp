#pragma once

#include <cstdint>
#include <filesystem>

namespace fp8train {

/// An exclusive flock, which the system lets go when its process ends, however that happens.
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

}  // namespace fp8train
