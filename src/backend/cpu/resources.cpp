#include "backend/cpu/resources.hpp"

#include <fmt/core.h>
#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <limits>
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

std::optional<std::int64_t> number_in(const std::filesystem::path& file) {
  std::int64_t number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

/// From lines that start with a name and a number.
std::optional<std::int64_t> number_named(const std::filesystem::path& file, std::string_view wanted) {
  std::ifstream lines(file);
  std::string name;
  for (std::int64_t number = 0; lines >> name >> number;
       lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n'))
    if (name == wanted) return number;
  return std::nullopt;
}

std::optional<std::int64_t> memory_in(const std::filesystem::path& group) {
  const std::optional<std::int64_t> of_v2 = number_in(group / "memory.max");
  return of_v2 ? of_v2 : number_in(group / "memory.limit_in_bytes");
}

/// A group's usage includes its page cache.
std::optional<std::int64_t> memory_left_in(const std::filesystem::path& group) {
  const std::optional<std::int64_t> limit = memory_in(group);
  if (!limit) return std::nullopt;
  const std::optional<std::int64_t> of_v1 = number_in(group / "memory.usage_in_bytes");
  std::int64_t used = of_v1 ? *of_v1 : number_in(group / "memory.current").value_or(0);
  for (const std::string list : {"active_file", "inactive_file"})
    used -= number_named(group / "memory.stat", of_v1 ? "total_" + list : list).value_or(0);
  return *limit - std::clamp<std::int64_t>(used, 0, *limit);
}

/// Only v2 limits swap by itself.
std::optional<std::int64_t> swap_in(const std::filesystem::path& group) { return number_in(group / "memory.swap.max"); }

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

HostMemoryState host_memory_state(const std::filesystem::path& root) {
  const auto bytes_of = [&](std::string_view name, std::int64_t otherwise, std::optional<std::int64_t> limit) {
    const std::optional<std::int64_t> kibibytes = number_named(root / "proc/meminfo", name);
    const std::int64_t bytes = kibibytes ? *kibibytes << 10 : otherwise;
    return std::min(bytes, limit.value_or(bytes));
  };
  const std::int64_t total =
      bytes_of("MemTotal:", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_memory(root));
  return {.total = total,
          .available = bytes_of("MemAvailable:", total, tightest(root, "memory", memory_left_in)),
          .free_swap = bytes_of("SwapFree:", 0, tightest(root, "memory", swap_in))};
}

CoreSet allowed_cores(pid_t process) {
  CoreSet cores;
  std::array<cpu_set_t, CoreSet().size() / CPU_SETSIZE> mask{};
  if (sched_getaffinity(process, sizeof mask, mask.data()) != 0) return cores;
  for (std::size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET_S(core, sizeof mask, mask.data());
  return cores;
}

Sharing sharing_of(const CoreSet& mine, std::span<const CoreSet> on_node) {
  const auto overlapping = std::ranges::count_if(on_node, [&](const CoreSet& theirs) { return (mine & theirs).any(); });
  return {.mask = std::max(1, static_cast<int>(overlapping)), .quota = static_cast<int>(on_node.size())};
}

std::optional<std::string> idle_cores_warning(std::span<const CoreSet> on_node, const CoreSet& launcher) {
  CoreSet used;
  for (const CoreSet& cores : on_node) used |= cores;
  if (used.none() || 2 * used.count() >= launcher.count()) return std::nullopt;
  return fmt::format(
      "the launcher has bound this node's ranks to {} of its {} cores; to use all, give mpirun --bind-to none, or srun "
      "--cpus-per-task",
      used.count(), launcher.count());
}

int usable_cores(const Sharing& sharing) {
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return omp_get_max_threads();
  const int cores = omp_get_num_procs() / sharing.mask;
  const std::optional<int> quota = cgroup_cores();
  return std::max(1, quota ? std::min(cores, *quota / sharing.quota) : cores);
}

}  // namespace fp8train
