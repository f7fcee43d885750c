#pragma once

#include <cstdint>
#include <vector>

#include "core/device_array.hpp"
#include "ops/weight.hpp"
#include "zero/reduce_scatter.hpp"
#include "zero/shard.hpp"

namespace fp8train {

/// A step's gradient of the parameters of a FlatLayout, summed over micro-batches and ranks.
/// Each rank rounds its contribution once for the ReduceScatter.
///
/// An offloaded sum comes to the device when it is needed, and stays until offload().
class GradientSum {
 public:
  /// `placement` and `keys` must outlive it.
  GradientSum(FlatLayout layout, const StateFormat& format, const Device& home, const Placement& placement,
              const GradientKeys& keys);

  /// Starts to load an offloaded sum.
  void prefetch();
  /// Measures it and starts its way back, if it is on the device. No reduce-scatter may be in flight.
  void offload();

  /// Adds a parameter's complete F32 gradient to this rank's contribution, at once or in consecutive pieces.
  void add(int parameter, const Tensor& gradient, std::int64_t first_block = 0);
  /// Whether operations may add to the sum itself, in place of add(): it is FP32, and never on its way to another rank.
  bool takes_direct_sums() const { return !placement_.has_peers() && buffer_.dtype() == DType::F32; }
  Weight::Scratch direct_sum(int parameter);

  /// Collective. Sends the contribution, which is zero for a parameter that got no gradient, in bounded pieces.
  void start_reduce_scatter();
  /// Collective, and optional; see ReduceScatter::relay().
  void relay_reduce_scatter() { reduce_scatter_.relay(); }
  /// Collective. Sums what has come.
  void finish_reduce_scatter();
  /// Lets more micro-batches follow a reduction that was meant to be the step's only one.
  void reopen();
  /// Moves the sum, exactly, to the format's `open_ended_gradient` for the rest of this step. The next starts narrow
  /// again, so that no step depends on an earlier one's length, which a checkpoint does not hold.
  void widen();
  /// Waits for the other owners' sums, which stage 0 all-gathers.
  void await_replicas() { reduce_scatter_.await_replicas(); }

  /// Where the sum of squares of each of measured() is to go.
  void measure_into(DeviceArray<double> squares) { squares_ = std::move(squares); }
  /// Completes the sum, which must have been reduced, and measures it.
  void measure();
  /// The parameters of which this rank owns a part.
  std::vector<int> measured() const;
  /// The sum for the blocks that this rank updates, which may be offloaded.
  Tensor sum() const;

  /// Forgets the step.
  void clear();
  std::int64_t bytes() const;

 private:
  bool is_offloaded() const { return buffer_.device() != placement_.device; }
  const Tensor& home() const { return is_wide_ ? wide_buffer_ : buffer_; }
  /// The sum on the device.
  const Tensor& loaded();
  Tensor owned_part(const Tensor& sum) const;
  const Tensor& contribution();
  void zero_the_missing();
  Tensor in_communication_dtype(const Tensor& contribution) const;
  void sum_squares();

  FlatLayout layout_;
  const Placement& placement_;
  const GradientKeys& keys_;
  DType communication_dtype_;
  DType wide_dtype_;
  BlockRange owned_;
  DeviceArray<Segment> owned_segments_;
  DeviceArray<double> squares_;

  /// A step sums in one of these: its owned blocks where gradients are sharded, and otherwise all.
  Tensor buffer_;
  Tensor wide_buffer_;  ///< Made by the first widen().
  bool is_wide_ = false;
  Arrival loaded_;
  bool is_stored_ = false;  ///< An offloaded buffer holds this step's sum, as of the last offload().
  /// Where gradients are sharded, one micro-batch's contribution to all blocks. Otherwise that goes into the sum.
  Tensor contribution_;
  std::vector<bool> has_contribution_;
  bool adds_to_sum_ = false;  ///< An earlier micro-batch has been reduced into it.
  ReduceScatter reduce_scatter_;
};

}  // namespace fp8train
