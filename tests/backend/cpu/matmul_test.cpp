// What the table's tolerances and sizes cannot show of the matrix kernels: exact bits, and every level of blocking.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "backend/backend.hpp"
#include "backend/cpu/devices.hpp"
#include "kernels/common/formats.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

Tensor with_scale(const Tensor& codes, float scale) {
  Tensor scaled = Tensor::empty(codes.device(), codes.shape(), codes.dtype(), Scaling::PerTensor);
  upload(scaled, codes.data());
  upload(scaled.scales(), &scale);
  return scaled;
}

Tensor fp8(const Device& device, Shape shape, const std::vector<float>& values, float scale = 1) {
  return with_scale(Tensor::from_host(device, std::move(shape), values).to(DType::E4M3), scale);
}

/// Small integers, whose sums are exact in any order.
std::vector<float> integers(std::int64_t count, unsigned seed) {
  std::minstd_rand generator(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(generator() % 15) - 7;
  return values;
}

std::vector<float> result_of(op::Matmul matmul, Shape shape) {
  matmul.out = Tensor::empty(matmul.a.device(), std::move(shape), DType::F32);
  backend_of(matmul.out).run(matmul);
  return matmul.out.to_floats();
}

TEST_CASE("every finite FP8 code enters a matmul exactly from either side and in either direction") {
  const DType dtype = GENERATE(DType::E4M3, DType::E5M2);
  const bool transposed = GENERATE(false, true);
  const std::int64_t rows = GENERATE(1, 5);  // Up to four have a kernel of their own.
  std::vector<std::uint8_t> codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  for (const Device& device : test::cpu_devices()) {
    INFO(backend_of(device).description());
    const Tensor stored = Tensor::empty(device, transposed ? Shape{1, 256} : Shape{256, 1}, dtype);
    upload(stored, codes.data());
    const Tensor all = with_scale(stored, 1);
    const Tensor one = fp8(device, {1, 1}, {1});
    const Tensor ones = fp8(device, {rows, 1}, std::vector<float>(rows, 1));
    for (const auto& values : {result_of({.a = all, .b = one, .a_transposed = transposed}, {256, 1}),
                               result_of({.a = ones, .b = all, .b_transposed = transposed}, {rows, 256})}) {
      const auto wrong = std::count_if(codes.begin(), codes.end(), [&](std::uint8_t code) {
        const float expected = dtype == DType::E4M3 ? format::E4M3::decode(code) : format::E5M2::decode(code);
        return std::isfinite(expected) ? values[code] != expected
                                       : !std::isnan(values[code]) && values[code] != expected;
      });
      CHECK(wrong == 0);
    }
  }
}

/// matrix × vector, for a matrix that is stored as [lines, depth] or transposed.
std::vector<double> times(const std::vector<float>& matrix, bool transposed, const std::vector<double>& vector) {
  const std::size_t depth = vector.size();
  std::vector<double> result(matrix.size() / depth);
  for (std::size_t i = 0; i < matrix.size(); ++i) {
    result[transposed ? i % result.size() : i / depth] +=
        matrix[i] * vector[transposed ? i / result.size() : i % depth];
  }
  return result;
}

/// Compares (a bᵀ) r with a (bᵀ r) for random positive r, which costs far less than a second matmul.
bool multiplies_exactly(const Device& device, DType dtype, const Shape& size, bool transposed) {
  const std::int64_t depth = size[2];
  const std::vector<float> a = integers(size[0] * depth, 1);
  const std::vector<float> b = integers(size[1] * depth, 2);
  const auto stored = [&](const std::vector<float>& values, std::int64_t lines) {
    const Shape shape = transposed ? Shape{depth, lines} : Shape{lines, depth};
    return dtype == DType::E4M3 ? fp8(device, shape, values) : Tensor::from_host(device, shape, values);
  };
  const std::vector<float> out = result_of(
      {.a = stored(a, size[0]), .b = stored(b, size[1]), .a_transposed = transposed, .b_transposed = transposed},
      {size[0], size[1]});
  std::minstd_rand generator(3);
  std::vector<double> r(size[1]);
  for (double& value : r) value = static_cast<double>(1 + generator() % 10000);
  return times(out, false, r) == times(a, transposed, times(b, !transposed, r));
}

TEST_CASE("a matmul of several strips, groups and slices is exact for integers") {
  const bool transposed = GENERATE(false, true);
  for (const Device& device : test::cpu_devices()) {
    INFO(backend_of(device).description());
    CHECK(multiplies_exactly(device, DType::E4M3, {135, 101, 3101}, transposed));
  }
}

TEST_CASE("a matmul of several blocks of rows and columns is exact for integers") {
  CHECK(multiplies_exactly(make_cpu_device({.threads = 3}), DType::F32, {2201, 1501, 1541}, GENERATE(false, true)));
}

TEST_CASE("a matmul whose rows are shared out among threads is exact for integers") {
  const Device device = make_cpu_device({.threads = GENERATE(2, 4)});
  CHECK(multiplies_exactly(device, DType::E4M3, {1000, 200, 3101}, GENERATE(false, true)));
}

TEST_CASE("extreme scales neither underflow nor overflow on the way to a result in range") {
  const std::int64_t rows = GENERATE(1, 5);  // Up to four have a kernel of their own.
  for (const Device& device : test::cpu_devices()) {
    INFO(backend_of(device).description());
    const std::vector<float> values(rows * 1024, 256);  // The sum of a row's squares is 2^26.
    const auto scaled = [&](float a, float b) {
      return result_of({.a = fp8(device, {rows, 1024}, values, a), .b = fp8(device, {rows, 1024}, values, b)},
                       {rows, rows})
          .front();
    };
    CHECK(scaled(0x1p-76F, 0x1p-76F) == 0x1p-126F);
    CHECK(scaled(0x1p110F, 0x1p-110F) == 0x1p26F);
    CHECK(scaled(0x1p-110F, 0x1p110F) == 0x1p26F);
  }
}

TEST_CASE("fixed-point sums do not overflow where every term is as large as it can be") {
  const std::int64_t depth = GENERATE(1, 2, 7, 8, 9, 31, 32, 33, 500, 512, 2048, 3072);
  const float sign = GENERATE(1.0F, -1.0F);
  std::vector<float> a;  // A row for each of BF16's mantissas.
  for (int mantissa = 128; mantissa < 256; ++mantissa) a.insert(a.end(), depth, static_cast<float>(mantissa));
  std::vector<float> b = a;
  for (float& value : b) value *= sign;
  for (const Device& device : test::cpu_devices()) {
    INFO(backend_of(device).description() << ", depth " << depth);
    if (!backend_of(device).matrix_accuracy().fixed_point) continue;
    const auto stored = [&](const std::vector<float>& values) {
      return Tensor::from_host(device, {128, depth}, values).to(DType::BF16);
    };
    const std::vector<float> out = result_of({.a = stored(a), .b = stored(b), .fixed_point = true}, {128, 128});
    int wrong = 0;
    for (int i = 0; i < 128; ++i) {
      const float exact = a[i * depth] * b[i * depth] * static_cast<float>(depth);
      wrong += std::abs(out[i * 128 + i] - exact) > 1e-6F * std::abs(exact) ? 1 : 0;
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("beside outliers of 10,000 times the rest, fixed point adds under 1% to the error of FP8") {
  constexpr std::int64_t kLines = 48;
  constexpr std::int64_t kDepth = 768;
  std::minstd_rand generator(1);
  std::normal_distribution<float> normal(0, 0.04F);
  std::vector<float> a(kLines * kDepth);
  std::vector<float> b(kLines * kDepth);
  for (float& value : a) value = normal(generator);
  for (float& value : b) value = normal(generator) * 1000;
  for (std::int64_t row = 0; row < kLines; ++row)
    a[row * kDepth + generator() % kDepth] = 400 + normal(generator) * 200;

  const bool is_gradient = GENERATE(false, true);
  const auto error_on = [&](const Device& device) {
    const std::vector<float> out = result_of(
        {.a = fp8(device, {kLines, kDepth}, a), .b = fp8(device, {kLines, kDepth}, b), .is_gradient = is_gradient},
        {kLines, kLines});
    double squares = 0;
    for (std::int64_t i = 0; i < kLines * kLines; ++i) {
      const float* const row = &a[i / kLines * kDepth];
      squares += std::pow(out[i] - std::inner_product(row, row + kDepth, &b[i % kLines * kDepth], 0.0), 2);
    }
    return std::sqrt(squares);
  };
  const double of_fp8 = error_on(make_cpu_device({.threads = 1, .isa = Isa::Portable}));
  for (const Device& device : test::cpu_devices()) {
    INFO(backend_of(device).description());
    CHECK(error_on(device) < 1.01 * of_fp8);
  }
}

TEST_CASE("a softmax's gradient keeps its many small probabilities in fixed point") {
  constexpr std::int64_t kRows = 8;
  constexpr std::int64_t kClasses = 2000;
  const float small = GENERATE(0x1p-6F, 0x1p-12F);  // A quarter of a step, and far less.
  const DType dtype = GENERATE(DType::BF16, DType::E5M2);
  std::vector<float> gradient(kRows * kClasses, small);
  for (std::int64_t row = 0; row < kRows; ++row) {
    gradient[row * kClasses + 100 * row] = -512;
    gradient[row * kClasses + 101 * row + 1] = 512;
  }
  for (const Device& device : test::cpu_devices()) {
    INFO(backend_of(device).description() << ", " << small);
    const auto stored = [&](std::int64_t rows, const std::vector<float>& values) {
      const Tensor codes = Tensor::from_host(device, {rows, kClasses}, values).to(dtype);
      return dtype == DType::BF16 ? codes : with_scale(codes, 1);
    };
    const std::vector<float> sums = result_of({.a = stored(kRows, gradient),
                                               .b = stored(1, std::vector(kClasses, 1.0F)),
                                               .is_gradient = true,
                                               .fixed_point = true},
                                              {kRows, 1});
    for (const float sum : sums) CHECK(std::abs(sum - (kClasses - 2) * small) < 0.25F);
  }
}

TEST_CASE("a row of a matmul is bitwise identical whatever the rows around it, among up to four and among more") {
  constexpr std::int64_t kRows = 61;
  constexpr std::int64_t kColumns = 29;
  constexpr std::int64_t kDepth = 800;
  const DType dtype = GENERATE(DType::F32, DType::BF16);
  const bool fixed_point = GENERATE(false, true);
  for (const Device& device : test::cpu_devices()) {
    INFO(backend_of(device).description());
    const auto inexact = [&](std::int64_t rows) {
      std::vector<float> values = integers(rows * kDepth, rows);
      for (float& value : values) value = std::sin(value) * std::exp(value);
      return Tensor::from_host(device, {rows, kDepth}, values).to(dtype);
    };
    const Tensor a = inexact(kRows);
    const Tensor b = inexact(kColumns);
    const auto last_rows = [&](std::int64_t rows) {
      return result_of({.a = a.slice(kRows - rows, kRows), .b = b, .fixed_point = fixed_point}, {rows, kColumns});
    };
    for (const auto& [fewer, more] :
         {std::pair{60, 61}, {59, 61}, {58, 61}, {11, 61}, {5, 61}, {1, 4}, {2, 4}, {3, 4}}) {
      CAPTURE(fewer, more);
      const std::vector<float> part = last_rows(fewer);
      CHECK(std::equal(part.rbegin(), part.rend(), last_rows(more).rbegin()));
    }
  }
}

}  // namespace
}  // namespace fp8train
