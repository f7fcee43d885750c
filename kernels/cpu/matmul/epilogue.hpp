// From a Matmul's finished sums to its output: the tensors' scales, the bias, and the rounding.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/matmul/pack.hpp"
#include "kernels/cpu/simd.hpp"
#include "kernels/operations.hpp"

FP8TRAIN_CPU_BEGIN

inline float tensor_scale_of(const Tensor& tensor) {
  return tensor.scaling() == Scaling::PerTensor ? *tensor.scales().data<float>() : 1.0F;
}

struct Epilogue {
  std::byte* data;
  DType dtype;
  std::int64_t stride;
  float first_scale;
  float second_scale;
  const float* bias;
  bool accumulate;

  FP8TRAIN_INLINE void prefetch_tile(Range rows, Range columns) const {
    const std::int64_t bytes = size_of(dtype);
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      prefetch_for_writing(data + (row * stride + columns.begin) * bytes, columns.size() * bytes);
    }
  }
};

inline Epilogue epilogue_of(const op::Matmul& op) {
  // The scales' product may underflow, so they are applied in turn. Opposite extremes could then overflow on the way,
  // but their product is safe.
  const float a_scale = tensor_scale_of(op.a);
  const float b_scale = tensor_scale_of(op.b);
  const bool opposite = (a_scale < 1) != (b_scale < 1);
  return {.data = op.out.data<std::byte>(),
          .dtype = op.out.dtype(),
          .stride = columns_of(op.out),
          .first_scale = opposite ? a_scale * b_scale : a_scale,
          .second_scale = opposite ? 1.0F : b_scale,
          .bias = op.bias.defined() ? op.bias.data<float>() : nullptr,
          .accumulate = op.accumulate};
}

/// As store(), but a subnormal number may become zero.
template <DType D>
FP8TRAIN_INLINE void store_product(Stored<D>* to, Floats value, std::int64_t count) {
#ifdef FP8TRAIN_CPU_AVX512_BF16
  if (D == DType::BF16 && count >= kLanes) return store_bits(to, _mm512_cvtneps_pbh(value));
#endif
  store<D>(to, value, count);
}

template <DType D>
void store_sums(const Epilogue& epilogue, const WordMatrix& sums, Range rows, Range columns) {
  const Epilogue out = epilogue;  // A copy, which no store can alias.
  const std::int64_t width = columns.size();
  const float* const bias = out.bias != nullptr ? out.bias + columns.begin : nullptr;
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const float* const from = sums.row(row - rows.begin);
    Stored<D>* const to = reinterpret_cast<Stored<D>*>(out.data) + row * out.stride + columns.begin;
    const auto store_vector = [&](std::int64_t i, std::int64_t count) __attribute__((always_inline)) {
      Floats value = load(from + i) * out.first_scale * out.second_scale;
      if (bias != nullptr) value += load(bias + i, count);
      if (D == DType::F32 && out.accumulate) value += load<D>(to + i, count);
      store_product<D>(to + i, value, count);
    };
    if (width == kTileColumns) [[likely]] {
#pragma GCC unroll 3
      for (std::int64_t i = 0; i < kTileColumns; i += kLanes) store_vector(i, kLanes);
    } else {
      for (std::int64_t i = 0; i < width; i += kLanes) store_vector(i, width - i);
    }
  }
}

FP8TRAIN_CPU_END
