// Stands between this program and the C library's calls on files, to watch them or make them fail.
#pragma once

#include <filesystem>
#include <functional>

namespace fp8train::test {

struct SystemCall {
  enum Kind { Write, Sync, Rename, Exchange, Remove, Lock, Read };

  Kind kind;
  std::filesystem::path path;  ///< For Rename and Exchange, the destination.
};

/// While one lives, `before` sees each such call of this thread, and returns 0 to let it through or an errno.
/// Writes to anything but a regular file pass unseen.
class Interposer {
 public:
  enum class Sees { Changes, Reads };

  explicit Interposer(std::function<int(const SystemCall&)> before, Sees sees = Sees::Changes);
  ~Interposer();
  Interposer(const Interposer&) = delete;
  Interposer& operator=(const Interposer&) = delete;

 private:
  std::function<int(const SystemCall&)> before_;
};

}  // namespace fp8train::test
