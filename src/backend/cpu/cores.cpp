#include "backend/cpu/cores.hpp"

#include <fmt/core.h>
#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#include "backend/cpu/cgroup.hpp"

namespace fp8train {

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
