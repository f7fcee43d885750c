#include <numeric>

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

double scale_at(const LtFactor& factor, std::int64_t length, std::int64_t k, std::int64_t i, std::int64_t block) {
  if (factor.scale_mode == LtScaleMode::Vector128) return factor.scales[block * length + i];
  if (factor.scale_mode == LtScaleMode::Block128x128)
    return factor.scales[i / kScaleBlock * tile_scale_stride(k) + block];
  return factor.scales == nullptr ? 1 : *factor.scales;
}

/// `length` runs of k scaled values.
std::vector<double> values_of(const LtFactor& factor, bool sums_down_columns, std::int64_t length, std::int64_t k) {
  std::vector<double> values(length * k);
  for (std::int64_t i = 0; i < length; ++i) {
    for (std::int64_t j = 0; j < k; ++j) {
      const float stored = sums_down_columns ? read(factor, j, i) : read(factor, i, j);
      values[i * k + j] = stored * scale_at(factor, length, k, i, j / kScaleBlock);
    }
  }
  return values;
}

}  // namespace

std::int64_t scale_count(const LtFactor& factor, std::int64_t length, std::int64_t k) {
  if (factor.scale_mode == LtScaleMode::Vector128) return ceil_div(k, kScaleBlock) * length;
  return factor.scale_mode == LtScaleMode::Block128x128 ? ceil_div(length, kScaleBlock) * tile_scale_stride(k) : 1;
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
