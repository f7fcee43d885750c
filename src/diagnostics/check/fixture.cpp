#include "diagnostics/check/fixture.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string>

namespace fp8train::check {
namespace {

static_assert(std::endian::native == std::endian::little, "codes are copied as the low bytes of a word");

constexpr std::int64_t kGuardBytes = Pool::kAlignment;
/// NaN in every floating dtype.
constexpr std::uint8_t kNanByte = 0xff;
/// Not NaN, because a NaN that was read past an input could be written over an equal guard unseen.
constexpr std::uint8_t kOutputGuardByte = 0x5a;
/// FNV-1a.
std::uint64_t hash(std::uint64_t state, std::span<const std::byte> bytes) {
  for (const std::byte byte : bytes) state = (state ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3ULL;
  return state;
}

std::vector<std::uint8_t> encode(DType dtype, const Values& numbers) {
  const Format& format = format_of(dtype);
  std::vector<std::uint8_t> bytes(numbers.size() * size_of(dtype));
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const std::uint32_t code = format.encode(numbers[i]);
    std::memcpy(&bytes[i * size_of(dtype)], &code, size_of(dtype));
  }
  return bytes;
}

std::vector<std::uint8_t> bytes_of(const Tensor& tensor) {
  std::vector<std::uint8_t> bytes(tensor.nbytes());
  download(tensor, bytes.data());
  return bytes;
}

Shape scales_shape(const Device& device, Storage storage, const Shape& shape) {
  return Tensor::empty(device, shape, storage.dtype, storage.scaling).scales().shape();
}

void attach_scales(const Tensor& tensor, Scaling scaling, Tensor scales) {
  tensor.impl().scaling = scaling;
  tensor.impl().scales = std::move(scales);
}

/// In standard deviations.
constexpr double kMostBias = 5;

bool matches(double got, Estimate expected, double low, double high) {
  if (!std::isfinite(expected.value) && expected.error != 0) return !std::isfinite(got);
  return std::isnan(expected.value) ? std::isnan(got) : low <= got && got <= high;
}

}  // namespace

Fixture::Fixture(Device device, const MatrixAccuracy& accuracy, std::string_view seed)
    : device_(std::move(device)), accuracy_(accuracy), seed_{hash(0, std::as_bytes(std::span(seed)))} {}

RandomKey Fixture::key() { return seed_.with(draws_++); }

std::int64_t Fixture::below(std::int64_t limit) { return static_cast<std::int64_t>(key().value % limit); }

Values Fixture::draw(const Shape& shape, const Fill& fill) {
  Values values(numel_of(shape));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const RandomKey random = key();
    const double bell = (static_cast<double>(random.bits(0)) - random.bits(1)) * 0x1p-32;
    const auto divisor = static_cast<double>(std::uint64_t{1} << (random.bits(2) % fill.binades));
    const bool zero = fill.zero_blocks && scale_index(Scaling::Block, shape.back(), i) % 3 == 2;
    values[i] = zero ? 0 : fill.mean + fill.reach * bell / divisor;
  }
  if (fill.special && !values.empty()) {
    values[std::lround(fill.position * static_cast<double>(values.size() - 1))] = *fill.special;
  }
  return values;
}

Tensor Fixture::place(DType dtype, const Shape& shape, const Bytes& content, Access access) {
  const std::int64_t numel = numel_of(shape);
  const std::int64_t guard = kGuardBytes / size_of(dtype) + (numel % kFp8BlockSize == 0 ? 0 : 1);
  const Bytes guard_bytes(guard * size_of(dtype), access == Access::Read ? kNanByte : kOutputGuardByte);
  const Tensor whole = Tensor::empty(device_, {guard + numel + guard}, dtype);
  const Tensor before = whole.slice(0, guard);
  const Tensor middle = whole.slice(guard, guard + numel);
  const Tensor after = whole.slice(guard + numel, guard + numel + guard);
  upload(before, guard_bytes.data());
  upload(middle, content.data());
  upload(after, guard_bytes.data());
  protected_.push_back({"guard before a tensor", before, guard_bytes});
  protected_.push_back({"guard after a tensor", after, guard_bytes});
  if (access == Access::Read) protected_.push_back({"bytes of an input", middle, content});
  return middle.reshape(shape);
}

Values Fixture::pick_scales(Storage storage, const Shape& shape, const Values& values) {
  if (storage.scaling == Scaling::None) return {1};
  const Format& format = format_of(storage.dtype);
  Values scales(numel_of(scales_shape(device_, storage, shape)));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    double& amax = scales[scale_index(storage.scaling, shape.back(), i)];
    if (std::isfinite(values[i])) amax = raise_amax(amax, values[i]);
  }
  for (double& scale : scales) {
    const double amax = scale == 0 ? 1 : scale;
    scale = storage.scaling == Scaling::PerTensor ? to_fp32(std::max(amax / format.max, kMinNormal))
                                                  : std::ldexp(format.block_scale(amax), static_cast<int>(below(3)));
  }
  return scales;
}

Array Fixture::make(Storage storage, const Shape& shape, const Values& values, Access access) {
  const Format& format = format_of(storage.dtype);
  const Values scales = pick_scales(storage, shape, values);
  Values stored(values.size());
  Values held(values.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const double scale = scales[scale_index(storage.scaling, shape.back(), i)];
    const bool as_is = std::isinf(values[i]) && format.has_infinity;
    stored[i] = as_is ? values[i] : format.round(std::clamp(values[i] / scale, -format.max, format.max));
    held[i] = stored[i] * scale;
  }
  const Tensor tensor = place(storage.dtype, shape, encode(storage.dtype, stored), access);
  if (storage.scaling != Scaling::None) {
    attach_scales(tensor, storage.scaling,
                  place(DType::F32, scales_shape(device_, storage, shape), encode(DType::F32, scales), access));
  }
  return {tensor, std::move(held)};
}

Array Fixture::input(Storage storage, const Shape& shape, const Values& values) {
  return make(storage, shape, values, Access::Read);
}

Array Fixture::input(Storage storage, const Shape& shape, const Fill& fill) {
  return input(storage, shape, draw(shape, fill));
}

Array Fixture::in_out(Storage storage, const Shape& shape, const Values& values) {
  return make(storage, shape, values, Access::Write);
}

Array Fixture::in_out(Storage storage, const Shape& shape, const Fill& fill) {
  return in_out(storage, shape, draw(shape, fill));
}

Tensor Fixture::indices(const std::vector<std::int32_t>& values) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(values.data());
  return place(DType::I32, {std::ssize(values)}, Bytes(first, first + std::span(values).size_bytes()), Access::Read);
}

Tensor Fixture::output(Storage storage, const Shape& shape) {
  Tensor tensor = place(storage.dtype, shape, Bytes(numel_of(shape) * size_of(storage.dtype), kNanByte), Access::Write);
  if (storage.scaling != Scaling::None) {
    attach_scales(tensor, storage.scaling, output(DType::F32, scales_shape(device_, storage, shape)));
  }
  return tensor;
}

void Fixture::digest(std::span<const std::byte> bytes) { result_.digest = hash(result_.digest, bytes); }

Values Fixture::read(const Tensor& tensor) {
  Bytes bytes = bytes_of(tensor);
  const Format& format = format_of(tensor.dtype());
  const std::int64_t width = size_of(tensor.dtype());
  Values numbers(tensor.numel());
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    std::uint32_t code = 0;
    std::memcpy(&code, &bytes[i * width], width);
    numbers[i] = format.decode(code);
    // A GPU does not pass on the sign and payload of a NaN, so all count as one in the digest.
    if (std::isnan(numbers[i])) std::memset(&bytes[i * width], kNanByte, width);
  }
  digest(std::as_bytes(std::span(bytes)));
  return numbers;
}

Result Fixture::finish() {
  for (const Protected& region : protected_) {
    const Bytes now = bytes_of(region.memory);
    if (now == region.bytes) continue;
    for (std::int64_t i = 0; i < std::ssize(now); ++i) {
      if (now[i] != region.bytes[i]) report(region.name, i, now[i], region.bytes[i]);
    }
  }
  return std::move(result_);
}

// ---- Checks

Values Fixture::expect(std::string_view name, const Tensor& tensor, const Estimates& expected, Rounding rounding) {
  const Format& format = format_of(tensor.dtype());
  const bool nearest = rounding == Rounding::Nearest;
  const double least = rounding == Rounding::StochasticNonZero ? format.spacing(0) : 0;
  Values got = read(tensor);
  for (std::int64_t i = 0; i < std::ssize(got); ++i) {
    const auto [value, error] = expected.at(i);
    double low = format.round(value - error, nearest ? Direction::Nearest : Direction::Down);
    const double high = format.round(value + error, nearest ? Direction::Nearest : Direction::Up);
    if (value > error) low = std::max(low, least);
    if (!matches(got[i], expected[i], low, high)) report(name, i, got[i], expected[i]);
  }
  if (!nearest) expect_unbiased(name, format, got, expected, least);
  return got;
}

/// Counts how often a magnitude went up. Rounding to nearest is also unbiased over evenly spread values, so those in
/// the lower and in the upper half of their gap are counted apart.
void Fixture::expect_unbiased(std::string_view name, const Format& format, const Values& got, const Estimates& expected,
                              double least) {
  struct Tally {
    double ups = 0;
    double mean = 0;
    double variance = 0;
    double doubt = 1;
  };
  std::array<Tally, 2> halves;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double magnitude = std::abs(expected[i].value);
    if (!(least < magnitude && magnitude < format.max)) continue;
    const double gap = format.spacing(magnitude);
    const double floor = format.round(magnitude, Direction::Down);
    const double chance = (magnitude - floor) / gap;
    Tally& tally = halves[chance < 0.5 ? 0 : 1];
    tally.ups += (std::abs(got[i]) - floor) / gap;
    tally.mean += chance;
    tally.variance += chance * (1 - chance);
    tally.doubt += expected[i].error / gap;
  }
  for (int half = 0; half < 2; ++half) {
    const Tally& tally = halves[half];
    expect(std::string(name) + " rounded up", tally.ups,
           {tally.mean, kMostBias * std::sqrt(tally.variance) + tally.doubt}, half);
  }
}

void Fixture::expect(std::string_view name, double got, Estimate expected, std::int64_t index) {
  if (std::isnan(got)) got = kNan;
  digest(std::as_bytes(std::span(&got, 1)));
  if (!matches(got, expected, expected.value - expected.error, expected.value + expected.error)) {
    report(name, index, got, expected);
  }
}

void Fixture::expect_with_amax(std::string_view name, const Tensor& tensor, const Estimates& expected,
                               const Tensor& amax) {
  const Values got = expect(name, tensor, expected);
  if (amax.defined()) expect("amax", amax, {amax_of(got)});
}

Values Fixture::expect_scales(std::string_view name, const Tensor& tensor, const Estimates& amaxes) {
  const Format& format = format_of(tensor.dtype());
  const Values scales = read(tensor.scales());
  Values factors;
  for (std::int64_t i = 0; i < std::ssize(scales); ++i) {
    const auto [amax, error] = amaxes.at(i);
    double factor = 1 / scales[i];
    double low = kMinSubnormal;
    double high = format_of(DType::F32).max;
    if (std::isfinite(amax) && amax > error) {  // Any other amax leaves the scale open.
      if (tensor.scaling() == Scaling::PerTensor) {
        factor = std::min(to_fp32(format.max / amax), 1 / kMinNormal);
        low = high = to_fp32(1 / factor);
      } else {
        low = format.block_scale(amax - error);
        high = format.block_scale(amax + error);
      }
    }
    if (!(low <= scales[i] && scales[i] <= high))
      report(std::string(name) + " scales", i, scales[i], {low, high - low});
    factors.push_back(factor);
  }
  return factors;
}

Values Fixture::expect_scaled(std::string_view name, const Tensor& tensor, Estimates expected, const Estimates& amaxes,
                              Rounding rounding) {
  if (tensor.scaling() == Scaling::None) return expect(name, tensor, expected, rounding);
  const Values factors = expect_scales(name, tensor, amaxes);
  const std::int64_t columns = columns_of(tensor);
  for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
    const double factor = factors[scale_index(tensor.scaling(), columns, i)];
    const auto [value, error] = expected[i];
    expected[i] = error == 0 ? Estimate(to_fp32(value * factor)) : Estimate(value * factor, error * factor);
  }
  return expect(name, tensor, expected, rounding);
}

void Fixture::expect_same(std::string_view name, const Tensor& tensor, const Tensor& other) {
  const Values numbers = read(other);
  expect(name, tensor, {numbers.begin(), numbers.end()});
  if (tensor.scaling() != Scaling::None) expect_same(std::string(name) + " scales", tensor.scales(), other.scales());
}

void Fixture::report(std::string_view name, std::int64_t index, double got, Estimate expected) {
  std::vector<Mismatch>& mismatches = result_.mismatches;
  if (!mismatches.empty() && mismatches.back().output == name) {
    ++mismatches.back().count;
  } else {
    mismatches.push_back({std::string(name), index, got, expected.value, expected.error});
  }
}

Estimates amaxes_of(const Tensor& tensor, const Estimates& values) {
  if (tensor.scaling() == Scaling::None) return {};
  Estimates amaxes(tensor.scales().numel());
  const std::int64_t columns = columns_of(tensor);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    Estimate& amax = amaxes[scale_index(tensor.scaling(), columns, i)];
    amax = {raise_amax(amax.value, values[i].value), std::max(amax.error, values[i].error)};
  }
  return amaxes;
}

}  // namespace fp8train::check
