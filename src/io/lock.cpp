#include "io/lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <random>
#include <system_error>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/files.hpp"

namespace fp8train {
namespace {

constexpr mode_t kLockMode = 0666;  // Before the umask.

int open_to_lock(const std::filesystem::path& path, FileLock::On target) {
  return ::open(path.c_str(), O_RDWR | O_CLOEXEC | (target == FileLock::On::CreatedFile ? O_CREAT : O_NOFOLLOW),
                kLockMode);
}

namespace fs = std::filesystem;

constexpr std::string_view kFolderLockFile = ".fp8train.lock";
constexpr int kMissedBeats = 10;

/// Empty if it cannot be read. Opening it anew gets past the cache of a network file system.
std::string lock_text(const fs::path& file) try {
  constexpr std::size_t kMostBytes = 4096;
  return read_file(file, kMostBytes);
} catch (const InputError&) {
  return "";
}

[[noreturn]] void fail_to_lock(const fs::path& folder) {
  fail<InputError>("cannot write in {}: {}", folder.string(), std::generic_category().message(errno));
}

/// Returns false if it was there already.
bool create_lock_file(const fs::path& file) {
  const int descriptor = ::open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kLockMode);
  if (descriptor < 0 && errno != EEXIST) fail_to_lock(file.parent_path());
  return descriptor >= 0 && ::close(descriptor) == 0;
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

std::string boot_id() { return std::string(ascii::trim(lock_text("/proc/sys/kernel/random/boot_id"))); }

FolderLock::NewFolders::NewFolders(const fs::path& folder) {
  for (fs::path part = folder; !is_taken(part); part = part.parent_path()) paths.push_back(part);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail<InputError>("cannot create the folder {}: {}", folder.string(), error.message());
}

FolderLock::NewFolders::~NewFolders() {
  for (const fs::path& folder : paths) ::rmdir(folder.c_str());
}

FolderLock::FolderLock(const fs::path& folder, std::chrono::milliseconds heartbeat)
    : file_(fs::absolute(folder) / kFolderLockFile),
      new_folders_(file_.parent_path()),
      id_(fmt::format("{}{:08x}{:08x}", boot_id(), std::random_device()(), std::random_device()())) {
  const bool is_new = create_lock_file(file_);
  flock_.emplace(file_, FileLock::On::ExistingFile);
  if (flock_->descriptor() < 0 && errno != ENOENT) fail_to_lock(folder);
  struct stat status {};
  const bool just_released = ::fstat(flock_->descriptor(), &status) != 0 || status.st_nlink == 0;
  if (flock_->is_busy() || just_released || (!is_new && !take_over(heartbeat)))
    fail<InputError>("another run is using {}; wait for it or choose another folder", folder.string());
  if (!write_heartbeat(0)) {
    const int error = errno;
    ::unlink(file_.c_str());
    errno = error;
    fail_to_lock(folder);
  }
  heartbeat_thread_ = std::jthread([this, heartbeat](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    for (std::uint64_t count = 1; !never.wait_for(lock, stop, heartbeat, [&] { return stop.stop_requested(); });
         ++count)
      write_heartbeat(count);
  });
}

FolderLock::~FolderLock() {
  heartbeat_thread_ = {};
  ::unlink(file_.c_str());
}

bool FolderLock::is_seen_in(const fs::path& folder, const std::string& id) {
  return lock_text(folder / kFolderLockFile).starts_with(id);
}

bool FolderLock::take_over(std::chrono::milliseconds heartbeat) const {
  const std::string found = lock_text(file_);
  if (const std::string kernel = boot_id(); flock_->is_held() && !kernel.empty() && found.starts_with(kernel))
    return true;
  for (int missed = 0; missed < kMissedBeats; ++missed) {
    std::this_thread::sleep_for(heartbeat);
    if (lock_text(file_) != found) return false;
  }
  // Of two that come this far together, the later one stays.
  if (!write_heartbeat(0)) fail_to_lock(file_.parent_path());
  std::this_thread::sleep_for(heartbeat);
  return lock_text(file_).starts_with(id_);
}

/// In place and at one length, so that a full disk does not stop it.
bool FolderLock::write_heartbeat(std::uint64_t count) const {
  const std::string text = fmt::format("{} {:016x}\n", id_, count);
  const int descriptor = flock_->descriptor();
  return ::pwrite(descriptor, text.data(), text.size(), 0) == std::ssize(text) &&
         (::fdatasync(descriptor) == 0 || errno == EINVAL);  // EINVAL: the file system cannot sync.
}

}  // namespace fp8train
