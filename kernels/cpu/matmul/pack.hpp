// Turns a block of a stored matrix into the words that multiply() reads: decoded, transposed if need be, multiplied by
// its block or tile scales, and padded with zeros.
#pragma once

#include <algorithm>
#include <cstdint>

#include "fp8train/tensor.hpp"
#include "kernels/cpu/matmul/microkernel.hpp"
#include "kernels/cpu/prefetcher.hpp"

FP8TRAIN_CPU_BEGIN

struct Range {
  std::int64_t begin;
  std::int64_t end;

  std::int64_t size() const { return end - begin; }
  /// At most `length` indices, from `first` on.
  Range part(std::int64_t first, std::int64_t length) const { return {first, std::min(end, first + length)}; }
};

/// A stored matrix, seen as [lines, depth]. A line gives one row of a matmul on the left, or one column on the right.
struct Operand {
  const void* data;
  DType dtype;
  std::int64_t stride;              ///< Elements between stored rows.
  bool transposed = false;          ///< Stored as [depth, lines].
  Scaling scaling = Scaling::None;  ///< Only blocks' are applied. Ranges then begin on multiples of kDepthStep in
  const float* scales = nullptr;    ///< depth, and of kLanes in lines.

  /// The same storage, with lines and depth exchanged.
  Operand flipped() const { return {data, dtype, stride, !transposed, scaling, scales}; }
};

/// Packing pads lines to a multiple of kLanes, and depth to a multiple of kLanes words: at most of this many numbers.
inline constexpr std::int64_t kDepthStep = 2 * kLanes;

constexpr std::int64_t words_for(Packing packing, std::int64_t depth) {
  return round_up(ceil_div(depth, depth_per_word(packing)), kLanes);
}

/// A right operand, cut into panels of `width` lines. Each is a contiguous [words, width], and is read front to back.
struct Panels {
  float* data;
  std::int64_t words;
  std::int64_t width;  ///< A multiple of kLanes.

  WordMatrix operator[](std::int64_t index) const { return {data + index * words * width, width}; }
};

/// Writes [lines, words]. F32 goes into pairs only if kHasPairs, and is rounded to nearest. Meanwhile it prefetches
/// `next_lines`.
void pack_left(Packing packing, const Operand& operand, Range lines, Range depth, const WordMatrix& to,
               Range next_lines = {});
/// Writes whole panels.
void pack_right(Packing packing, const Operand& operand, Range lines, Range depth, const Panels& to);

/// For the stored elements in these ranges, over `calls` calls.
Prefetcher prefetcher_for(const Operand& operand, Range lines, Range depth, std::int64_t calls);

FP8TRAIN_CPU_END
