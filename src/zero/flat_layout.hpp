#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/common/records.hpp"
#include "zero/state_tensor.hpp"

namespace fp8train {

/// Which of several equal parts.
struct Partition {
  int index = 0;
  int count = 1;
};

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
  /// The same for a kernel that is given buffers of that range; nothing if there are no such blocks.
  std::optional<Segment> segment(int parameter, BlockRange range) const;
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

}  // namespace fp8train
