// Qwen2 to Qwen3, dense and with experts.
#include <algorithm>

#include "models/layers/experts.hpp"
#include "models/llama.hpp"

namespace fp8train {
namespace {

/// Layers slide only on request.
std::int64_t read_qwen_window(const JsonFields& config) {
  if (!config.get_or("use_sliding_window", false)) return 0;
  return config.json().contains("sliding_window") ? read_size_or(config, "sliding_window", 0) : 4096;
}

LlamaDesign qwen_design(const ModelConfig& config, const ModelOptions& options, std::string_view architecture) {
  LlamaDesign design(config, options, architecture);
  design.window = read_qwen_window(design.fields);
  const auto first_sliding = design.fields.get_or<std::int64_t>("max_window_layers", 28);
  design.slides =
      read_layer_types(design.fields, "sliding_attention", [&](int layer) { return layer >= first_sliding; });
  return design;
}

LlamaDesign qwen3_design(const ModelConfig& config, const ModelOptions& options, std::string_view architecture) {
  LlamaDesign design = qwen_design(config, options, architecture);
  design.attention.read_bias(design.fields);
  design.attention.head_norms = true;
  return design;
}

std::unique_ptr<CausalLm> build_qwen3_moe(const ModelConfig& config, const ModelOptions& options) {
  LlamaDesign design = qwen3_design(config, options, "Qwen3MoeForCausalLM");
  const JsonFields& fields = design.fields;
  const Hyperparameters& hyper = design.decoder.hyper;
  design.slides.assign(hyper.layers, true);
  design.decoder.balancing_weight = read_balancing_weight(fields, options);
  const SparseMlpOptions sparse{.experts = read_experts(fields, "num_experts_per_tok"),
                                .normalises = fields.get_or("norm_topk_prob", false)};
  const Json dense_layers = fields.find("mlp_only_layers") != nullptr ? fields.array("mlp_only_layers") : Json::array();
  for (const Json& layer : dense_layers)
    if (!layer.is_number_integer()) fields.reject("mlp_only_layers", "must list the numbers of layers");
  const auto make_mlp = [&](int layer) -> std::unique_ptr<FeedForward> {
    const bool is_listed = std::find(dense_layers.begin(), dense_layers.end(), layer) != dense_layers.end();
    if (is_listed || (layer + 1) % read_size(fields, "decoder_sparse_step") != 0)
      return std::make_unique<GatedMlp>(hyper, design.mlp);
    return std::make_unique<SparseMlp>(hyper, sparse);
  };
  return design.build([&](int layer) {
    return std::make_unique<PreNormBlock>(hyper, std::make_unique<SelfAttention>(hyper, design.attention_of(layer)),
                                          make_mlp(layer));
  });
}

}  // namespace

/// Also Qwen2.5.
Family qwen2_family() {
  return {.model_type = "qwen2",
          .defaults = R"({
            "vocab_size": 151936, "max_position_embeddings": 32768, "hidden_size": 4096, "intermediate_size": 22016,
            "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32, "rms_norm_eps": 1e-6,
            "initializer_range": 0.02, "attention_dropout": 0.0, "tie_word_embeddings": false
          })",
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            LlamaDesign design = qwen_design(config, options, "Qwen2ForCausalLM");
            design.attention.qkv_bias = true;
            return design.build();
          }};
}

Family qwen3_family() {
  return {.model_type = "qwen3",
          .defaults = R"({
            "vocab_size": 151936, "max_position_embeddings": 32768, "hidden_size": 4096, "intermediate_size": 22016,
            "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128,
            "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0, "tie_word_embeddings": false
          })",
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            return qwen3_design(config, options, "Qwen3ForCausalLM").build();
          }};
}

Family qwen3_moe_family() {
  return {.model_type = "qwen3_moe",
          .defaults = R"({
            "vocab_size": 151936, "max_position_embeddings": 32768, "hidden_size": 2048, "intermediate_size": 6144,
            "num_hidden_layers": 24, "num_attention_heads": 32, "num_key_value_heads": 4, "moe_intermediate_size": 768,
            "num_experts_per_tok": 8, "decoder_sparse_step": 1, "router_aux_loss_coef": 0.001, "rms_norm_eps": 1e-6,
            "initializer_range": 0.02, "attention_dropout": 0.0, "tie_word_embeddings": false
          })",
          .build = build_qwen3_moe};
}

}  // namespace fp8train
