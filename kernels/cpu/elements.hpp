// How the kernels that are not matmuls reach their operands. They decode a strip of elements into FP32, work on
// it while it is in the L1 cache, and encode the result. So memory is passed over once, each kernel is a plain loop
// that the compiler vectorises, and none needs a copy for each dtype.
#pragma once

#include <cstdint>

#include "fp8train/tensor.hpp"
#include "kernels/common/float_bits.hpp"
#include "kernels/cpu/target.hpp"

FP8TRAIN_CPU_BEGIN

inline constexpr std::int64_t kStripBlocks = 4;
inline constexpr std::int64_t kStripSize = kStripBlocks * kStateBlockSize;

template <class T = float>
struct alignas(64) Strip {
  T data[kStripSize];

  T& operator[](std::int64_t index) { return data[index]; }
};

/// The stored numbers of a floating tensor, without its scales. Ranges are given as a first element and a count.
class Elements {
 public:
  /// An absent tensor gives elements that are not defined().
  explicit Elements(const Tensor& tensor);

  bool defined() const { return defined_; }
  DType dtype() const { return dtype_; }

  template <class Code>
  Code* codes() const {
    return static_cast<Code*>(data_);
  }

  /// to = the numbers × factor.
  void read(std::int64_t first, std::int64_t count, float* to, float factor = 1) const;
  /// As read(), for whole blocks with a factor each.
  void read_blocks(std::int64_t first_block, std::int64_t blocks, float* to, const float* factors) const;
  /// The numbers: in place if they are F32, and otherwise read into `buffer`.
  const float* view(std::int64_t first, std::int64_t count, float* buffer) const;
  /// The numbers = from × factor, rounded to nearest even.
  void write(std::int64_t first, std::int64_t count, const float* from, float factor = 1) const;
  /// The largest magnitude, or NaN if there is one. Only for plain dtypes.
  float amax(std::int64_t first, std::int64_t count) const;

 private:
  bool defined_;
  DType dtype_;
  void* data_;
};

/// The largest magnitude, or NaN if there is one.
FP8TRAIN_INLINE float amax_of(const float* values, std::int64_t count) {
  Magnitude largest = 0;
  for (std::int64_t i = 0; i < count; ++i) largest = larger(largest, magnitude(values[i]));
  return from_magnitude(largest);
}

/// amax = fold_amax(amax, value), from any thread. A maximum does not depend on the order.
void raise_amax(float& amax, float value);

/// A plain result and its optional amax, to which several threads may write.
class Output {
 public:
  /// Sets the amax to zero.
  Output(const Tensor& tensor, const Tensor& amax);

  /// As Elements::write().
  void write(std::int64_t first, std::int64_t count, const float* from, float factor = 1) const;

 private:
  Elements elements_;
  float* amax_;
};

/// Null for an absent tensor.
template <class T>
T* data_if_defined(const Tensor& tensor) {
  return tensor.defined() ? tensor.data<T>() : nullptr;
}

FP8TRAIN_CPU_END
