#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "core/device_array.hpp"
#include "zero/shard.hpp"

namespace fp8train {

/// What keys the stochastic rounding of one micro-batch's gradients.
struct GradientKeys {
  DeviceArray<RandomKey> contribution;  ///< Differs between ranks.
  DeviceArray<RandomKey> reduction;     ///< The same on all.
};

/// Stands for all of a layout's blocks in rounding keys, apart from the keys of its parameters.
inline std::uint64_t key_of(const FlatLayout& layout) { return RandomKey{layout[0].key}.with(0).value; }

/// Sums the ranks' contributions to a FlatLayout's gradient at the owners of its blocks.
///
/// It is an all-to-all and a local sum, so that nothing is ever summed in FP8. Each rank sends every block to its
/// owner, who sums all contributions in FP32, in rank order, and rounds once. That needs no shared scale, and is
/// bitwise identical at every stage, bucket size and transport.
class ReduceScatter {
 public:
  /// "State", on the device. They are held from start() to finish(), and `replica` until await_replicas().
  struct Operands {
    Tensor contribution;      ///< All blocks, in the dtype in which they travel.
    Tensor sum;               ///< The blocks that this rank owns. It may be a view of `contribution`.
    bool accumulate = false;  ///< Adds to what `sum` holds.
    Tensor replica;           ///< At stage 0, all blocks, of which `sum` is a view. It receives every owner's sum.
  };

  /// `placement` and `keys` must outlive it.
  ReduceScatter(FlatLayout layout, const Placement& placement, const GradientKeys& keys);

  /// Collective. Sends the contribution in bounded pieces.
  void start(Operands operands);
  /// Collective. Sums what has come.
  void finish();
  /// Waits for the other owners' sums.
  void await_replicas();
  /// Drops what is in flight.
  void clear();

 private:
  /// Consecutive pieces that are sent in one call: most units need no second, and each costs NCCL a thread.
  struct Batch {
    std::int64_t first;
    std::vector<Tensor> parts;  ///< For each piece, every rank's contribution to the blocks that this one owns.
    std::unique_ptr<Transfer> transfer;
  };

  BlockRange piece_of(int rank, std::int64_t index) const;
  void send_batch(std::int64_t first);
  void sum_oldest_batch();

  FlatLayout layout_;
  const Placement& placement_;
  const GradientKeys& keys_;
  std::int64_t piece_blocks_;

  Operands operands_;
  std::deque<Batch> arriving_;
  std::vector<std::unique_ptr<Transfer>> replicas_;  ///< The owners' sums on their way to all.
};

}  // namespace fp8train
