// The memory that a job has to fit in.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "fp8train/runtime.hpp"

namespace fp8train::trainer {

inline constexpr std::int64_t kUnlimited = std::numeric_limits<std::int64_t>::max();

/// For one rank's tensors. A CPU's are all on its device.
struct Limits {
  std::int64_t device_bytes = kUnlimited;
  std::int64_t host_bytes = kUnlimited;
};

struct Room {
  Limits target;      ///< What savings are chosen to meet. It leaves a reserve.
  Limits hard_limit;  ///< Beyond it, a run is refused.
};

/// Collective: the least that any rank has free now. Ranks on one host share its memory.
Room room_of_job(const Runtime& runtime);

/// The same for a job that has not started. It is unlimited for a GPU that is not there.
Room room_of_this_machine(bool gpu, int world_size);

/// On another machine, of which only the memory of a rank's device is known.
Room room_of_device(bool gpu, int world_size, std::int64_t memory_bytes);

/// One rank's share of this machine's memory, or all of its GPU's. Nothing if there is no GPU to ask.
std::optional<std::int64_t> device_memory(bool gpu, int world_size);

}  // namespace fp8train::trainer
