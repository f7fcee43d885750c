#pragma once

#include <memory>

#include "comm/communicator.hpp"
#include "zero/flat_layout.hpp"
#include "zero/storage_policy.hpp"

namespace fp8train {

/// Where a model's state lives. ZeRO's stages differ only in these answers, and on one rank they are all no.
struct Placement {
  Device device;
  Device optimizer_device;  ///< Of master weights and moments: the same, or the CPU.
  std::shared_ptr<Communicator> ranks;
  StoragePolicy policy;

  bool has_peers() const { return ranks->size() > 1; }
  /// Otherwise each rank keeps and updates all master weights and moments.
  bool shards_optimizer() const { return has_peers() && policy.zero_stage >= 1; }
  /// Otherwise each rank sums its micro-batches' whole gradients, and the ranks reduce once a step.
  bool shards_gradients() const { return has_peers() && policy.zero_stage >= 2; }
  /// Working weights are gathered for each use.
  bool shards_weights() const { return has_peers() && policy.zero_stage >= 3; }

  /// The part whose gradient a rank sums and measures, at every stage.
  Partition part_of(int rank) const { return {rank, ranks->size()}; }
  Partition own_part() const { return part_of(ranks->rank()); }
};

}  // namespace fp8train
