#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "support/files.hpp"

namespace fp8train::test {

/// An empty cache folder, in place of the user's for the length of a scope.
class OwnCacheFolder : public TempDir {
 public:
  OwnCacheFolder() {
    if (const char* value = std::getenv(kVariable)) before_ = value;
    setenv(kVariable, path().c_str(), 1);
  }
  ~OwnCacheFolder() { before_ ? setenv(kVariable, before_->c_str(), 1) : unsetenv(kVariable); }
  OwnCacheFolder(const OwnCacheFolder&) = delete;
  OwnCacheFolder& operator=(const OwnCacheFolder&) = delete;

 private:
  static constexpr const char* kVariable = "XDG_CACHE_HOME";
  std::optional<std::string> before_;
};

}  // namespace fp8train::test
