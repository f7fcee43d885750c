#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "cublaslt/mock.hpp"
#include "kernels/common/formats.hpp"

namespace fp8train::emulator {
namespace {

constexpr std::int64_t kScaleBlock = 128;

std::int64_t tile_scale_stride(std::int64_t k) { return round_up(ceil_div(k, kScaleBlock), 4); }

template <class Format>
float decode(const LtMatrix& matrix, std::int64_t index) {
  return Format::decode(static_cast<const typename Format::Code*>(matrix.data)[index]);
}

template <class Format>
void encode(const LtMatrix& matrix, std::int64_t index, float value) {
  static_cast<typename Format::Code*>(const_cast<void*>(matrix.data))[index] = Format::encode(value);
}

float read(const LtMatrix& matrix, std::int64_t row, std::int64_t column) {
  const std::int64_t index = column * matrix.leading + row;
  if (matrix.type == CUDA_R_8F_E4M3) return decode<format::E4M3>(matrix, index);
  if (matrix.type == CUDA_R_8F_E5M2) return decode<format::E5M2>(matrix, index);
  if (matrix.type == CUDA_R_16BF) return decode<format::BF16>(matrix, index);
  return matrix.type == CUDA_R_16F ? decode<format::F16>(matrix, index) : decode<format::F32>(matrix, index);
}

void write(const LtMatrix& matrix, std::int64_t row, std::int64_t column, float value) {
  const std::int64_t index = column * matrix.leading + row;
  if (matrix.type == CUDA_R_16BF) return encode<format::BF16>(matrix, index, value);
  if (matrix.type == CUDA_R_16F) return encode<format::F16>(matrix, index, value);
  encode<format::F32>(matrix, index, value);
}

/// The manual's "1D Block Scaling Factors Layout": tiles of 128 outer by 4 inner indices, in row-major order.
std::uint8_t tiled_code(const LtFactor& factor, std::int64_t k, std::int64_t outer, std::int64_t inner) {
  const std::int64_t tile = outer / 128 * ceil_div(k, 128) + inner / 4;
  return static_cast<const std::uint8_t*>(
      factor.scales)[tile * 512 + outer % 32 * 16 + outer % 128 / 32 * 4 + inner % 4];
}

void require_zero_padding(const LtFactor& factor, std::int64_t length, std::int64_t k) {
  for (std::int64_t outer = 0; outer < round_up(length, 128); ++outer) {
    for (std::int64_t inner = outer < length ? k / 32 : 0; inner < round_up(k / 32, 4); ++inner) {
      if (tiled_code(factor, k, outer, inner) != 0) throw std::logic_error("scales beyond the matrix must be zero");
    }
  }
}

double scale_at(const LtFactor& factor, std::int64_t length, std::int64_t k, std::int64_t i, std::int64_t j) {
  if (factor.scale_mode == LtScaleMode::Vector32) {
    const int code = tiled_code(factor, k, i, j / 32);
    return code == 0xff ? std::numeric_limits<double>::quiet_NaN() : std::ldexp(1.0, code - 127);
  }
  const auto* scales = static_cast<const float*>(factor.scales);
  const std::int64_t block = j / kScaleBlock;
  if (factor.scale_mode == LtScaleMode::Vector128) return scales[block * length + i];
  if (factor.scale_mode == LtScaleMode::Block128x128) return scales[i / kScaleBlock * tile_scale_stride(k) + block];
  return scales == nullptr ? 1 : *scales;
}

/// `length` runs of k scaled values.
std::vector<double> values_of(const LtFactor& factor, bool sums_down_columns, std::int64_t length, std::int64_t k) {
  if (factor.scale_mode == LtScaleMode::Vector32) require_zero_padding(factor, length, k);
  std::vector<double> values(length * k);
  for (std::int64_t i = 0; i < length; ++i) {
    for (std::int64_t j = 0; j < k; ++j) {
      const float stored = sums_down_columns ? read(factor, j, i) : read(factor, i, j);
      values[i * k + j] = stored * scale_at(factor, length, k, i, j);
    }
  }
  return values;
}

}  // namespace

std::int64_t scale_bytes(const LtFactor& factor, std::int64_t length, std::int64_t k) {
  constexpr std::int64_t kFloat = sizeof(float);
  if (factor.scale_mode == LtScaleMode::Vector32) return ceil_div(length, 128) * ceil_div(k, 128) * 512;
  if (factor.scale_mode == LtScaleMode::Vector128) return kFloat * ceil_div(k, kScaleBlock) * length;
  if (factor.scale_mode == LtScaleMode::Scalar) return kFloat;
  return kFloat * ceil_div(length, kScaleBlock) * tile_scale_stride(k);
}

void compute(const LtCall& call, float alpha, float beta) {
  const std::int64_t k = call.k();
  const std::vector<double> a = values_of(call.a, call.a.transposed, call.m(), k);
  const std::vector<double> b = values_of(call.b, !call.b.transposed, call.n(), k);
  for (std::int64_t column = 0; column < call.n(); ++column) {
    for (std::int64_t row = 0; row < call.m(); ++row) {
      const double* first = a.data() + row * k;
      double value = alpha * std::inner_product(first, first + k, b.data() + column * k, 0.0);
      if (beta != 0) value += double{beta} * read(call.c, row, column);
      if (call.epilogue == CUBLASLT_EPILOGUE_BIAS) value += read(call.bias, row, 0);
      write(call.d, row, column, static_cast<float>(value));
    }
  }
}

}  // namespace fp8train::emulator
