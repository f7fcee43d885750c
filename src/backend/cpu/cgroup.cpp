#include "backend/cpu/cgroup.hpp"

#include <algorithm>
#include <fstream>
#include <string>

#include "kernels/common/config.hpp"

namespace fp8train {
namespace {

/// A group without a limit has the quota "max" in v2 and -1 in v1.
std::optional<int> cores_in(const std::filesystem::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(ceil_div(quota, period));
}

std::optional<std::int64_t> memory_in(const std::filesystem::path& group) {
  for (const char* file : {"memory.max", "memory.limit_in_bytes"})
    if (std::int64_t bytes = 0; std::ifstream(group / file) >> bytes) return bytes;
  return std::nullopt;
}

template <class T>
std::optional<T> tightest(const std::filesystem::path& root, const std::string& controller,
                          std::optional<T> (*limit_in)(const std::filesystem::path&)) {
  std::optional<T> least;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is id:controllers:path. The line of v2 names no controller.
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / controllers;
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const std::optional<T> limit = limit_in(mount / group)) least = std::min(*limit, least.value_or(*limit));
      if (group.empty()) break;
    }
  }
  return least;
}

}  // namespace

std::optional<int> cgroup_cores(const std::filesystem::path& root) { return tightest(root, "cpu", cores_in); }

std::optional<std::int64_t> cgroup_memory(const std::filesystem::path& root) {
  return tightest(root, "memory", memory_in);
}

}  // namespace fp8train
