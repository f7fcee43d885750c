// The configs that describe a Llama, as transformers 4 and 5 write them.
#include <cmath>
#include <numbers>

#include "core/check.hpp"
#include "io/json.hpp"
#include "kernels/common/rotation.hpp"
#include "models/family.hpp"
#include "models/llama.hpp"

namespace fp8train {
namespace {

// ---- Rotary embeddings

/// Llama 3 slows the pairs that turn few times within its first context, keeps the fast ones, and blends between.
void scale_as_llama3(std::vector<double>& frequencies, const JsonFields& rope, const JsonFields& config) {
  constexpr std::string_view kContextKey = "original_max_position_embeddings";
  const double factor = read_positive(rope, "factor");
  const double low = read_positive(rope, "low_freq_factor");
  const double high = read_positive(rope, "high_freq_factor");
  if (high < low) rope.reject("high_freq_factor", "must not be below low_freq_factor");
  const std::int64_t context =
      read_size_or(config, kContextKey, read_size_or(rope, kContextKey, read_size(config, "max_position_embeddings")));
  for (double& frequency : frequencies) {
    const double turns = static_cast<double>(context) * frequency / (2 * std::numbers::pi);
    if (turns >= high) continue;
    const double kept = turns <= low ? 0 : (turns - low) / (high - low);
    frequency *= kept + (1 - kept) / factor;
  }
}

/// transformers 5 keeps it all in `rope_parameters`. Version 4 has `rope_scaling`, and `rope_theta` beside it.
std::vector<double> read_frequencies(const JsonFields& config, std::int64_t head_size) {
  const Json* scaling = config.find("rope_scaling");
  const std::string_view key = scaling != nullptr && !scaling->empty() ? "rope_scaling" : "rope_parameters";
  const Json nothing = Json::object();
  const JsonFields rope = config.find(key) != nullptr ? config.object(key) : JsonFields(nothing, config.where());
  const auto holder_of = [&](std::string_view field) { return rope.find(field) != nullptr ? &rope : &config; };

  const std::string_view type_key = rope.find("rope_type") != nullptr ? "rope_type" : "type";
  const auto type = rope.get_or<std::string>(type_key, "default");
  if (type != "default" && type != "linear" && type != "llama3")
    rope.reject(type_key, fmt::format("is {}, which is not supported; the choices are: default, linear, llama3",
                                      describe(Json(type))));
  for (const auto& field : rope.json().items())
    if (field.value().is_structured())
      rope.reject(field.key(), "is not supported: all layers must share one plain RoPE");
  if (const JsonFields* holder = holder_of("partial_rotary_factor"); holder->get_or("partial_rotary_factor", 1.0) != 1)
    holder->reject("partial_rotary_factor", "is not supported: all of a head must be rotated");
  if (config.get_or("rope_interleaved", false))
    config.reject("rope_interleaved", "is not supported: a feature's partner must lie half a head away");

  const JsonFields& holder = *holder_of("rope_theta");
  const double base = holder.find("rope_theta") != nullptr ? read_positive(holder, "rope_theta") : 1e4;
  const double slowing = type == "linear" ? read_positive(rope, "factor") : 1;
  std::vector<double> frequencies;
  for (std::int64_t feature = 0; feature < head_size; feature += 2)
    frequencies.push_back(std::pow(base, -static_cast<double>(feature) / static_cast<double>(head_size)) / slowing);
  if (type == "llama3") scale_as_llama3(frequencies, rope, config);
  return frequencies;
}

// ---- What all of them share

std::int64_t read_head_size(const JsonFields& config, std::int64_t width, int heads) {
  const bool given = config.find("head_dim") != nullptr;
  const std::int64_t size = given ? read_size(config, "head_dim", kMaxModelSize / heads)
                                  : width / read_heads(config, "num_attention_heads", width);
  if (size % 2 != 0 || size > kLargestRotaryHead)
    config.reject(
        given ? "head_dim" : "num_attention_heads",
        fmt::format("gives heads of {} features, but RoPE needs an even number up to {}", size, kLargestRotaryHead));
  return size;
}

/// pretraining_tp asks for matmuls in slices, which changes only their rounding.
LlamaHyperparameters read_hyperparameters(const JsonFields& config, const ModelOptions& options,
                                          std::string_view architecture) {
  if (const auto name = config.get_or<std::string>("hidden_act", "silu"); name != "silu" && name != "swish")
    config.reject("hidden_act", fmt::format("is {}, which is not supported; it must be silu", describe(Json(name))));
  const std::int64_t width = read_size(config, "hidden_size");
  const auto heads = static_cast<int>(read_size(config, "num_attention_heads"));
  const auto key_value_heads = static_cast<int>(read_size_or(config, "num_key_value_heads", heads));
  if (heads % key_value_heads != 0)
    config.reject("num_key_value_heads",
                  fmt::format("is {}, which does not divide the {} heads", key_value_heads, heads));
  const std::int64_t head_size = read_head_size(config, width, heads);

  return {.architecture = architecture,
          .width = width,
          .inner_width = read_size(config, "intermediate_size"),
          .layers = static_cast<int>(read_size(config, "num_hidden_layers", kMaxLayers)),
          .heads = heads,
          .key_value_heads = key_value_heads,
          .head_size = head_size,
          .frequencies = read_frequencies(config, head_size),
          .norm_epsilon = read_positive(config, "rms_norm_eps"),
          .initial_deviation = read_positive(config, "initializer_range"),
          .attention_dropout = read_dropout(config, "attention_dropout", options),
          .tied_head = config.get<bool>("tie_word_embeddings")};
}

// ---- Sliding windows

std::int64_t mistral_window(const JsonFields& config) { return read_size_or(config, "sliding_window", kMaxModelSize); }

/// Only some layers slide, and only on request.
std::int64_t qwen_window(const JsonFields& config) {
  bool slides = false;
  if (config.find("layer_types") == nullptr) {
    slides = config.get<std::int64_t>("num_hidden_layers") > config.get_or<std::int64_t>("max_window_layers", 28);
  } else {
    for (const Json& type : config.array("layer_types")) {
      if (type != "full_attention" && type != "sliding_attention")
        config.reject("layer_types", fmt::format("holds {}, which is not supported", describe(type)));
      slides = slides || type == "sliding_attention";
    }
  }
  if (!slides || !config.get_or("use_sliding_window", false)) return kMaxModelSize;
  return config.json().contains("sliding_window") ? mistral_window(config) : 4096;
}

}  // namespace

/// Llama 2 and 3, and SmolLM2.
Family llama_family() {
  return {.model_type = "llama",
          .defaults = R"({
            "vocab_size": 32000, "max_position_embeddings": 2048, "hidden_size": 4096, "intermediate_size": 11008,
            "num_hidden_layers": 32, "num_attention_heads": 32, "rms_norm_eps": 1e-6, "initializer_range": 0.02,
            "attention_dropout": 0.0, "bos_token_id": 1, "eos_token_id": 2, "tie_word_embeddings": false
          })",
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            const JsonFields fields(*config.json, config.file);
            LlamaHyperparameters hyper = read_hyperparameters(fields, options, "LlamaForCausalLM");
            hyper.qkv_bias = hyper.out_bias = fields.get_or("attention_bias", false);
            hyper.mlp_bias = fields.get_or("mlp_bias", false);
            return make_llama(config, hyper);
          }};
}

Family mistral_family() {
  return {.model_type = "mistral",
          .defaults = R"({
            "vocab_size": 32000, "max_position_embeddings": 131072, "hidden_size": 4096, "intermediate_size": 14336,
            "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "sliding_window": 4096,
            "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0, "bos_token_id": 1,
            "eos_token_id": 2, "tie_word_embeddings": false
          })",
          .window = mistral_window,
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            const JsonFields fields(*config.json, config.file);
            return make_llama(config, read_hyperparameters(fields, options, "MistralForCausalLM"));
          }};
}

/// Qwen2 and Qwen2.5.
Family qwen2_family() {
  return {.model_type = "qwen2",
          .defaults = R"({
            "vocab_size": 151936, "max_position_embeddings": 32768, "hidden_size": 4096, "intermediate_size": 22016,
            "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32, "rms_norm_eps": 1e-6,
            "initializer_range": 0.02, "attention_dropout": 0.0, "tie_word_embeddings": false
          })",
          .window = qwen_window,
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            const JsonFields fields(*config.json, config.file);
            LlamaHyperparameters hyper = read_hyperparameters(fields, options, "Qwen2ForCausalLM");
            hyper.qkv_bias = true;
            return make_llama(config, hyper);
          }};
}

Family qwen3_family() {
  return {.model_type = "qwen3",
          .defaults = R"({
            "vocab_size": 151936, "max_position_embeddings": 32768, "hidden_size": 4096, "intermediate_size": 22016,
            "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128,
            "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0, "tie_word_embeddings": false
          })",
          .window = qwen_window,
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            const JsonFields fields(*config.json, config.file);
            LlamaHyperparameters hyper = read_hyperparameters(fields, options, "Qwen3ForCausalLM");
            hyper.qkv_bias = hyper.out_bias = fields.get_or("attention_bias", false);
            hyper.head_norms = true;
            return make_llama(config, hyper);
          }};
}

}  // namespace fp8train
