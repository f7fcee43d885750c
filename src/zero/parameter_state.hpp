#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "fp8train/tensor.hpp"

namespace fp8train {

/// Blocks of 128 elements, from `begin` up to `end`.
struct BlockRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  /// The same blocks, counted from `origin`.
  BlockRange from(std::int64_t origin) const { return {begin - origin, end - origin}; }
  /// The blocks that lie in both; if there are none, an empty range within this one.
  BlockRange within(const BlockRange& other) const {
    const std::int64_t first = std::clamp(other.begin, begin, end);
    return {first, std::clamp(other.end, first, end)};
  }
};

/// Views of what one rank keeps of a trained parameter between steps. Ranges count within the parameter, whose last
/// block is padded with zeros, and may be empty.
struct ParameterState {
  std::string name;
  Shape shape;
  BlockRange held;   ///< What the tensors hold. At stage 0 that is everything.
  BlockRange owned;  ///< A part of `held`. Each block has one owner among the ranks.
  /// "State" as in kernels/operations.hpp, of held.size() blocks. With offload_optimizer they are on the CPU.
  Tensor master;
  Tensor first_moment;
  Tensor second_moment;
};

}  // namespace fp8train
