#pragma once

#include <string>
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

/// It gives the names that PEFT goes by, which are those of the modules in the class that the model's config names.
FileLayout peft_layout(const CausalLm& model);
/// The names that an adapter may have for such a module. It was trained on a model with towers, or on its text model.
std::vector<std::string> names_in_adapters(const std::string& module);

/// What follows the last dot.
inline std::string last_name(const std::string& name) { return name.substr(name.rfind('.') + 1); }

/// Those that a model's files hold: not adapters, or rows that train apart from their tables.
std::vector<NamedParameter> stored_parameters(const CausalLm& model);

/// All but the head, as files of that layout have them.
std::vector<LinearLayer> stored_linear_layers(const CausalLm& model, const FileLayout& layout);
/// Those that can have an adapter: not routers or experts. Their parts have the names of peft_layout().
std::vector<LinearLayer> adaptable_layers(const CausalLm& model);

}  // namespace fp8train
