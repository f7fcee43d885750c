// Values that operations take.
#pragma once

#include <cstdint>

namespace fp8train {

/// The label of a row that does not count towards a loss.
inline constexpr std::int32_t kIgnoreLabel = -100;

/// The functions of activate().
enum class Activation : std::uint8_t {
  Relu,
  Gelu,      ///< x·Φ(x).
  GeluTanh,  ///< The approximation of Gelu that GPT-2 uses.
  Silu,      ///< x·sigmoid(x).
};

}  // namespace fp8train
