#include "engine/checkpoint/system_calls.hpp"

#include <dlfcn.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <utility>

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

thread_local const std::function<int(const SystemCall&)>* active = nullptr;
thread_local bool sees_reads = false;

fs::path path_of(const char* path) { return path; }

fs::path path_of(int descriptor) {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

/// Asks the Interposer, if there is one, and then calls the C library's function of that name.
template <class Result, class Subject, class... Args>
Result interpose(const char* name, SystemCall::Kind kind, Subject subject, Args... args) {
  if (active != nullptr && (kind == SystemCall::Read) == sees_reads) {
    const SystemCall call{kind, path_of(subject)};
    const auto* before = std::exchange(active, nullptr);  // Its own calls pass.
    const int error = kind != SystemCall::Write || fs::is_regular_file(call.path) ? (*before)(call) : 0;
    active = before;
    if (error != 0) {
      errno = error;
      return -1;
    }
  }
  return reinterpret_cast<Result (*)(Args...)>(::dlsym(RTLD_NEXT, name))(args...);
}

}  // namespace

Interposer::Interposer(std::function<int(const SystemCall&)> before, Sees sees) : before_(std::move(before)) {
  active = &before_;
  sees_reads = sees == Sees::Reads;
}

Interposer::~Interposer() { active = nullptr; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" {

ssize_t write(int file, const void* bytes, size_t count) {
  return interpose<ssize_t>("write", SystemCall::Write, file, file, bytes, count);
}

ssize_t pread(int file, void* bytes, size_t count, off_t offset) {
  return interpose<ssize_t>("pread", SystemCall::Read, file, file, bytes, count, offset);
}

int fsync(int file) { return interpose<int>("fsync", SystemCall::Sync, file, file); }

int rename(const char* from, const char* to) noexcept {
  return interpose<int>("rename", SystemCall::Rename, to, from, to);
}

int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) noexcept {
  return interpose<int>("renameat2", SystemCall::Exchange, to, from_folder, from, to_folder, to, flags);
}

int unlinkat(int folder, const char* name, int flags) noexcept {
  return interpose<int>("unlinkat", SystemCall::Remove, name, folder, name, flags);
}

int flock(int file, int how) noexcept { return interpose<int>("flock", SystemCall::Lock, file, file, how); }

int remove(const char* path) noexcept { return interpose<int>("remove", SystemCall::Remove, path, path); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace fp8train::test
