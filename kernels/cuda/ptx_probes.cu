#include <algorithm>
#include <cmath>
#include <functional>

#include "core/tensor_impl.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"

namespace fp8train::cuda {
namespace {

/// Every probe is one warp that maps a 16×16 matrix of floats to another.
constexpr int kSide = 16;
constexpr int kElements = kSide * kSide;
using Probe = void (*)(const float* in, float* out);

/// Where element `half` of a lane's register `part` lies, for parts in the order of multiply_add's `a`.
__device__ int place_of(int part, int half) {
  const auto lane = static_cast<int>(threadIdx.x);
  return (lane / 4 + part % 2 * 8) * kSide + lane % 4 * 2 + part / 2 * 8 + half;
}

/// out = 1 + in · bᵀ, where b is `in` with its even columns multiplied by another factor in each quarter.
template <class Format>
__global__ void probe_multiply(const float* in, float* out) {
  ptx::Matrices a;
  ptx::Matrices b;
  for (int part = 0; part < 4; ++part) {
    const auto pair = [&](float factor) {
      return Format::encode(factor * in[place_of(part, 0)]) | std::uint32_t{Format::encode(in[place_of(part, 1)])}
                                                                  << 16;
    };
    a.part[part] = pair(1);
    b.part[part] = pair(static_cast<float>(part + 2));
  }
  for (int right = 0; right < 2; ++right) {
    ptx::Sums sums{{1, 1, 1, 1}};
    ptx::multiply_add<Format>(sums, a, b.part[right], b.part[right + 2]);
    for (int i = 0; i < 4; ++i) out[place_of(2 * right + i / 2, i % 2)] = sums.value[i];
  }
}

template <bool Transposed>
__global__ void probe_load(const float* in, float* out) {
  __shared__ __align__(16) std::uint16_t codes[kElements];
  const auto lane = static_cast<int>(threadIdx.x);
  for (int i = lane; i < kElements; i += kWarpSize) codes[i] = format::F16::encode(in[i]);
  __syncwarp();
  const std::uint16_t* row = &codes[lane % kSide * kSide + lane / kSide * 8];
  const ptx::Matrices loaded = Transposed ? ptx::load_matrices_transposed(row) : ptx::load_matrices(row);
  for (int i = 0; i < 8; ++i) {
    out[place_of(i / 2, i % 2)] = format::F16::decode(static_cast<std::uint16_t>(loaded.part[i / 2] >> (i % 2 * 16)));
  }
}

/// Every third piece is absent.
__global__ void probe_copy(const float* in, float* out) {
  __shared__ __align__(16) float staged[kElements];
  const auto lane = static_cast<int>(threadIdx.x);
  for (int i = lane; i < kElements; i += kWarpSize) staged[i] = 1;
  __syncthreads();
  for (int i = 4 * lane; i < kElements; i += 4 * kWarpSize) ptx::start_copy(&staged[i], &in[i], i / 4 % 3 != 0);
  ptx::wait_for_copies();
  __syncthreads();
  for (int i = lane; i < kElements; i += kWarpSize) out[i] = staged[i];
}

__global__ void probe_exp2(const float* in, float* out) {
  for (auto i = static_cast<int>(threadIdx.x); i < kElements; i += kWarpSize) out[i] = ptx::fast_exp2(in[i]);
}

__global__ void probe_reciprocal(const float* in, float* out) {
  for (auto i = static_cast<int>(threadIdx.x); i < kElements; i += kWarpSize) out[i] = ptx::fast_reciprocal(in[i]);
}

/// Of each element and its neighbour. A NaN comes out as -1.
__global__ void probe_max_magnitude(const float* in, float* out) {
  for (auto i = static_cast<int>(threadIdx.x); i < kElements; i += kWarpSize) {
    const float largest = ptx::max_magnitude(in[i], in[i ^ 1]);
    out[i] = magnitude(largest) > magnitude(INFINITY) ? -1 : largest;
  }
}

template <class Format>
__global__ void probe_pack(const float* in, float* out) {
  for (auto i = static_cast<int>(2 * threadIdx.x); i < kElements; i += 2 * kWarpSize) {
    const std::uint32_t pair = ptx::pack<Format>(in[i], in[i + 1]);
    out[i] = Format::decode(static_cast<std::uint16_t>(pair));
    out[i + 1] = Format::decode(static_cast<std::uint16_t>(pair >> 16));
  }
}

/// Gives the value at a row and a column.
using Matrix = std::function<float(int row, int column)>;

std::string compare(const Context& context, Probe probe, const Matrix& input, const Matrix& expected,
                    float tolerance = 0) {
  std::vector<float> values(kElements);
  for (int i = 0; i < kElements; ++i) values[i] = input(i / kSide, i % kSide);
  const Tensor in = Tensor::from_host(context.device, {kElements}, values);
  const Tensor out = Tensor::from_host(context.device, {kElements}, std::vector<float>(kElements, NAN));
  launch(context, {.grid = 1, .block = kWarpSize}, probe, in.data<const float>(), out.data<float>());
  download(out, values.data());

  for (int i = 0; i < kElements; ++i) {
    const float wanted = expected(i / kSide, i % kSide);
    if (values[i] == wanted || std::abs(values[i] - wanted) <= tolerance * std::abs(wanted)) continue;
    return "element " + std::to_string(i) + " is " + std::to_string(values[i]) + ", not " + std::to_string(wanted);
  }
  return {};
}

float numbered(int row, int column) { return static_cast<float>(row * kSide + column); }

template <class Format>
std::string check_multiply(const Context& context) {
  // Small integers, with which every format and every order of summation is exact.
  const Matrix a = [](int row, int column) {
    return static_cast<float>((7 * row + 3 * column + row * column) % 23 - 11);
  };
  const Matrix b = [&](int row, int k) {
    return a(row, k) * static_cast<float>(k % 2 == 0 ? row / 8 + k / 8 * 2 + 2 : 1);
  };
  return compare(context, probe_multiply<Format>, a, [&](int row, int column) {
    float sum = 1;
    for (int k = 0; k < kSide; ++k) sum += a(row, k) * b(column, k);
    return sum;
  });
}

std::string check_load(const Context& context) { return compare(context, probe_load<false>, numbered, numbered); }

std::string check_load_transposed(const Context& context) {
  return compare(context, probe_load<true>, numbered,
                 [](int row, int column) { return numbered(row / 8 * 8 + column % 8, column / 8 * 8 + row % 8); });
}

std::string check_copy(const Context& context) {
  return compare(context, probe_copy, numbered,
                 [](int row, int column) { return (row * kSide + column) / 4 % 3 != 0 ? numbered(row, column) : 0; });
}

std::string check_exp2(const Context& context) {
  const Matrix x = [](int row, int column) {
    return row + column == 0 ? -INFINITY : 0.43F * numbered(row, column) - 100;
  };
  return compare(
      context, probe_exp2, x, [&](int row, int column) { return std::exp2(x(row, column)); }, 1e-6F);
}

std::string check_reciprocal(const Context& context) {
  const Matrix x = [](int row, int column) {
    return row + column == 0 ? INFINITY : std::exp2(0.43F * numbered(row, column) - 50);
  };
  return compare(
      context, probe_reciprocal, x, [&](int row, int column) { return 1 / x(row, column); }, 3e-7F);
}

std::string check_max_magnitude(const Context& context) {
  const Matrix x = [](int row, int column) { return row == column ? NAN : numbered(row, column) - 100; };
  return compare(context, probe_max_magnitude, x, [&](int row, int column) {
    return row / 2 == column / 2 ? -1 : std::max(std::abs(x(row, column)), std::abs(x(row, column ^ 1)));
  });
}

/// Ties in both formats, and F16's subnormals and overflow.
template <class Format>
std::string check_pack(const Context& context) {
  const Matrix x = [](int row, int column) {
    const float steps = static_cast<float>(column) * (row % 2 == 0 ? 0x1p-8F : 0x1p-11F);
    return std::ldexp(row % 3 == 0 ? -1 - steps : 1 + steps, 3 * row - 27);
  };
  return compare(context, probe_pack<Format>, x,
                 [&](int row, int column) { return format::round_to<Format>(x(row, column)); });
}

}  // namespace

std::vector<PtxProbe> ptx_probes() {
  return {{"mma.sync bf16", check_multiply<format::BF16>},
          {"mma.sync f16", check_multiply<format::F16>},
          {"ldmatrix", check_load},
          {"ldmatrix.trans", check_load_transposed},
          {"cp.async", check_copy},
          {"ex2.approx", check_exp2},
          {"rcp.approx", check_reciprocal},
          {"max.NaN", check_max_magnitude},
          {"cvt bf16x2", check_pack<format::BF16>},
          {"cvt f16x2", check_pack<format::F16>}};
}

}  // namespace fp8train::cuda
