// Parameter state: whole blocks, with a scale each in the low-bit dtypes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "kernels/common/formats.hpp"
#include "kernels/common/random.hpp"
#include "kernels/common/scales.hpp"
#include "kernels/cpu/elements.hpp"

FP8TRAIN_CPU_BEGIN

/// At most a strip of consecutive blocks.
struct Blocks {
  std::int64_t first;
  std::int64_t count;

  std::int64_t first_element() const { return first * kStateBlockSize; }
  std::int64_t elements() const { return count * kStateBlockSize; }
};

/// Random bits for each element of some blocks of a parameter.
void draw_bits(RandomKey parameter_key, Blocks blocks, std::uint32_t* bits);

/// Turns a block's infinities into NaN, which no format saturates, and returns the amax of its finite values.
float replace_infinities(float* block);

class State {
 public:
  explicit State(const Tensor& tensor) : elements_(tensor), scales_(data_if_defined<float>(tensor.scales())) {}

  const Elements& elements() const { return elements_; }
  DType dtype() const { return elements_.dtype(); }
  float scale(std::int64_t block) const { return scales_ != nullptr ? scales_[block] : 1.0F; }

  /// to = the values, scales applied.
  void read(Blocks blocks, float* to) const;

  /// Rounds to nearest.
  void write_unscaled(Blocks blocks, const float* values) const {
    elements_.write(blocks.first_element(), blocks.elements(), values);
  }

  /// For scaled state: chooses each block's scale, and stores encode(values[i], inverse scale, i). It need not keep
  /// NaN.
  template <class Format, class Encode>
  void write_scaled(Blocks blocks, float* __restrict values, const Encode& encode) const {
    // All scales first, so that their long chains of dependent steps overlap.
    float inverses[kStripBlocks];
    bool finite = true;
    for (std::int64_t block = 0; block < blocks.count; ++block) {
      float amax = amax_of(values + block * kStateBlockSize, kStateBlockSize);
      if (!is_finite(amax)) [[unlikely]] {
        amax = replace_infinities(values + block * kStateBlockSize);
        finite = false;
      }
      const Scale chosen = block_scale(amax, Format::kMax);
      scales_[blocks.first + block] = chosen.scale;
      inverses[block] = chosen.inverse;
    }
    auto* __restrict codes = elements_.codes<typename Format::Code>() + blocks.first_element();
    for (std::int64_t block = 0; block < blocks.count; ++block) {
      const float inverse = inverses[block];
      const std::int64_t first = block * kStateBlockSize;
      for (std::int64_t i = 0; i < kStateBlockSize; ++i)
        codes[first + i] = encode(values[first + i], inverse, first + i);
    }
    for (std::int64_t i = 0; !finite && i < blocks.elements(); ++i) {
      if (is_nan(values[i])) codes[i] = Format::kNan;
    }
  }

 private:
  Elements elements_;
  float* scales_;
};

FP8TRAIN_CPU_END
