#include "engine/ranks.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>

#include "backend/cpu/cores.hpp"
#include "core/check.hpp"

namespace fp8train {

CoreShare share_cores(MpiCommunicator& ranks) {
  const CoreSet mine = allowed_cores();
  const std::vector<CoreSet> all = ranks.all_gather_value("sharing out the cores", mine);
  std::vector<CoreSet> on_node;
  for (const int rank : ranks.neighbours()) on_node.push_back(all[rank]);
  // OpenMP's own binding narrows the mask to that of the first thread.
  const bool mask_tells = std::getenv("OMP_PROC_BIND") == nullptr && std::getenv("OMP_PLACES") == nullptr;
  return {usable_cores(sharing_of(mine, on_node)), static_cast<int>(mine.count()),
          mask_tells ? idle_cores_warning(on_node, allowed_cores(getppid())) : std::nullopt};
}

void check_devices(MpiCommunicator& ranks, const std::string& gpu_uuid) {
  const std::vector<std::string> uuids = ranks.all_gather("comparing devices", gpu_uuid);
  const auto kind_of = [&](int rank) { return uuids[rank].empty() ? "the CPU" : "a GPU"; };
  std::map<std::string, int> users;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (uuids[rank].empty() != uuids[0].empty()) {
      fail<InputError>("device: {} would use {} and {} {}; 'device: cuda' shows why one has no GPU", ranks.name_of(0),
                       kind_of(0), ranks.name_of(rank), kind_of(rank));
    }
    if (const auto [user, is_first] = users.emplace(uuids[rank], rank); !is_first && !uuids[rank].empty()) {
      fail<InputError>(
          "device: {} and {} would share a GPU; start one rank for each GPU (with srun, add --gpu-bind=none), or set "
          "'device: cpu'",
          ranks.name_of(user->second), ranks.name_of(rank));
    }
  }
}

std::vector<std::string> merge_warnings(MpiCommunicator& ranks, const std::vector<std::string>& mine) {
  std::string joined;
  for (const std::string& warning : mine) joined += warning + '\0';
  std::map<std::string, std::vector<int>> ranks_with;
  int rank = 0;
  for (const std::string& theirs : ranks.all_gather("collecting warnings", joined)) {
    std::istringstream parts(theirs);
    for (std::string warning; std::getline(parts, warning, '\0');) ranks_with[warning].push_back(rank);
    ++rank;
  }
  std::vector<std::string> merged;
  merged.reserve(ranks_with.size());
  for (const auto& [warning, those] : ranks_with) {
    merged.push_back(std::ssize(those) == ranks.size() ? warning : ranks.name_of(those.front()) + ": " + warning);
  }
  return merged;
}

}  // namespace fp8train
