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
/// It is all-to-alls and local sums, so that nothing is ever summed in FP8. Every block goes up its owner's
/// Subgroups::Tree, and whoever has children there sums theirs and its own in FP32, in rank order, and rounds once. On
/// one node only the owner does. Any other node sums its ranks' blocks first, and sends that sum alone. This needs no
/// shared scale, and is bitwise identical at every stage, bucket size and transport.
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
  /// Collective. Sums what has come within this node, and sends that on to the others. It does nothing unless
  /// Subgroups::has_relays(). finish() does it too, but then nothing overlaps with the exchange between the nodes.
  void relay();
  /// Collective. Sums what has come.
  void finish();
  /// Waits for the other owners' sums.
  void await_replicas();
  /// Drops what is in flight.
  void clear();

 private:
  /// What this rank sums for one piece.
  struct Gathered {
    int owner;
    BlockRange piece;
    std::vector<int> sources;  ///< This rank and its children, in order.
    Tensor parts;              ///< Their contributions, end to end.

    Tensor part_of(int source) const;
    /// As op::SumStates takes them.
    Tensor rows() const { return parts.reshape({std::ssize(sources), piece.size() * kStateBlockSize}); }
  };

  /// Consecutive pieces that are sent in one call: most units need no second, and each costs NCCL a thread.
  struct Batch {
    std::int64_t first;
    std::vector<Gathered> owned;
    std::vector<Gathered> relayed;  ///< For owners on other nodes.
    std::unique_ptr<Transfer> transfer;
  };

  const Subgroups& subgroups() const { return placement_.ranks->subgroups(); }
  BlockRange piece_of(int rank, std::int64_t index) const;
  /// Whether what goes between this rank and `peer` waits for relay().
  bool is_relayed(int peer) const { return subgroups().has_relays() && !subgroups().shares_node_with(peer); }
  Gathered gather(int owner, BlockRange piece, const Tensor& contribution) const;
  void send_batch(std::int64_t first);
  void relay_oldest_batch();
  Tensor node_sum(const Gathered& gathered) const;
  void sum_oldest_batch();

  FlatLayout layout_;
  const Placement& placement_;
  const GradientKeys& keys_;
  std::int64_t piece_blocks_;

  Operands operands_;
  std::deque<Batch> in_node_;                        ///< On their way to the ranks that relay them.
  std::deque<Batch> arriving_;                       ///< On their way to their owners.
  std::vector<std::unique_ptr<Transfer>> replicas_;  ///< The owners' sums on their way to all.
};

}  // namespace fp8train
