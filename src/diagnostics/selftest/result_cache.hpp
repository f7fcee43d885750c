// What earlier runs found out about a GPU's kernels.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "backend/cuda/cuda_backend.hpp"

namespace fp8train::selftest {

/// The result of each suite, kept in one small file for each key. A file that is missing, damaged or cannot be
/// written is no error: it only leaves suites without a result.
class ResultCache {
 public:
  /// `key` names everything that the results depend on, in one line. If it or `folder` is empty, nothing is kept.
  ResultCache(const std::filesystem::path& folder, std::string key);

  /// Those of this card, driver, cuBLASLt and binary, in the user's cache folder.
  static ResultCache of(const GpuInfo& gpu);

  /// What failed, which is empty if the suite passed; nothing if there is no result.
  std::optional<std::string> find(std::string_view suite) const;
  void record(std::string_view suite, std::string failures);

  const std::filesystem::path& file() const { return file_; }

 private:
  void load();
  std::string text() const;

  std::string key_;
  std::filesystem::path file_;
  std::map<std::string, std::string, std::less<>> failures_;
};

/// The linker's hash of the program or shared library that holds fp8train, in hexadecimal. Empty if it has none.
std::string build_id();

}  // namespace fp8train::selftest
