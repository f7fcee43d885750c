// A matmul that passes over the zeros of its left operand, for gradients that max-pooling and ReLU have thinned out.
#pragma once

#include <cstdint>

#include "kernels/cpu/context.hpp"
#include "kernels/cpu/matmul/microkernel.hpp"

FP8TRAIN_CPU_BEGIN

class SparseMultiplier {
 public:
  /// For left operands of at most this many numbers.
  SparseMultiplier(const Context& context, std::int64_t most_numbers)
      : worker_size_(2 * most_numbers + kLanes),
        values_(context, context.threads * worker_size_),
        places_(context, context.threads * worker_size_) {}

  /// As multiply() with Packing::Single, but a zero on the left gives zero even beside an infinity. Does nothing, and
  /// returns false, where multiply() is faster; that depends on the operands alone.
  bool try_multiply(const PackedMatmul& matmul, int worker) const;

 private:
  std::int64_t worker_size_;
  Scratch<float> values_;
  Scratch<std::int32_t> places_;
};

FP8TRAIN_CPU_END
