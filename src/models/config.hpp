// What a model is built from: its config.json, and the caller's options.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fp8train/dtype.hpp"
#include "models/stored_weight.hpp"

namespace fp8train {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kGenerationConfigFile = "generation_config.json";
inline constexpr const char* kTextConfigKey = "text_config";
inline constexpr const char* kQuantizationKey = "quantization_config";

/// What every family's config says, and the JSON for the rest.
struct ModelConfig {
  std::string model_type;
  std::int64_t vocab_size = 0;
  std::int64_t max_positions = 0;  ///< The most tokens in a sequence.
  std::optional<std::int32_t> bos_token_id;
  std::vector<std::int32_t> eos_token_ids;  ///< Any of them ends a text. May be empty.
  /// F32, BF16 or F16: that of the weights once they are loaded, and until then what the config says.
  DType dtype = DType::F32;
  FileLayout layout;  ///< Likewise that of the weights, and until then the family's usual one.

  std::string file;                            ///< Where `json` came from, for messages.
  std::shared_ptr<const nlohmann::json> json;  ///< The text model's, with the family's defaults filled in.
  /// All of config.json, if the text model is only a part, beside towers for images or sound. Otherwise null.
  std::shared_ptr<const nlohmann::json> with_towers;
};

struct LoraOptions {
  std::int64_t rank = 8;
  std::optional<double> alpha;  ///< Twice the rank by default.
  double dropout = 0;
  /// The ends of Hugging Face's names of linear modules. None, or "all-linear", stands for all those in the blocks.
  std::vector<std::string> targets;
  std::vector<std::string> modules_to_save;  ///< The ends of the names of modules that train in full.
};

/// The ids from `first` to before `end`.
struct TokenRange {
  std::int64_t first = 0;
  std::int64_t end = 0;

  bool empty() const { return first == end; }
  bool contains(std::int64_t id) const { return first <= id && id < end; }
};

struct ModelOptions {
  bool from_scratch = false;                   ///< Random weights, for which config.json is enough.
  std::optional<float> dropout;                ///< Replaces every dropout rate of the config.
  std::optional<double> router_aux_loss_coef;  ///< Replaces the config's weight of the experts' balancing loss.
  std::optional<LoraOptions> lora;             ///< Freezes the model, and adds adapters to train.
  bool merge_adapter = false;  ///< Adds an adapter folder's matrices into the weights of its base, in FP32.
  bool shapes_only = false;    ///< For a plan: the model as it would be, but with no weights read.
  TokenRange new_tokens;       ///< Their rows start from the mean row. The vocabulary grows if it must.
};

/// From the text of a config.json, which messages call `name`. Throws InputError for an unknown architecture.
ModelConfig parse_model_config(std::string_view text, const std::string& name);

/// Adds the EOS ids of a generation_config.json. A chat model often names the end of a turn only there.
void add_generation_eos(std::string_view text, const std::string& name, ModelConfig& config);

/// The same model with other embeddings and another head, also as an export will describe it.
ModelConfig with_vocab_size(const ModelConfig& config, std::int64_t vocab_size);
ModelConfig with_untied_head(const ModelConfig& config);

/// The keys that decide what the model computes and learns, as the text of a JSON object. An export changes none.
std::string defining_keys(const ModelConfig& config);

/// What differs between two results of defining_keys(), each as "'n_head' was 2 and is now 4".
std::vector<std::string> changed_keys(std::string_view before, std::string_view now);

/// What config.json calls F32, BF16 or F16.
std::string_view torch_name(DType dtype);

}  // namespace fp8train
