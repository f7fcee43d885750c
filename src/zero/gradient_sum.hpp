#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "core/device_array.hpp"
#include "ops/weight.hpp"
#include "zero/shard.hpp"

namespace fp8train {

/// What keys the stochastic rounding of one micro-batch's gradients.
struct GradientKeys {
  DeviceArray<RandomKey> contribution;  ///< Differs between ranks.
  DeviceArray<RandomKey> reduction;     ///< The same on all.
};

/// A step's gradient of the parameters of a FlatLayout, summed over micro-batches and ranks.
///
/// The reduce-scatter is an all-to-all and a local sum, so that nothing is ever summed in FP8. Each rank rounds its
/// contribution once and sends every block to its owner, who sums all contributions in FP32, in rank order, and rounds
/// once more. That needs no shared scale, and is bitwise identical at every stage, bucket size and transport.
class GradientSum {
 public:
  /// `placement` and `keys` must outlive it.
  GradientSum(FlatLayout layout, const StateFormat& format, const Placement& placement, const GradientKeys& keys);

  /// Adds a parameter's complete F32 gradient to this rank's contribution.
  void add(int parameter, const Tensor& gradient);
  /// Whether operations may add to the sum itself, in place of add(): it is FP32, and never on its way to another rank.
  bool takes_direct_sums() const { return !placement_.has_peers() && contribution_.dtype() == DType::F32; }
  Weight::Scratch direct_sum(int parameter);

  /// Collective. Sends the contribution, which is zero for a parameter that got no gradient, in bounded pieces.
  void start_reduce_scatter();
  /// Collective. Sums what has come.
  void finish_reduce_scatter();
  /// Lets more micro-batches follow a reduction that was meant to be the step's only one.
  void reopen();
  /// Moves the sum, exactly, to the format's `open_ended_gradient` for the rest of this step. The next starts narrow
  /// again, so that no step depends on an earlier one's length, which a checkpoint does not hold.
  void widen();
  /// Waits for the other owners' sums, which stage 0 all-gathers.
  void await_replicas();

  /// Completes the sum, which must have been reduced, and writes the sum of squares of each of measured().
  void measure(const DeviceArray<double>& squares);
  /// The parameters of which this rank owns a part.
  std::vector<int> measured() const;
  /// The sum for the blocks that this rank updates.
  Tensor sum() const;

  /// Forgets the step.
  void clear();
  std::int64_t bytes() const;

 private:
  /// Consecutive pieces that are sent in one call: most units need no second, and each costs NCCL a thread.
  struct Batch {
    std::int64_t first;
    std::vector<Tensor> parts;  ///< For each piece, every rank's contribution to the blocks that this one owns.
    std::unique_ptr<Transfer> transfer;
  };

  const Tensor& contribution();
  void zero_the_missing();
  Tensor in_communication_dtype(const Tensor& contribution) const;
  BlockRange piece_of(int rank, std::int64_t index) const;
  void send_batch(const Tensor& outgoing, std::int64_t first);
  void sum_oldest_batch();
  void sum_in(const Tensor& buffer);

  FlatLayout layout_;
  const Placement& placement_;
  const GradientKeys& keys_;
  DType communication_dtype_;
  DType wide_dtype_;
  BlockRange owned_;
  DeviceArray<Segment> owned_segments_;
  std::int64_t piece_blocks_;

  /// A step sums in one of these: its owned blocks where gradients are sharded, and otherwise all.
  Tensor buffer_;
  Tensor wide_buffer_;  ///< Made by the first widen().
  /// All blocks. Where gradients are sharded it lives for one micro-batch; otherwise it ends up holding the sum.
  Tensor contribution_;
  std::vector<bool> has_contribution_;
  Tensor owned_sum_;
  bool adds_to_sum_ = false;  ///< An earlier micro-batch has been reduced into it.
  std::deque<Batch> arriving_;
  std::vector<std::unique_ptr<Transfer>> replicas_;  ///< At stage 0, the owners' sums on their way to all.
};

}  // namespace fp8train
