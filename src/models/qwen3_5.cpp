// Qwen3.5 and its successors: three layers of gated DeltaNet to one of gated attention, dense or with experts.
#include "fp8train/math.hpp"
#include "io/json.hpp"
#include "models/decoder.hpp"
#include "models/family.hpp"
#include "models/layers/attention.hpp"
#include "models/layers/delta_net.hpp"
#include "models/layers/experts.hpp"
#include "models/layers/rope.hpp"

namespace fp8train {
namespace {

/// Each head's query is followed by as many gates, whose sigmoids multiply the head's output.
class GatedAttention final : public SelfAttention {
 public:
  GatedAttention(const Hyperparameters& hyper, const SelfAttentionOptions& options)
      : SelfAttention(
            hyper, options,
            {{"q_proj", 2 * options.query_width()}, {"k_proj", options.key_width()}, {"v_proj", options.key_width()}}) {
  }

  Tensor operator()(const LayerInput& x, const Sequences& sequences, const Sequences& outputs) override {
    const std::int64_t tokens = sequences.tokens();
    const std::int64_t size = options().head_size;
    const std::int64_t width = options().query_width();
    const Tensor raw = project_in(x, sequences);
    const Tensor heads = slice(raw, 1, 0, 2 * width).reshape({tokens, options().heads, 2 * size});
    const Tensor queries = slice(heads, 2, 0, size).reshape({tokens, width});
    const Tensor gates = slice(heads, 2, size, 2 * size).reshape({tokens, width});
    const Tensor qkv = concat({queries, slice(raw, 1, 2 * width, raw.size(1))}, 1);
    const Tensor attended = attend(rotate(qkv, sequences), sequences);
    return project_out(attended * sigmoid(gates), outputs);
  }
};

using MakeMlp = std::function<std::unique_ptr<FeedForward>(const Hyperparameters&)>;

// With text alone, the three axes of its multimodal RoPE have one position, which leaves a plain RoPE.
std::unique_ptr<CausalLm> build_qwen3_5(const ModelConfig& config, const ModelOptions& options, DecoderOptions decoder,
                                        const MakeMlp& make_mlp) {
  const JsonFields fields(*config.json, config.file);
  require_activation(fields, "hidden_act", Activation::Silu);
  if (!fields.get_or("attn_output_gate", true)) fields.reject("attn_output_gate", "must be true");
  SelfAttentionOptions attention = read_attention(fields, options);
  attention.rope = read_rope(fields, attention.head_size, {.share = 0.25});
  attention.head_norms = true;
  attention.read_bias(fields);
  decoder.hyper.norm_weight = NormWeight::ZeroCentred;
  decoder.short_length = attention.rope->short_length;
  const Hyperparameters& hyper = decoder.hyper;
  const std::vector<bool> is_linear = read_layer_types(fields, "linear_attention", [&](int layer) {
    return (layer + 1) % read_size_or(fields, "full_attention_interval", 4) != 0;
  });
  return std::make_unique<Decoder>(config, decoder, [&](int layer) {
    if (!is_linear[layer])
      return std::make_unique<PreNormBlock>(hyper, std::make_unique<GatedAttention>(hyper, attention), make_mlp(hyper));
    return std::make_unique<PreNormBlock>(hyper, std::make_unique<GatedDeltaNet>(hyper, read_delta_net(fields)),
                                          make_mlp(hyper), PreNormOptions{.mixer_name = "linear_attn"});
  });
}

}  // namespace

Family qwen3_5_family() {
  return {.model_type = "qwen3_5_text",
          .type_with_towers = "qwen3_5",
          .defaults = R"({
            "vocab_size": 248320, "max_position_embeddings": 32768, "hidden_size": 4096, "intermediate_size": 12288,
            "num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256,
            "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128,
            "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "rms_norm_eps": 1e-6, "initializer_range": 0.02,
            "attention_dropout": 0.0, "tie_word_embeddings": false
          })",
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            const JsonFields fields(*config.json, config.file);
            const GatedMlpOptions mlp{.inner_width = read_size(fields, "intermediate_size")};
            return build_qwen3_5(config, options, read_decoder(fields, "Qwen3_5ForCausalLM"),
                                 [&](const Hyperparameters& hyper) { return std::make_unique<GatedMlp>(hyper, mlp); });
          }};
}

Family qwen3_5_moe_family() {
  return {.model_type = "qwen3_5_moe_text",
          .type_with_towers = "qwen3_5_moe",
          .defaults = R"({
            "vocab_size": 248320, "max_position_embeddings": 32768, "hidden_size": 2048, "num_hidden_layers": 40,
            "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "linear_num_key_heads": 16,
            "linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
            "linear_conv_kernel_dim": 4, "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
            "shared_expert_intermediate_size": 512, "router_aux_loss_coef": 0.001, "rms_norm_eps": 1e-6,
            "initializer_range": 0.02, "attention_dropout": 0.0, "tie_word_embeddings": false
          })",
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            const JsonFields fields(*config.json, config.file);
            DecoderOptions decoder = read_decoder(fields, "Qwen3_5MoeForCausalLM");
            decoder.balancing_weight = read_balancing_weight(fields, options);
            const SparseMlpOptions mlp{.experts = read_experts(fields, "num_experts_per_tok"),
                                       .shared_width = read_size(fields, "shared_expert_intermediate_size")};
            return build_qwen3_5(config, options, decoder,
                                 [&](const Hyperparameters& hyper) { return std::make_unique<SparseMlp>(hyper, mlp); });
          }};
}

}  // namespace fp8train
