// Loading a model, or an adapter with its base, from Hugging Face's files.
#pragma once

#include <memory>

#include "fp8train/engine.hpp"
#include "hub/hub.hpp"
#include "io/safetensors.hpp"
#include "models/causal_lm.hpp"

namespace fp8train {

/// Reads config.json and no weights. An adapter has its base's, with its own vocab_size. Throws InputError for an
/// unknown architecture.
ModelConfig read_model_config(const ModelFiles& files);

/// With a vocabulary that has grown if it must.
ModelConfig with_room_for(const ModelConfig& config, const TokenRange& new_tokens);

/// Builds the model that config.json describes. Its weights are checked now, for names and shapes, and are read piece
/// by piece when an Engine takes the model. An adapter's folder gives its base, frozen, with the adapters beside
/// it as in the run that trained them. Throws InputError for what is missing, wrong or not supported.
std::unique_ptr<CausalLm> load_model(const ModelFiles& files, const ModelOptions& options = {});

/// Opens model.safetensors or, as transformers does only without one, the shards that the index names.
/// Without either, it does the same for pytorch_model.bin.
StoredTensors open_weights(const ModelFiles& files);

inline constexpr const char* kBaseFingerprintFile = "base_fingerprint.txt";

/// That one file, with a hash of a sample of each weight that the files hold. An adapter's folder and a LoRA run's
/// checkpoint hold only what trains, and this tells whether the base still matches them.
Attachments base_fingerprint(const CausalLm& model);

/// A hash of a sample of what a model without adapters saves but does not train: its kept tensors and frozen
/// parameters. Empty if it has none.
std::string untrained_fingerprint(const CausalLm& model);

/// Whether both have such a file, and they differ.
bool has_other_base(const Attachments& saved, const Attachments& current);

}  // namespace fp8train
