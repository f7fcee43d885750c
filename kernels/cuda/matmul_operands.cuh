// A matmul's operands and its result, as kernels of any dtype see them.
#pragma once

#include <cstdint>

#include "kernels/common/formats.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matmul.hpp"
#include "kernels/scale_grid.hpp"

namespace fp8train::cuda {

/// A matrix as it is stored.
struct StoredMatrix {
  explicit StoredMatrix(const Tensor& tensor)
      : data(tensor.data()),
        scales(tensor.scaling() == Scaling::None ? nullptr : tensor.scales().data<float>()),
        rows(rows_of(tensor)),
        columns(columns_of(tensor)),
        grid(tensor),
        dtype(tensor.dtype()),
        scaling(tensor.scaling()) {}

  /// The scale of an element's block or tile, or 1.
  __device__ float block_scale(std::int64_t row, std::int64_t column) const {
    return scaling == Scaling::None || scaling == Scaling::PerTensor ? 1.0F : scales[grid.index(row, column)];
  }

  __device__ float tensor_scale() const { return scaling == Scaling::PerTensor ? *scales : 1.0F; }

  __device__ float decode_byte(std::uint8_t code) const {
    return dtype == DType::E4M3 ? format::E4M3::decode(code) : format::E5M2::decode(code);
  }

  /// Without tensor_scale().
  __device__ float at(std::int64_t row, std::int64_t column) const {
    const std::int64_t index = row * columns + column;
    if (dtype == DType::F32) return static_cast<const float*>(data)[index];
    if (dtype == DType::BF16) return format::BF16::decode(static_cast<const std::uint16_t*>(data)[index]);
    if (dtype == DType::F16) return format::F16::decode(static_cast<const std::uint16_t*>(data)[index]);
    return decode_byte(static_cast<const std::uint8_t*>(data)[index]) * block_scale(row, column);
  }

  const void* data;
  const float* scales;
  std::int64_t rows;
  std::int64_t columns;
  ScaleGrid grid;
  DType dtype;
  Scaling scaling;
};

/// Turns a matmul's sums into its result.
struct MatmulResult {
  explicit MatmulResult(const op::Matmul& op)
      : data(op.out.data()),
        bias(op.bias.defined() ? op.bias.data<float>() : nullptr),
        rows(rows_of(op.out)),
        columns(columns_of(op.out)),
        dtype(op.out.dtype()),
        accumulate(op.accumulate) {}

  __device__ void write(std::int64_t row, std::int64_t column, float sum) const {
    const std::int64_t index = row * columns + column;
    if (bias != nullptr) sum += bias[column];
    if (dtype == DType::F32) {
      float& out = static_cast<float*>(data)[index];
      out = accumulate ? out + sum : sum;
    } else {
      static_cast<std::uint16_t*>(data)[index] =
          dtype == DType::BF16 ? format::BF16::encode(sum) : format::F16::encode(sum);
    }
  }

  void* data;
  const float* bias;
  std::int64_t rows;
  std::int64_t columns;
  DType dtype;
  bool accumulate;
};

}  // namespace fp8train::cuda
