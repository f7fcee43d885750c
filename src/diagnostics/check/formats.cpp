#include "diagnostics/check/formats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/check.hpp"
#include "diagnostics/check/estimate.hpp"
#include "kernels/common/config.hpp"

namespace fp8train::check {
namespace {

// clang-format off
//                      exponent  mantissa  max             infinity  saturates
constexpr Format kF32  {8,        23,       0x1.fffffep127, true,     false};
constexpr Format kBF16 {8,        7,        0x1.fep127,     true,     false};
constexpr Format kF16  {5,        10,       65504,          true,     false};
constexpr Format kE4M3 {4,        3,        448,            false,    true};
constexpr Format kE5M2 {5,        2,        57344,          true,     true};
constexpr Format kUE4M4{4,        4,        480,            false,    true};
// clang-format on

// std::ldexp and std::ilogb for normal doubles. They run for every element, and the library's are slow.
constexpr int kDoubleBias = 1023;
constexpr int kDoubleMantissaBits = 52;

double two_to(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + kDoubleBias) << kDoubleMantissaBits);
}

int binade_of(double value) {
  return static_cast<int>(std::bit_cast<std::uint64_t>(std::abs(value)) >> kDoubleMantissaBits) - kDoubleBias;
}

int min_exponent(const Format& format) { return 2 - (1 << (format.exponent_bits - 1)); }
int exponent_of(const Format& format, double value) { return std::max(binade_of(value), min_exponent(format)); }
std::uint32_t sign_bit(const Format& format) { return 1U << (format.exponent_bits + format.mantissa_bits); }
std::uint32_t infinity_code(const Format& format) { return sign_bit(format) - (1U << format.mantissa_bits); }

}  // namespace

double Format::spacing(double value) const { return two_to(exponent_of(*this, value) - mantissa_bits); }

double Format::round(double value, Direction direction) const {
  if (std::isfinite(value)) {
    const double gap = spacing(value);
    const double steps = value / gap;
    value = gap * (direction == Direction::Down ? std::floor(steps)
                   : direction == Direction::Up ? std::ceil(steps)
                                                : std::rint(steps));
  }
  if (std::abs(value) > max) return saturates ? std::copysign(max, value) : std::copysign(kInfinity, value);
  return value;
}

std::uint32_t Format::encode(double value) const {
  if (std::isnan(value) || (std::isinf(value) && !has_infinity)) return sign_bit(*this) - 1;
  const std::uint32_t sign = std::signbit(value) ? sign_bit(*this) : 0;
  if (std::isinf(value)) return sign + infinity_code(*this);
  // Codes count the format's numbers upwards from zero.
  const int exponent = exponent_of(*this, value);
  const auto binades = static_cast<std::uint32_t>(exponent - min_exponent(*this));
  const auto steps = static_cast<std::uint32_t>(std::abs(value) * two_to(mantissa_bits - exponent));
  return sign + (binades << mantissa_bits) + steps;
}

double Format::decode(std::uint32_t code) const {
  const std::uint32_t count = code & (sign_bit(*this) - 1);
  const int binades = std::max(static_cast<int>(count >> mantissa_bits) - 1, 0);
  double value = (count - (binades << mantissa_bits)) * two_to(binades + min_exponent(*this) - mantissa_bits);
  if (value > max) value = kNan;
  if (has_infinity && count == infinity_code(*this)) value = kInfinity;
  return code == count ? value : -value;
}

double Format::block_scale(double amax) const {
  const double below = two_to(binade_of(std::max(amax / max, kMinNormal)));
  return amax <= max * below ? below : 2 * below;
}

const Format& format_of(DType dtype) {
  switch (dtype) {
    case DType::F32:
      return kF32;
    case DType::BF16:
      return kBF16;
    case DType::F16:
      return kF16;
    case DType::E4M3:
      return kE4M3;
    case DType::E5M2:
      return kE5M2;
    case DType::UE4M4:
      return kUE4M4;
    default:
      fail<UsageError>("{} is not a floating dtype", to_string(dtype));
  }
}

std::int64_t scale_index(Scaling scaling, std::int64_t columns, std::int64_t element) {
  if (scaling == Scaling::None || scaling == Scaling::PerTensor) return 0;
  const std::int64_t row = element / columns;
  const std::int64_t band = scaling == Scaling::Tile ? row / kFp8BlockSize : row;
  const std::int64_t block = scaling == Scaling::MxBlock ? kMxBlockSize : kFp8BlockSize;
  return band * ceil_div(columns, block) + element % columns / block;
}

}  // namespace fp8train::check
