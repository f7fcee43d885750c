// Tensors of whole blocks, which kernels/operations.hpp calls "state".
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "comm/communicator.hpp"

namespace fp8train {

struct CopiedRows;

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
  /// "State" as in kernels/operations.hpp, of held.size() blocks. They may be offloaded.
  Tensor master;
  Tensor first_moment;
  Tensor second_moment;
  const CopiedRows* copied_rows = nullptr;  ///< A checkpoint may lack such a parameter, since it has their table.
};

/// Uninitialised, with block scales unless the dtype has FP32's range.
Tensor empty_state(const Device& device, std::int64_t blocks, DType dtype);
Tensor zero_state(const Device& device, std::int64_t blocks, DType dtype);

/// A view.
Tensor blocks_of(const Tensor& state, BlockRange range);

/// Makes every value zero, whatever the scales were.
void clear_values(const Tensor& state);

/// Copies elements and scales within a device.
void copy_stored(const Tensor& from, const Tensor& to);

/// A flat view of a tensor's stored numbers, without its scales.
Tensor stored_numbers(const Tensor& tensor);

/// Appends the messages that carry a tensor and its scales.
void add_messages(std::vector<Message>& messages, int rank, const Tensor& tensor);

/// The bytes of a tensor and its scales; 0 if it is not defined.
std::int64_t stored_bytes(const Tensor& tensor);

}  // namespace fp8train
