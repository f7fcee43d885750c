#include "io/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

namespace fp8train {
namespace {

int open_to_lock(const std::filesystem::path& path, FileLock::On target) {
  constexpr mode_t kLockMode = 0666;  // Before the umask.
  return ::open(path.c_str(), O_RDWR | O_CLOEXEC | (target == FileLock::On::CreatedFile ? O_CREAT : O_NOFOLLOW),
                kLockMode);
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& path, On target) : descriptor_(open_to_lock(path, target)) {
  if (descriptor_ >= 0) lock(LOCK_NB);
}

FileLock::~FileLock() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void FileLock::wait() {
  if (is_busy_) lock(0);
}

void FileLock::lock(int flags) {
  do {
    is_held_ = ::flock(descriptor_, LOCK_EX | flags) == 0;
  } while (!is_held_ && errno == EINTR);
  is_busy_ = !is_held_ && errno == EWOULDBLOCK;
}

}  // namespace fp8train
