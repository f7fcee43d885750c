#pragma once

#include <string_view>
#include <vector>

#include "models/causal_lm.hpp"
#include "nn/lora.hpp"

namespace fp8train {

inline constexpr std::string_view kHeadModule = "lm_head";

struct LinearLayer {
  LoraLinear* module = nullptr;
  Parameter weight;
  std::vector<StoredPart> parts;  ///< Of the weight: one for each linear module that Hugging Face has in its place.
  bool in_block = false;
};

/// All but the head.
std::vector<LinearLayer> linear_layers(const CausalLm& model);

}  // namespace fp8train
