#include "hub/weight_rounding.hpp"

#include <cmath>

#include "kernels/common/formats.hpp"
#include "nn/name_pattern.hpp"

namespace fp8train {
namespace {

/// Dividing by a block's scale can miss a value that was in E4M3 before by a few of FP32's last bits.
constexpr float kScalingError = 0x1p-21F;

template <class Format>
void round_stochastically(RandomKey key, std::int64_t first, std::span<float> values, float tolerance) {
  for (float& value : values) {
    // With the value in the key, a model that is trained and saved over and over gets new noise each time.
    const auto noise = static_cast<std::uint32_t>(key.with(first++).with(to_bits(value)).value);
    const float nearest = format::round_to<Format>(value);
    const float rounded = std::abs(value - nearest) <= tolerance * std::abs(value)
                              ? nearest
                              : Format::decode(Format::encode_stochastic(value, noise));
    if (is_finite(rounded)) value = rounded;
  }
}

}  // namespace

WeightRounding::WeightRounding(std::string_view tensor, DType dtype) : key_{hash_name(tensor)}, dtype_(dtype) {}

void WeightRounding::round(std::int64_t first, std::span<float> values) const {
  if (dtype_ == DType::BF16) round_stochastically<format::BF16>(key_, first, values, 0);
  if (dtype_ == DType::F16) round_stochastically<format::F16>(key_, first, values, 0);
  if (dtype_ == DType::E4M3) round_stochastically<format::E4M3>(key_, first, values, kScalingError);
}

}  // namespace fp8train
