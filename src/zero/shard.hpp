// Parameters in flat buffers, and one rank's part of those.
#pragma once

#include <cstdint>
#include <vector>

#include "core/device_array.hpp"
#include "kernels/operations.hpp"
#include "zero/piecewise_load.hpp"
#include "zero/state_tensor.hpp"
#include "zero/storage_policy.hpp"

namespace fp8train {

struct FlatParameter {
  Shape shape;
  std::uint64_t key = 0;  ///< Identifies it in random keys.
  WeightAmax amax = WeightAmax::None;
};

/// Where some parameters lie in flat buffers: end to end, each starting on a block. Their amaxes lie end to end too.
/// Parameters are addressed by their index in the constructor's list.
class FlatLayout {
 public:
  explicit FlatLayout(std::vector<FlatParameter> parameters);

  int size() const { return static_cast<int>(parameters_.size()); }
  const FlatParameter& operator[](int parameter) const { return parameters_[parameter]; }

  BlockRange blocks() const { return {0, first_blocks_.back()}; }
  BlockRange blocks_of(int parameter) const { return {first_blocks_[parameter], first_blocks_[parameter + 1]}; }
  /// A range of whole blocks, which may start inside a parameter, or be empty. Only the last parts are smaller.
  BlockRange part(Partition partition) const;

  /// The parameter's blocks in a range, counted within the parameter.
  BlockRange share_of(int parameter, BlockRange range) const;
  /// The same of each parameter that has any, for a kernel that is given buffers of that range.
  std::vector<Segment> segments(BlockRange range) const;

  /// At size(), how many there are in all.
  std::int64_t first_amax(int parameter) const { return first_amaxes_[parameter]; }

 private:
  std::vector<FlatParameter> parameters_;
  std::vector<std::int64_t> first_blocks_{0};
  std::vector<std::int64_t> first_amaxes_{0};
};

/// How many amaxes the parameter's FP8 copy needs.
std::int64_t amax_count(const FlatParameter& parameter);

/// One rank's part of the master weights and moments of a FlatLayout. No value depends on where the parts are cut.
class Shard {
 public:
  struct Options {
    Device home;  ///< The device, or its host.
    StateFormat format;
    bool trainable = true;  ///< Otherwise there are only master weights.
    Partition partition;
  };

  /// All state starts at zero. FP8 working weights take their scales from `amaxes`, which lie on the device, and which
  /// the caller all-reduces. `placement` must outlive the shard.
  Shard(const Placement& placement, FlatLayout layout, Tensor amaxes, const Options& options);

  const FlatLayout& layout() const { return layout_; }
  const Partition& partition() const { return partition_; }
  /// The layout's blocks that are here.
  const BlockRange& range() const { return range_; }
  /// The parameter's blocks that are here.
  BlockRange held(int parameter) const { return layout_.share_of(parameter, range_); }
  /// Views of them. The caller adds the name and what it owns.
  ParameterState state(int parameter) const;

  /// A view of the master weights of some of the held() blocks.
  Tensor master(int parameter, BlockRange blocks) const { return view(master_, parameter, blocks); }
  /// Raises the amaxes to the master weights'. An update does so by itself.
  void measure_amaxes() const;
  /// Starts to bring the parameter's master weights to the device.
  PiecewiseLoad load_master(int parameter) const { return {placement_, master(parameter, held(parameter))}; }
  /// Writes this shard's elements of a working matrix, and all its scales.
  void cast_weight(int parameter, PiecewiseLoad master, const Tensor& out) const;
  /// What such a cast needs, but for the master weights.
  op::CastWeight cast_of(int parameter, const Tensor& out) const;

  /// What op::AdamW needs, but for the gradient and the decay, to update some of range().
  op::AdamShard adam_state(BlockRange blocks) const;

  std::int64_t bytes() const;

 private:
  Tensor view(const Tensor& state, int parameter, BlockRange blocks) const;

  const Placement& placement_;
  FlatLayout layout_;
  Tensor amaxes_;
  Partition partition_;
  BlockRange range_;
  Tensor master_;
  Tensor first_moment_;
  Tensor second_moment_;
};

}  // namespace fp8train
