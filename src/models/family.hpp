// The architectures that can be loaded. A new one is a CausalLm in a file of its own, and a line in family.cpp.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "models/causal_lm.hpp"
#include "models/layers/block.hpp"

namespace fp8train {

class JsonFields;

inline constexpr std::string_view kPositionsKey = "max_position_embeddings";
inline constexpr std::string_view kPerLayerKey = "per_layer_config";

struct Family {
  std::string_view model_type;
  /// Optional: that of a model which has this one as its `text_config`.
  std::string_view type_with_towers;
  /// A JSON object of the values that transformers assumes for keys that a config leaves out.
  std::string_view defaults;
  /// The family's own name for max_position_embeddings.
  std::string_view positions_key = kPositionsKey;
  /// Optional: a class that published configs name in `auto_map`, and which computes what transformers' does.
  std::string_view published_class;
  bool varies_layers = false;  ///< It reads kPerLayerKey.
  /// Builds a model with the initialisers for training from scratch. Refuses what it cannot honour.
  std::unique_ptr<CausalLm> (*build)(const ModelConfig& config, const ModelOptions& options);
};

/// The family that a config's model_type names. Throws InputError for an unknown one.
const Family& find_family(const JsonFields& config);

/// The family's model alone, with the initialisers for training from scratch and without adapters.
std::unique_ptr<CausalLm> build_model(const ModelConfig& config, const ModelOptions& options = {});

// ---- Reading a config

/// Far above any real model's sizes, and low enough that no product of two overflows.
inline constexpr std::int64_t kMaxModelSize = 1 << 24;
inline constexpr std::int64_t kMaxLayers = 4096;
inline constexpr std::int64_t kMaxParameters = 10'000'000'000'000;

/// A field that must lie between 1 and `limit`.
std::int64_t read_size(const JsonFields& config, std::string_view key, std::int64_t limit = kMaxModelSize);
std::int64_t read_size_or(const JsonFields& config, std::string_view key, std::int64_t fallback);
/// A number of heads, which must divide `width`.
int read_heads(const JsonFields& config, std::string_view key, std::int64_t width);
/// A number of heads that `heads` others share equally.
int read_shared_heads(const JsonFields& config, std::string_view key, int heads);
/// A field that must be above zero.
float read_positive(const JsonFields& config, std::string_view key);
/// A dropout rate, unless the options replace it.
float read_dropout(const JsonFields& config, std::string_view key, const ModelOptions& options);
Activation read_activation(const JsonFields& config, std::string_view key);

// ---- Building a model

/// Normal weights, and a bias of zeros if the layer has one.
void initialize(const Linear& layer, float deviation);

/// Each block takes the rows of `sequences`, and gives those of its third argument. The next block's attention reads
/// every row, so only the last can give fewer.
template <class Blocks, class State>
State run_blocks(const Blocks& blocks, State x, const Sequences& sequences, const Sequences& outputs) {
  for (std::size_t layer = 0; layer < blocks.size(); ++layer) {
    sum_if_saved(blocks[layer], x);
    x = blocks[layer](x, sequences, layer + 1 < blocks.size() ? sequences : outputs);
  }
  return x;
}

// ---- Naming its weights

/// Whether a stored tensor belongs to a head for another task, such as a classifier.
bool is_of_another_head(std::string_view tensor);

}  // namespace fp8train
