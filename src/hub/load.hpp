#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/causal_lm.hpp"

namespace fp8train {

struct LoraOptions {
  std::int64_t rank = 8;
  std::optional<double> alpha;  ///< Twice the rank by default.
  double dropout = 0;
  /// The ends of Hugging Face's names of linear modules. None, or "all-linear", stands for all those in the blocks.
  std::vector<std::string> targets;
};

struct ModelOptions {
  bool from_scratch = false;        ///< Random weights, for which config.json is enough.
  std::optional<float> dropout;     ///< Replaces every dropout rate of the config.
  std::optional<LoraOptions> lora;  ///< Freezes the model, and adds adapters to train.
  bool merge_adapter = false;       ///< Adds an adapter folder's matrices into the weights of its base, in FP32.
  bool shapes_only = false;         ///< For a plan: the model as it would be, but with no weights read.
};

/// The family's model alone, with the initialisers for training from scratch and without adapters.
std::unique_ptr<CausalLm> build_model(const ModelConfig& config, const ModelOptions& options = {});

/// Builds the model that config.json describes. Its weights are checked now, for names and shapes, and are read piece
/// by piece when an Engine takes the model. An adapter's folder gives its base, frozen, with the adapters beside
/// it as in the run that trained them. Throws InputError for what is missing, wrong or not supported.
std::unique_ptr<CausalLm> load_model(const ModelFiles& files, const ModelOptions& options = {});

}  // namespace fp8train
