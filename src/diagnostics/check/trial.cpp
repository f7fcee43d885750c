// How a Trial moves values to and from its device.
#include "diagnostics/check/trial.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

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

}  // namespace

Trial::Trial(Device device, const MatrixAccuracy& accuracy, std::string_view seed)
    : device_(std::move(device)), accuracy_(accuracy), seed_{hash(0, std::as_bytes(std::span(seed)))} {}

RandomKey Trial::key() { return seed_.with(draws_++); }

std::int64_t Trial::below(std::int64_t limit) { return static_cast<std::int64_t>(key().value % limit); }

Values Trial::draw(const Shape& shape, const Fill& fill) {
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

Tensor Trial::place(DType dtype, const Shape& shape, const Bytes& content, Access access) {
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

Values Trial::pick_scales(Storage storage, const Shape& shape, const Values& values) {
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

Array Trial::make(Storage storage, const Shape& shape, const Values& values, Access access) {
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

Array Trial::input(Storage storage, const Shape& shape, const Values& values) {
  return make(storage, shape, values, Access::Read);
}

Array Trial::input(Storage storage, const Shape& shape, const Fill& fill) {
  return input(storage, shape, draw(shape, fill));
}

Array Trial::in_out(Storage storage, const Shape& shape, const Values& values) {
  return make(storage, shape, values, Access::Write);
}

Array Trial::in_out(Storage storage, const Shape& shape, const Fill& fill) {
  return in_out(storage, shape, draw(shape, fill));
}

Tensor Trial::indices(const std::vector<std::int32_t>& values) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(values.data());
  return place(DType::I32, {std::ssize(values)}, Bytes(first, first + std::span(values).size_bytes()), Access::Read);
}

Tensor Trial::output(Storage storage, const Shape& shape) {
  Tensor tensor = place(storage.dtype, shape, Bytes(numel_of(shape) * size_of(storage.dtype), kNanByte), Access::Write);
  if (storage.scaling != Scaling::None) {
    attach_scales(tensor, storage.scaling, output(DType::F32, scales_shape(device_, storage, shape)));
  }
  return tensor;
}

void Trial::digest(std::span<const std::byte> bytes) { result_.digest = hash(result_.digest, bytes); }

Values Trial::read(const Tensor& tensor) {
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

Result Trial::finish() {
  for (const Protected& region : protected_) {
    const Bytes now = bytes_of(region.memory);
    if (now == region.bytes) continue;
    for (std::int64_t i = 0; i < std::ssize(now); ++i) {
      if (now[i] != region.bytes[i]) report(region.name, i, now[i], region.bytes[i]);
    }
  }
  return std::move(result_);
}

}  // namespace fp8train::check
