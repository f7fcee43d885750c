// The FP8 format that vLLM and transformers serve: a linear layer's weight is E4M3, and a second tensor holds the
// scale that multiplies each block of 128×128 back.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <vector>

#include "hub/weight_rounding.hpp"
#include "io/safetensors.hpp"
#include "models/stored_weight.hpp"

namespace fp8train {
class JsonFields;
}

namespace fp8train::block_fp8 {

inline constexpr std::int64_t kSide = 128;

inline std::string scales_name(const std::string& weight) { return weight + "_scale_inv"; }
Shape scales_shape(const Shape& matrix);

/// Whether each side is a multiple of the block size, or below it. Otherwise transformers, which tells a block's size
/// from the number of scales, would refuse the matrix or apply the wrong ones.
bool fits(const Shape& matrix);
/// Whether a server can put another matrix below this one. vLLM fuses q, k and v, and gate and up, and refuses a part
/// that would share a block with the next.
bool can_precede(const Shape& matrix);

/// The value of kQuantizationKey.
nlohmann::json config(const std::vector<std::string>& modules_not_converted);
/// Throws InputError if a config.json says that the model is quantised in any other way.
void check_config(const JsonFields& config);

/// Turns up to kSide full rows, from row-major index `first` on, into values of E4M3, and appends their blocks'
/// scales.
///
/// A block whose values crowd round those of E4M3 comes from an FP8 model, and their small offsets are the training: it
/// is rounded by `stochastic`. In any other block an update carries a value to the next one in proportion to its size,
/// so rounding to nearest keeps the training too, with half the squared error.
void quantize(std::int64_t first, std::span<float> rows, std::int64_t columns, const WeightRounding& stochastic,
              std::vector<float>& scales);

/// Reads a weight's true values. Throws InputError if the scales do not fit it.
ReadValues reader(const StoredTensor& weight, const StoredTensor& scales);

}  // namespace fp8train::block_fp8
