// Gemma 3 (Gemma Team, 2025).
#include "models/gemma3.hpp"

#include <cmath>

#include "models/family.hpp"
#include "models/layers/rope.hpp"
#include "models/layers/row_chunks.hpp"
#include "nn/fused.hpp"

namespace fp8train {
namespace {

class Gemma3Block final : public SandwichBlock {
 public:
  Gemma3Block(const Hyperparameters& hyper, const SelfAttentionOptions& attention, const GatedMlpOptions& mlp)
      : SandwichBlock(hyper), attention_(hyper, attention), mlp_(hyper, mlp) {
    register_module("self_attn", attention_);
    register_module("mlp", mlp_);
  }

  BlockState forward(BlockState state, const Sequences& sequences, const Sequences& outputs) override {
    state.x = in_row_chunks(*this, {attention_half(state.x, sequences, outputs)}, outputs, state.load,
                            std::bind_front(&Gemma3Block::mlp_half, this));
    return state;
  }

 private:
  Residual attention_half(const Residual& x, const Sequences& sequences, const Sequences& outputs) {
    const PendingResidual normed = pending_norm(before_attention, x);
    const Tensor attended = after_attention(attention_(normed.branch, sequences, outputs));
    return {.stream = outputs.gather(normed.stream), .branch = attended};
  }

  Residual mlp_half(const MlpInput& input, const Sequences& rows, RouterLoad& load) {
    const PendingResidual normed = pending_norm(before_mlp, input.x);
    return {.stream = normed.stream, .branch = after_mlp(mlp_(normed.branch, rows, load))};
  }

  SelfAttention attention_;
  GatedMlp mlp_;
};

std::unique_ptr<CausalLm> build_gemma3(const ModelConfig& config, const ModelOptions& options) {
  constexpr RopeDefaults kGlobal{.theta = 1e6, .layer_type = "full_attention"};
  constexpr RopeDefaults kLocal{.theta_key = "rope_local_base_freq", .layer_type = "sliding_attention"};
  GemmaDesign design(config, options, "Gemma3ForCausalLM");
  if (config.with_towers != nullptr && design.decoder.logits.softcap > 0)
    design.fields.reject("final_logit_softcapping", "is not supported beside towers, where transformers ignores it");
  design.decoder.hyper.norm_weight = NormWeight::ZeroCentred;
  design.attention.scale = 1 / std::sqrt(read_positive(design.fields, "query_pre_attn_scalar"));
  return std::make_unique<Decoder>(config, design.decoder, [&](int layer) {
    SelfAttentionOptions attention = design.attention;
    attention.rope = read_rope(design.fields, attention.head_size, design.slides[layer] ? kLocal : kGlobal);
    if (design.slides[layer]) attention.window = design.window;
    return std::make_unique<Gemma3Block>(design.decoder.hyper, attention, design.mlp);
  });
}

}  // namespace

GemmaDesign::GemmaDesign(const ModelConfig& config, const ModelOptions& options, std::string_view architecture)
    : fields(*config.json, config.file),
      decoder(read_decoder(fields, architecture)),
      attention(read_attention(fields, options)),
      mlp{.inner_width = read_size(fields, "intermediate_size"), .activation = Activation::GeluTanh},
      window(read_size(fields, "sliding_window")),
      slides(read_layer_types(fields, "sliding_attention", [&](int layer) {
        return (layer + 1) % read_size_or(fields, "sliding_window_pattern", 6) != 0;
      })) {
  require_activation(fields, "hidden_activation", mlp.activation);
  if (fields.find("attn_logit_softcapping") != nullptr) fields.reject("attn_logit_softcapping", "is not supported");
  constexpr std::string_view kBothWays = "use_bidirectional_attention";
  if (const Json* where = fields.find(kBothWays); where != nullptr && *where != false && *where != "vision")
    fields.reject(kBothWays, "is set for text, but a token may only see those before it");
  if (fields.find("final_logit_softcapping") != nullptr)
    decoder.logits.softcap = read_positive(fields, "final_logit_softcapping");
  decoder.embedding_scale = std::sqrt(static_cast<float>(decoder.hyper.width));
  attention.head_norms = true;
  attention.read_bias(fields);
}

SandwichBlock::SandwichBlock(const Hyperparameters& hyper)
    : before_attention(hyper.norm()), after_attention(hyper.norm()), before_mlp(hyper.norm()), after_mlp(hyper.norm()) {
  register_module("input_layernorm", before_attention);
  register_module("post_attention_layernorm", after_attention);
  register_module("pre_feedforward_layernorm", before_mlp);
  register_module("post_feedforward_layernorm", after_mlp);
}

Family gemma3_family() {
  return {.model_type = "gemma3_text",
          .type_with_towers = "gemma3",
          .defaults = R"({
            "vocab_size": 262208, "max_position_embeddings": 131072, "hidden_size": 2304, "intermediate_size": 9216,
            "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
            "query_pre_attn_scalar": 256, "sliding_window": 4096, "rms_norm_eps": 1e-6, "initializer_range": 0.02,
            "attention_dropout": 0.0, "bos_token_id": 2, "eos_token_id": 1, "tie_word_embeddings": true
          })",
          .build = build_gemma3};
}

}  // namespace fp8train
