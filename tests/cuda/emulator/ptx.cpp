// The twins of the wrappers in kernels/cuda/ptx.cuh, from the layouts in the PTX manual.
#include "kernels/cuda/ptx.cuh"

#include <cmath>
#include <limits>

#include "emulator/warp.hpp"

namespace fp8train::cuda::ptx {
namespace {

using emulator::kLanes;

constexpr int kRowBytes = 16;

struct Operands {
  Sums sums;
  Matrices a;
  std::array<std::uint32_t, 2> b;
};

template <class Format>
float unpack(std::uint32_t pair, int half) {
  return Format::decode(static_cast<std::uint16_t>(pair >> (16 * half)));
}

template <class Format>
void multiply_in_warp(const std::array<Operands, kLanes>& in, std::array<Sums, kLanes>& out) {
  float a[16][16];
  float b[8][16];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int half = 0; half < 2; ++half) {
      const int k = lane % 4 * 2 + half;
      for (int i = 0; i < 4; ++i) a[lane / 4 + i % 2 * 8][k + i / 2 * 8] = unpack<Format>(in[lane].a.part[i], half);
      for (int i = 0; i < 2; ++i) b[lane / 4][k + i * 8] = unpack<Format>(in[lane].b[i], half);
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      float sum = in[lane].sums.value[i];
      for (int k = 0; k < 16; ++k) sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      out[lane].value[i] = sum;
    }
  }
}

template <bool Transposed>
Matrices load(const void* row) {
  emulator::require_shared(row, kRowBytes, kRowBytes);
  using Row = const std::uint16_t*;
  return emulator::warp_collective<Matrices>(
      "ldmatrix", static_cast<Row>(row), [](const std::array<Row, kLanes>& rows, std::array<Matrices, kLanes>& out) {
        for (int lane = 0; lane < kLanes; ++lane) {
          for (int i = 0; i < 4; ++i) {
            const auto element = [&](int column) -> std::uint32_t {
              return Transposed ? rows[8 * i + column][lane / 4] : rows[8 * i + lane / 4][column];
            };
            out[lane].part[i] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
          }
        }
      });
}

}  // namespace

template <class Format>
void multiply_add(Sums& sums, const Matrices& a, std::uint32_t b_left, std::uint32_t b_right) {
  sums = emulator::warp_collective<Sums>("mma.sync", Operands{sums, a, {b_left, b_right}},
                                         [](const auto& in, auto& out) { multiply_in_warp<Format>(in, out); });
}

Matrices load_matrices(const void* row) { return load<false>(row); }

Matrices load_matrices_transposed(const void* row) { return load<true>(row); }

void start_copy(void* shared, const void* global, bool present) {
  emulator::copy_async(shared, global, kRowBytes, present ? kRowBytes : 0);
}

void wait_for_copies() {
  emulator::commit_async();
  emulator::wait_async(0);
}

float fast_exp2(float x) {
  const float result = std::exp2(x);
  return result < std::numeric_limits<float>::min() ? 0 : result;
}

float fast_reciprocal(float x) {
  const auto flushed = [](float value) { return std::fpclassify(value) == FP_SUBNORMAL ? value * 0 : value; };
  return flushed(1 / flushed(x));
}

float max_magnitude(float a, float b) { return from_magnitude(larger(magnitude(a), magnitude(b))); }

template <class Format>
std::uint32_t pack(float first, float second) {
  return Format::encode(first) | std::uint32_t{Format::encode(second)} << 16;
}

template void multiply_add<format::BF16>(Sums&, const Matrices&, std::uint32_t, std::uint32_t);
template void multiply_add<format::F16>(Sums&, const Matrices&, std::uint32_t, std::uint32_t);
template std::uint32_t pack<format::BF16>(float, float);
template std::uint32_t pack<format::F16>(float, float);

}  // namespace fp8train::cuda::ptx
