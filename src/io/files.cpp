#include "io/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <system_error>
#include <utility>

#include "core/check.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kReadChunk = 1 << 16;
constexpr mode_t kFileMode = 0666;  // Before the umask.
constexpr std::string_view kTemporarySuffix = ".incomplete";

template <class ErrorType>
[[noreturn]] void fail_with_errno(const fs::path& path, std::string_view action) {
  const int error = errno;
  const std::string message =
      fmt::format("{}: cannot {}: {}", path.string(), action, std::generic_category().message(error));
  if (error == ENOSPC || error == EDQUOT) throw DiskFullError(message);
  throw ErrorType(message);
}

std::string_view advice_for(mode_t mode) {
  if (S_ISFIFO(mode)) return " but a pipe, which can be read only once; save what it gives to a file, and name that";
  return S_ISDIR(mode) ? " but a folder; name a file in it" : "";
}

fs::path folder_of(const fs::path& file) { return file.has_parent_path() ? file.parent_path() : "."; }

std::string temporary_prefix(const fs::path& file) { return "." + file.filename().string() + "."; }

}  // namespace

std::string ByteSource::read_string(std::int64_t offset, std::int64_t count) const {
  std::string bytes(std::min(count, size() - offset), '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// O_NONBLOCK keeps a pipe without a writer from hanging the call; it means nothing to a regular file.
InputFile::InputFile(fs::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_with_errno<InputError>(path_, "read it");
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail<InputError>("{}: cannot read it: not a regular file{}", path_.string(), advice_for(status.st_mode));
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::read(std::int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno<InputError>(path_, "read it");
    if (count == 0) fail<InputError>("{}: the file ends early, at byte {}", path_.string(), offset);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

int InputFile::duplicate_descriptor() const {
  const int descriptor = ::fcntl(descriptor_, F_DUPFD_CLOEXEC, 0);
  if (descriptor < 0) fail_with_errno<InputError>(path_, "read it");
  return descriptor;
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type() != fs::file_type::not_found;
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    names.push_back(entry->path().filename().string());
  return names;
}

std::string read_start(const fs::path& path, std::int64_t count) { return InputFile(path).read_string(0, count); }

std::string read_file(const fs::path& path, std::size_t max_bytes) {
  const auto close = [](std::FILE* open) { std::fclose(open); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  if (!file) fail_with_errno<InputError>(path, "read it");
  const auto within_limit = [&](std::uintmax_t size) {
    if (size > max_bytes)
      fail<InputError>("{}: too large; the limit for this file is {} bytes", path.string(), max_bytes);
    return size;
  };
  std::string content;
  std::error_code unknown_size;
  if (const auto size = fs::file_size(path, unknown_size); !unknown_size) content.reserve(within_limit(size));
  std::array<char, kReadChunk> chunk;
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    within_limit(content.size() + count);
    content.append(chunk.data(), count);
  }
  if (std::ferror(file.get()) != 0) fail_with_errno<InputError>(path, "read it");
  return content;
}

AtomicFile::AtomicFile(fs::path path, Unfinished unfinished) : path_(std::move(path)), unfinished_(unfinished) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
  if (unfinished == Unfinished::Resume) {
    temporary_ = fs::path(path_) += kTemporarySuffix;
    descriptor_ = ::open(temporary_.c_str(), kFlags, kFileMode);
  } else {
    // A random name, since processes on several machines may share the folder and a process id.
    std::random_device random;
    do {
      temporary_ = folder_of(path_) / fmt::format("{}{:08x}{}", temporary_prefix(path_), random(), kTemporarySuffix);
      descriptor_ = ::open(temporary_.c_str(), kFlags | O_EXCL, kFileMode);
    } while (descriptor_ < 0 && errno == EEXIST);
  }
  if (descriptor_ < 0) fail_with_errno<Error>(path_, "write it");
}

AtomicFile::~AtomicFile() {
  const bool kept = unfinished_ == Unfinished::Resume && size() > 0;
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty() && !kept) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno<Error>(path_, "write it");
    bytes = bytes.subspan(count);
  }
}

std::int64_t AtomicFile::size() const { return std::max<std::int64_t>(::lseek(descriptor_, 0, SEEK_END), 0); }

void AtomicFile::clear() {
  if (::ftruncate(descriptor_, 0) != 0) fail_with_errno<Error>(path_, "write it");
}

void AtomicFile::commit() {
  if (::fsync(descriptor_) != 0 || ::close(std::exchange(descriptor_, -1)) != 0 ||
      ::rename(temporary_.c_str(), path_.c_str()) != 0)
    fail_with_errno<Error>(path_, "write it");
  temporary_.clear();
  sync_folder(folder_of(path_));
}

void AtomicFile::remove_leftovers(const fs::path& path) {
  const std::string prefix = temporary_prefix(path);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_of(path), ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(prefix) && name.ends_with(kTemporarySuffix)) fs::remove(entry.path(), ignored);
  }
}

void write_file(const fs::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

void create_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  errno = error.value();
  if (error) fail_with_errno<Error>(path, "create the folder");
}

void sync_folder(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  const int error = ::fsync(descriptor) == 0 ? 0 : errno;
  ::close(descriptor);
  errno = error;
  // Any other error says that the file system does not sync folders.
  if (error == EIO || error == ENOSPC || error == EDQUOT) fail_with_errno<Error>(path, "write it");
}

void rename_path(const fs::path& from, const fs::path& to) {
  const std::string action = fmt::format("rename it to {}", to.string());
  if (::rename(from.c_str(), to.c_str()) != 0) fail_with_errno<Error>(from, action);
}

void remove_file(const fs::path& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail_with_errno<Error>(path, "remove it");
}

std::filesystem::path with_home(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail<InputError>("has a path with a null character");
  if (path == "~" || path.starts_with("~/")) {
    const char* home = std::getenv("HOME");
    if (home == nullptr || *home == '\0') fail<InputError>("starts with ~, but HOME is not set");
    return home + path.substr(1);
  }
  if (const std::size_t slash = path.find('/'); path.starts_with('~') && slash != std::string::npos)
    fail<InputError>("starts with {}, but only ~/ stands for a home folder; write the full path",
                     path.substr(0, slash));
  return path;
}

std::filesystem::path with_home(const std::string& path, std::string_view subject) try {
  return with_home(path);
} catch (const InputError& error) {
  fail<InputError>("{} {}", subject, error.what());
}

bool stays_inside_folder(std::string_view name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string_view::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

std::shared_ptr<const MappedFile> MappedFile::open(const std::filesystem::path& path) {
  auto file = std::make_shared<MappedFile>();
  file->descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status {};
  if (file->descriptor_ < 0 || ::fstat(file->descriptor_, &status) != 0) return nullptr;
  ::flock(file->descriptor_, LOCK_SH | LOCK_NB);
  void* address = ::mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file->descriptor_, 0);
  if (address == MAP_FAILED) return nullptr;
  file->bytes_ = {static_cast<unsigned char*>(address), static_cast<std::size_t>(status.st_size)};
  return file;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
  if (descriptor_ >= 0) ::close(descriptor_);
}

void MappedFile::release(std::span<const unsigned char> part) const {
  ::madvise(bytes_.data() + (part.data() - bytes_.data()), part.size(), MADV_DONTNEED);
}

}  // namespace fp8train
