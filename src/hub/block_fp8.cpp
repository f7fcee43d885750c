#include "hub/block_fp8.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "io/json.hpp"
#include "kernels/common/formats.hpp"
#include "models/config.hpp"

namespace fp8train::block_fp8 {
namespace {

/// How far values lie from the nearest value of E4M3, in gaps between two of those.
class GridDistance {
 public:
  void add(float value) {
    using format::E4M3;
    const float below = E4M3::decode(E4M3::encode_stochastic(value, 0));
    const float above = E4M3::decode(E4M3::encode_stochastic(value, std::numeric_limits<std::uint32_t>::max()));
    if (above != below) sum_ += std::abs((value - format::round_to<E4M3>(value)) / (above - below));
    ++count_;
  }

  /// Evenly spread values have a mean of 0.25, give or take 0.001 in a full block. At this mean, rounding to nearest
  /// would lose about 5% of the offsets.
  bool is_small() const { return sum_ < 0.245 * static_cast<double>(count_); }

 private:
  double sum_ = 0;
  std::int64_t count_ = 0;
};

}  // namespace

Shape scales_shape(const Shape& matrix) { return {ceil_div(matrix[0], kSide), ceil_div(matrix[1], kSide)}; }

bool fits(const Shape& matrix) {
  return std::ranges::all_of(matrix, [](std::int64_t side) { return side % kSide == 0 || side < kSide; });
}

bool can_precede(const Shape& matrix) { return matrix[0] % kSide == 0; }

Json config(const std::vector<std::string>& modules_not_converted) {
  return {{"quant_method", "fp8"},
          {"fmt", "e4m3"},
          {"activation_scheme", "dynamic"},
          {"weight_block_size", {kSide, kSide}},
          {"modules_to_not_convert", modules_not_converted},  // For transformers.
          {"ignored_layers", modules_not_converted}};         // For vLLM.
}

void check_config(const JsonFields& config) {
  if (config.find(kQuantizationKey) == nullptr) return;
  const JsonFields given = config.object(kQuantizationKey);
  const Json ours = block_fp8::config({});
  for (const char* key : {"quant_method", "weight_block_size"}) {
    if (const Json value = given.json().value(key, Json()); value != ours[key])
      given.reject(key, fmt::format("is {}, but of quantised models only those in fp8 blocks of {} by {} can be read; "
                                    "use the original model",
                                    describe(value), kSide, kSide));
  }
}

void quantize(std::int64_t first, std::span<float> rows, std::int64_t columns, const WeightRounding& stochastic,
              std::vector<float>& scales) {
  for (std::int64_t left = 0; left < columns; left += kSide) {
    const auto for_each_run = [&](const auto& visit) {
      for (std::int64_t start = left; start < std::ssize(rows); start += columns)
        visit(first + start, rows.subspan(start, std::min(kSide, columns - left)));
    };
    const auto for_each_value = [&](const auto& visit) {
      for_each_run([&](std::int64_t /*index*/, std::span<float> run) { std::ranges::for_each(run, visit); });
    };
    float amax = 0;
    for_each_value([&](float value) { amax = std::max(amax, std::abs(value)); });
    const float scale = amax == 0 ? 1 : std::max(amax / format::E4M3::kMax, std::numeric_limits<float>::min());
    scales.push_back(scale);

    GridDistance distance;
    for_each_value([&](float& value) { distance.add(value /= scale); });
    if (distance.is_small()) {
      for_each_run([&](std::int64_t index, std::span<float> run) { stochastic.round(index, run); });
    } else {
      for_each_value([](float& value) { value = format::round_to<format::E4M3>(value); });
    }
  }
}

ReadValues reader(const StoredTensor& weight, const StoredTensor& scales) {
  if (weight.shape.size() != 2 || scales.shape != scales_shape(weight.shape))
    fail<InputError>("{}: '{}' has the shape {}, which is not one scale for each {} by {} of {}",
                     scales.file->path().string(), scales.name, describe(scales.shape), kSide, kSide,
                     describe(weight.shape));
  std::vector<float> factors(scales.numel);
  scales.read(0, factors);
  return [weight, factors = std::move(factors), blocks = scales.shape[1]](std::int64_t first, std::span<float> values) {
    weight.read(first, values);
    for_each_row(first, values, weight.shape[1], [&](std::int64_t row, std::int64_t column, std::span<float> run) {
      for (float& value : run) value *= factors[row / kSide * blocks + column++ / kSide];
    });
  };
}

}  // namespace fp8train::block_fp8
