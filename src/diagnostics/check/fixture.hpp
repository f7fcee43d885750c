// One run of one case: makes its tensors, runs its operation and checks the outputs.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "backend/backend.hpp"
#include "diagnostics/check/check.hpp"
#include "diagnostics/check/estimate.hpp"
#include "diagnostics/check/formats.hpp"
#include "diagnostics/check/samples.hpp"

namespace fp8train::check {

/// A tensor, and the exact values that it started with. A default one stands for an absent argument.
struct Array {
  Tensor tensor;
  Values values;

  operator const Tensor&() const { return tensor; }
  double operator[](std::int64_t index) const { return values[index]; }
  std::int64_t size() const { return std::ssize(values); }
  Estimates exact() const { return {values.begin(), values.end()}; }
  /// Sums that start from the values.
  Sums sums() const { return {values.begin(), values.end()}; }
};

enum class Rounding : std::uint8_t {
  Nearest,
  Stochastic,         ///< To either neighbour, without bias.
  StochasticNonZero,  ///< Likewise, but a positive value stays positive.
};

/// Every tensor and its scales lie between guards. Those of an input are NaN, which shows in a result that reads them;
/// finish() reports a guard or an input that was written. A tensor that is not made of whole blocks starts one element
/// past an aligned address, as a slice may.
class Fixture {
 public:
  Fixture(Device device, const MatrixAccuracy& accuracy, std::string_view seed);

  // ---- Inputs. Values are rounded to the storage, under scales that differ from block to block.

  std::int64_t below(std::int64_t limit);
  RandomKey key();
  Values draw(const Shape& shape, const Fill& fill = kNormal);

  Array input(Storage storage, const Shape& shape, const Values& values);
  Array input(Storage storage, const Shape& shape, const Fill& fill = kNormal);
  Array scalar(double value) { return input(DType::F32, {1}, Values{value}); }
  Tensor indices(const std::vector<std::int32_t>& values);

  template <class T>
  DeviceArray<T> records(const std::vector<T>& values) const {
    return DeviceArray<T>(device_, std::span<const T>(values));
  }

  // ---- Outputs

  /// All NaN, so that an element that is not written shows.
  Tensor output(Storage storage, const Shape& shape);
  /// An amax output, or no tensor if `absent`.
  Tensor amax_output(bool absent = false) { return absent ? Tensor() : output(DType::F32, {1}); }
  /// An output that is also read.
  Array in_out(Storage storage, const Shape& shape, const Values& values);
  Array in_out(Storage storage, const Shape& shape, const Fill& fill = kNormal);

  void run(const op::Operation& operation) const { backend_of(device_).run(operation); }
  const Device& device() const { return device_; }
  const MatrixAccuracy& accuracy() const { return accuracy_; }

  // ---- Checks

  /// The stored numbers, without their scales. Their bytes go into the digest.
  Values read(const Tensor& tensor);

  /// Each stored number must be a rounding of something within its estimate. Returns the stored numbers.
  Values expect(std::string_view name, const Tensor& tensor, const Estimates& expected,
                Rounding rounding = Rounding::Nearest);
  /// For a number in a record.
  void expect(std::string_view name, double got, Estimate expected, std::int64_t index = 0);
  /// As expect(); and `amax`, if it is present, must be exactly that of the stored numbers.
  void expect_with_amax(std::string_view name, const Tensor& tensor, const Estimates& expected, const Tensor& amax);
  /// As expect(), for a tensor that may have scales. They must be the ones for `amaxes`.
  Values expect_scaled(std::string_view name, const Tensor& tensor, Estimates expected, const Estimates& amaxes,
                       Rounding rounding = Rounding::Nearest);
  /// The same stored numbers and scales.
  void expect_same(std::string_view name, const Tensor& tensor, const Tensor& other);

  Result finish();

 private:
  enum class Access : std::uint8_t { Read, Write };
  using Bytes = std::vector<std::uint8_t>;

  /// Memory that no operation may change.
  struct Protected {
    std::string_view name;
    Tensor memory;
    Bytes bytes;
  };

  Tensor place(DType dtype, const Shape& shape, const Bytes& content, Access access);
  Array make(Storage storage, const Shape& shape, const Values& values, Access access);
  Values pick_scales(Storage storage, const Shape& shape, const Values& values);
  /// Returns what the values under each scale were multiplied by.
  Values expect_scales(std::string_view name, const Tensor& tensor, const Estimates& amaxes);
  void expect_unbiased(std::string_view name, const Format& format, const Values& got, const Estimates& expected,
                       double least);
  void digest(std::span<const std::byte> bytes);
  void report(std::string_view name, std::int64_t index, double got, Estimate expected);

  Device device_;
  MatrixAccuracy accuracy_;
  RandomKey seed_;
  std::uint64_t draws_ = 0;
  std::vector<Protected> protected_;
  Result result_;
};

/// The amax under each of a tensor's scales, if it held `values`; none if it has no scales.
Estimates amaxes_of(const Tensor& tensor, const Estimates& values);

}  // namespace fp8train::check
