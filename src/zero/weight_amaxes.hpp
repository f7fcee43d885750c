#pragma once

#include <cstdint>

#include "zero/placement.hpp"

namespace fp8train {

/// The amaxes of master weights, from which their FP8 copies take their scales. One array serves many shards, so that
/// one collective a step replicates them all.
struct WeightAmaxes {
  Tensor measured;  ///< Of this rank's master weights, and beside them.
  Tensor agreed;    ///< Over all ranks, on the device. Without offload it is the same memory.

  static WeightAmaxes make(const Placement& placement, std::int64_t count);

  WeightAmaxes slice(std::int64_t begin, std::int64_t end) const {
    return {measured.slice(begin, end), agreed.slice(begin, end)};
  }

  /// Call before measuring.
  void clear() const;
  /// Call after measuring; collective if the master weights are `sharded`.
  void agree(Communicator& ranks, bool sharded) const;
};

}  // namespace fp8train
