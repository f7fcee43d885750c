// The limits that a container or a batch scheduler sets on this process. Each is the tightest of its cgroup (v1 or v2)
// and that group's ancestors. `root` holds proc/ and sys/.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace fp8train {

/// The CPU quota, rounded up to whole cores.
std::optional<int> cgroup_cores(const std::filesystem::path& root = "/");

/// The memory limit in bytes. For none, v1 gives a number near 2^63.
std::optional<std::int64_t> cgroup_memory(const std::filesystem::path& root = "/");

}  // namespace fp8train
