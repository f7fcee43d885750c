#include "diagnostics/selftest/verdicts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "diagnostics/selftest/build_id.hpp"
#include "fp8train/error.hpp"
#include "io/ascii.hpp"
#include "io/environment.hpp"
#include "io/files.hpp"

namespace fp8train::selftest {
namespace {

constexpr std::string_view kFailed = "failed: ";

std::string contents_if_any(const std::filesystem::path& file) try {
  return is_file(file) ? read_file(file) : "";
} catch (const Error&) {
  return "";
}

/// Such as "580.65.06". CUDA itself tells only which of its own versions the driver runs.
std::string driver_release() { return std::string(ascii::trim(contents_if_any("/sys/module/nvidia/version"))); }

}  // namespace

Verdicts::Verdicts(const std::filesystem::path& folder, std::string key) : key_(std::move(key)) {
  if (folder.empty() || key_.empty()) return;
  file_ = folder / fmt::format("{:016x}.txt", std::hash<std::string>()(key_));
  load();
}

Verdicts Verdicts::of(const GpuInfo& gpu) {
  const std::filesystem::path cache = user_cache_folder();
  const std::string build = build_id();
  std::string key = fmt::format("{} sm_{} {}, driver {} for CUDA {}, cuBLASLt {}, build {}", gpu.name, gpu.capability,
                                gpu.uuid, driver_release(), gpu.driver_version, cublaslt_version(), build);
  return {cache.empty() || build.empty() ? "" : cache / "fp8train" / "selftest", std::move(key)};
}

std::optional<std::string> Verdicts::find(std::string_view suite) const {
  const auto found = failures_.find(suite);
  return found == failures_.end() ? std::nullopt : std::optional(found->second);
}

void Verdicts::record(std::string_view suite, std::string failures) {
  std::ranges::replace(failures, '\n', ' ');
  failures_[std::string(suite)] = std::move(failures);
  if (file_.empty()) return;
  try {
    create_folder(file_.parent_path());
    write_file(file_, text());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next run checks again.
  }
}

std::string Verdicts::text() const {
  std::string lines = key_ + '\n';
  for (const auto& [suite, failures] : failures_) {
    lines += fmt::format("{}\t{}{}\n", suite, failures.empty() ? "passed" : kFailed, failures);
  }
  return lines;
}

void Verdicts::load() {
  const std::string stored = contents_if_any(file_);
  std::istringstream lines(stored.substr(std::min(key_.size() + 1, stored.size())));
  for (std::string suite, verdict; std::getline(lines, suite, '\t') && std::getline(lines, verdict);) {
    failures_[suite] = verdict.starts_with(kFailed) ? verdict.substr(kFailed.size()) : "";
  }
  // Only a file that this class would have written counts, so damage never reads as a pass.
  if (text() != stored) failures_.clear();
}

}  // namespace fp8train::selftest
