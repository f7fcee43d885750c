#pragma once

#include <cstdint>

#include "core/device_array.hpp"
#include "kernels/operations.hpp"
#include "zero/flat_layout.hpp"
#include "zero/storage_policy.hpp"
#include "zero/weight_amaxes.hpp"

namespace fp8train {

/// One rank's part of the master weights and moments of a FlatLayout. No value depends on where the parts are cut.
class Shard {
 public:
  struct Options {
    StateFormat format;
    bool trainable = true;  ///< Otherwise there are only master weights.
    bool decays = false;
    Partition partition;
  };

  /// All state starts at zero, on the device of `amaxes.measured`.
  Shard(FlatLayout layout, WeightAmaxes amaxes, const Options& options);

  const FlatLayout& layout() const { return layout_; }
  const Partition& partition() const { return partition_; }
  /// The parameter's blocks that are here.
  BlockRange held(int parameter) const { return layout_.share_of(parameter, range_); }
  /// Views of them. The caller adds the name and what it owns.
  ParameterState state(int parameter) const;

  /// A view of the master weights of some of the held() blocks.
  Tensor master(int parameter, BlockRange blocks) const { return view(master_, parameter, blocks); }
  /// Raises the measured amaxes to the master weights'. An update does so by itself.
  void measure_amaxes() const;
  /// Writes this shard's elements of a working matrix, and all its scales.
  void cast_weight(int parameter, const Tensor& out) const;

  /// What op::AdamW needs to apply the gradient of this shard's blocks.
  op::AdamShard update_with(const Tensor& gradient) const;

  std::int64_t bytes() const;

 private:
  Tensor view(const Tensor& state, int parameter, BlockRange blocks) const;

  FlatLayout layout_;
  WeightAmaxes amaxes_;
  Partition partition_;
  BlockRange range_;
  DeviceArray<Segment> segments_;
  bool decays_;
  Tensor master_;
  Tensor first_moment_;
  Tensor second_moment_;
};

}  // namespace fp8train
