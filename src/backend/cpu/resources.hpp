// The host's cores and memory that this process may use.
#pragma once

#include <sys/types.h>

#include <bitset>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace fp8train {

// ---- The limits that a container or a batch scheduler sets. Each is the tightest of this process's cgroup (v1 or v2)
// and that group's ancestors. `root` holds proc/ and sys/.

/// The CPU quota, rounded up to whole cores.
std::optional<int> cgroup_cores(const std::filesystem::path& root = "/");

/// The memory limit in bytes. For none, v1 gives a number near 2^63.
std::optional<std::int64_t> cgroup_memory(const std::filesystem::path& root = "/");

// ---- Memory

/// In bytes, within the limits of this process's cgroups.
struct HostMemoryState {
  std::int64_t total = 0;
  std::int64_t available = 0;  ///< Without swapping. The page cache counts, since it gives way.
  std::int64_t free_swap = 0;
};

HostMemoryState host_memory_state(const std::filesystem::path& root = "/");

// ---- Cores

using CoreSet = std::bitset<4096>;

/// The affinity mask of a process, or of this one. Empty if it cannot be read.
CoreSet allowed_cores(pid_t process = 0);

/// How many processes divide something up, this one included.
struct Sharing {
  int mask = 1;
  int quota = 1;
};

/// `on_node` has the mask of each rank on this node.
Sharing sharing_of(const CoreSet& mine, std::span<const CoreSet> on_node);

/// Set if those ranks are bound to under half of the cores that their launcher may use.
std::optional<std::string> idle_cores_warning(std::span<const CoreSet> on_node, const CoreSet& launcher);

/// OMP_NUM_THREADS if it is set; otherwise this process's share of its affinity mask, within that of its cgroup's
/// quota.
int usable_cores(const Sharing& sharing = {});

}  // namespace fp8train
