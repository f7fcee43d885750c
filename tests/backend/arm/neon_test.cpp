// What the table of cases cannot show of the NEON build: exact bits, and the edges of the microkernel's operands.
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <limits>
#include <stdexcept>
#include <vector>

#include "kernels/common/formats.hpp"
#include "kernels/cpu/matmul/microkernel.hpp"
#include "kernels/cpu/simd.hpp"

namespace fp8train::cpu::neon {
namespace {

/// A matrix of inexact numbers, with a gap between its rows. An access past its last element ends the program.
class GuardedMatrix {
 public:
  GuardedMatrix(std::int64_t rows, std::int64_t columns) : stride_(columns + 3), size_((rows - 1) * stride_ + columns) {
    const std::int64_t page = sysconf(_SC_PAGESIZE);
    bytes_ = round_up(size_ * size_of(DType::F32), page) + page;
    pages_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages_ == MAP_FAILED) throw std::runtime_error("mmap failed");
    void* const guard = static_cast<std::byte*>(pages_) + bytes_ - page;
    if (mprotect(guard, page, PROT_NONE) != 0) throw std::runtime_error("mprotect failed");
    data_ = static_cast<float*>(guard) - size_;
    for (std::int64_t i = 0; i < size_; ++i) data_[i] = static_cast<float>((i * 37 + size_) % 101 - 50) / 7;
  }
  ~GuardedMatrix() { munmap(pages_, bytes_); }
  GuardedMatrix(const GuardedMatrix&) = delete;
  GuardedMatrix& operator=(const GuardedMatrix&) = delete;

  WordMatrix words() const { return {data_, stride_}; }
  std::vector<float> with_gaps() const { return {data_, data_ + size_}; }

 private:
  std::int64_t stride_;
  std::int64_t size_;
  std::int64_t bytes_;
  void* pages_;
  float* data_;
};

/// In a tile of any shape, each sum must be one chain of FMAs along the depth.
bool multiplies_exactly(std::int64_t rows, std::int64_t columns, std::int64_t depth, bool accumulate) {
  const GuardedMatrix left(rows, depth);
  const GuardedMatrix right(depth, columns);
  const GuardedMatrix sums(rows, columns);
  std::vector<float> expected = sums.with_gaps();
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      float sum = 0;
      for (std::int64_t i = 0; i < depth; ++i)
        sum = std::fma(left.words().row(row)[i], right.words().row(i)[column], sum);
      float& out = expected[row * sums.words().stride + column];
      out = accumulate ? out + sum : sum;
    }
  }
  multiply({.packing = Packing::Single,
            .rows = rows,
            .columns = columns,
            .depth = depth,
            .left = left.words(),
            .right = right.words(),
            .sums = sums.words(),
            .accumulate = accumulate});
  return sums.with_gaps() == expected;
}

bool every_shape_multiplies_exactly() {
  for (std::int64_t rows = 1; rows <= 2 * kTileRows + 1; ++rows) {
    for (std::int64_t columns = 2 * kLanes; columns <= 2 * kTileColumns; columns += 2 * kLanes) {
      for (std::int64_t depth = 1; depth <= 13; ++depth) {
        if (multiplies_exactly(rows, columns, depth, false) && multiplies_exactly(rows, columns, depth, true)) continue;
        fmt::print("wrong sums for {} rows, {} columns and a depth of {}\n", rows, columns, depth);
        return false;
      }
    }
  }
  return true;
}

bool max_and_min_give_the_second_beside_nan() {
  const Floats nan = broadcast(std::numeric_limits<float>::quiet_NaN());
  const Floats one = broadcast(1);
  return max(nan, one)[0] == 1 && min(nan, one)[0] == 1 && std::isnan(max(one, nan)[0]) && std::isnan(min(one, nan)[0]);
}

bool same_or_both_nan(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : as<std::uint32_t>(a) == as<std::uint32_t>(b);
}

/// Every code, the tie between it and the next, and the floats on both sides of that tie.
bool f16_converts_as_in_software() {
  using format::F16;
  for (std::uint32_t code = 0; code <= 0xffff; ++code) {
    const float value = F16::decode(code);
    if (!same_or_both_nan(from_f16(narrow(Words{} + code))[0], value)) return false;
    const float tie = (value + F16::decode((code + 1) & 0xffff)) / 2;
    const Floats values{value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)};
    const Halves codes = to_f16(values);
    for (int lane = 0; lane < kLanes; ++lane) {
      if (!same_or_both_nan(F16::decode(codes[lane]), F16::decode(F16::encode(values[lane])))) return false;
    }
  }
  return true;
}

}  // namespace
}  // namespace fp8train::cpu::neon

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace fp8train::cpu::neon;
  int failures = 0;
  const auto report = [&](const char* name, bool passed) {
    fmt::print("{}: {}\n", passed ? "passed" : "FAILED", name);
    failures += passed ? 0 : 1;
  };
  report("the microkernel is exact and stays within its operands", every_shape_multiplies_exactly());
  report("max and min give their second operand if either is NaN", max_and_min_give_the_second_beside_nan());
  report("F16 is converted as it is in software", f16_converts_as_in_software());
  return failures;
}
