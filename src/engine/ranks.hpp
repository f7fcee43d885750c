// What the ranks of a job settle among themselves as each opens its device. All of it is collective.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/mpi_communicator.hpp"

namespace fp8train {

struct CoreShare {
  int threads = 1;                     ///< This rank's share of the cores that it may use.
  int allowed = 1;                     ///< The hardware threads that it is bound to.
  std::optional<std::string> warning;  ///< If the launcher has left most of this node idle.
};

CoreShare share_cores(MpiCommunicator& ranks);

/// `gpu_uuid` is empty for a CPU. Throws InputError on all ranks if they mix CPUs and GPUs, or two share a GPU.
void check_devices(MpiCommunicator& ranks, const std::string& gpu_uuid);

/// Every rank's warnings, once each, and with the first rank's name unless all have them.
std::vector<std::string> merge_warnings(MpiCommunicator& ranks, const std::vector<std::string>& mine);

}  // namespace fp8train
