#pragma once

#include <string_view>
#include <vector>

#include "models/causal_lm.hpp"
#include "nn/lora.hpp"

namespace fp8train {

struct LinearLayer {
  LoraLinear* module = nullptr;  ///< Null for one that can have no adapter.
  Parameter weight;
  std::vector<StoredPart> parts;  ///< Of the weight: one for each linear module that Hugging Face has in its place.
  bool in_block = false;
  bool allows_fp8 = true;
  std::string experts;  ///< For an expert's, Hugging Face's name for the module that holds all experts.
};

/// All but the head.
std::vector<LinearLayer> all_linear_layers(const CausalLm& model);
/// Those that can have an adapter: not routers or experts. Their parts have the names of the modules in a loaded model,
/// which PEFT goes by, rather than those in its files.
std::vector<LinearLayer> linear_layers(const CausalLm& model);

/// For a name in the files, or in any of transformers' classes for the model, that in the class which its config names.
std::string loaded_name(const ModelConfig& config, const std::string& name);

}  // namespace fp8train
