// What an adapter holds besides LoRA's matrices: PEFT's `modules_to_save`, its `trainable_token_indices`, and the
// embeddings that it saves once they have been resized.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "hub/lora.hpp"

namespace fp8train {

/// The parameters of the modules that `names` name. As in PEFT, a name is any end of a module's name, so "norm" stands
/// for all norms. Throws InputError for one that names nothing, or only a part of a fused layer.
std::vector<Parameter> parameters_to_save(const CausalLm& model, const std::vector<std::string>& names);

/// Of a model with adapters: the layers that train in full, and the rows that train in frozen tables.
std::vector<AdapterTensor> saved_module_tensors(const CausalLm& model);
/// Adds the keys that tell PEFT of those to an adapter_config.json.
void describe_saved_modules(const CausalLm& model, nlohmann::json& config);

/// The vocab_size of an adapter's model, given that of its base.
std::int64_t adapter_vocab_size(const JsonFields& config, const TensorSources& tensors, std::int64_t of_base);

/// `base` with these weights in the place of its own, resized or untied if they ask for it. Takes them out of
/// `tensors`. Throws InputError for one that does not fit.
std::unique_ptr<CausalLm> with_saved_modules(std::unique_ptr<CausalLm> base, const JsonFields& config,
                                             TensorSources& tensors, const ModelOptions& options = {});

}  // namespace fp8train
