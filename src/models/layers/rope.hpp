// Rotary position embeddings, as the configs of transformers 4 and 5 describe them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "fp8train/layers.hpp"

namespace fp8train {

class JsonFields;

/// What a family assumes where its config is silent.
struct RopeDefaults {
  double theta = 1e4;
  std::string_view theta_key = "rope_theta";  ///< Where transformers 4 has it, if anywhere.
  std::string_view type = "default";
  /// The share of a head that is turned. Without it the family turns all, and refuses a partial_rotary_factor.
  std::optional<double> share;
  /// For a family with a RoPE for each type of layer. `rope_scaling` is then that of "full_attention" alone.
  std::string_view layer_type;
  bool yarn_is_longrope = false;  ///< As in Phi-3's first configs.
};

/// The frequencies, and how they came about for formats that store that instead.
struct Rope : RotaryOptions {
  /// Yarn has its usual constants. With others it is ByPair, as is all that no formula here covers.
  enum class Scaling : std::uint8_t { None, Linear, Yarn, ByPair };

  double theta = 0;
  Scaling scaling = Scaling::None;
  double factor = 1;         ///< For Linear and Yarn.
  std::int64_t context = 0;  ///< For Yarn: the length that the model was first trained on.
};

/// Fills in the frequencies, the amplitude and the head size.
Rope read_rope(const JsonFields& config, std::int64_t head_size, const RopeDefaults& defaults = {});

/// The positions that YaRN extends a model to, or 0. Configs often leave max_position_embeddings as it was.
std::int64_t yarn_positions(const JsonFields& config);

}  // namespace fp8train
