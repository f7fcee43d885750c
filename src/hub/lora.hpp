// LoRA (Hu et al., 2021) on a language model, by the names and in the files that PEFT uses.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/load.hpp"
#include "models/stored_weight.hpp"

namespace fp8train {

/// What PEFT puts before the name of a module.
inline constexpr std::string_view kAdapterPrefix = "base_model.model.";

class JsonFields;

/// Freezes all but the modules to save, and gives the other targets their adapters. Throws InputError for a name that
/// fits no layer.
void add_adapters(CausalLm& model, const LoraOptions& options);
bool has_adapters(const CausalLm& model);

struct AdapterTensor {
  Parameter parameter;
  StoredPart part;
};

/// What adapter_model.safetensors holds.
std::vector<AdapterTensor> adapter_tensors(const CausalLm& model);
/// The same with the parameters' initial values.
TensorSources initial_adapter_tensors(const CausalLm& model);
/// What adapter_config.json holds, for a model that has adapters.
nlohmann::json adapter_config(const CausalLm& model, const std::string& base,
                              const std::optional<std::string>& revision);
/// The options that give a model the adapters which adapter_config() described.
LoraOptions lora_options_of(const JsonFields& config);

/// PEFT's name for a module's matrix 'A' or 'B'.
std::string adapter_tensor_name(const std::string& module, char matrix);

/// Freezes a model and gives it a trained adapter, of which with_saved_modules() has taken its share. Throws InputError
/// for a tensor that does not fit the model, and for a kind of adapter that is not plain LoRA.
void load_adapter(CausalLm& model, const JsonFields& config, TensorSources tensors);
/// Adds the adapter's products to the model's initial values instead, in FP32.
void merge_adapter(const CausalLm& model, const JsonFields& config, TensorSources tensors);

}  // namespace fp8train
