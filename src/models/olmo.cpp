// OLMo 2 (Team OLMo, 2024) normalises each layer's output rather than its input, and the queries and the keys over all
// heads at once. OLMo 3 adds sliding windows.
#include "fp8train/math.hpp"
#include "models/layers/row_chunks.hpp"
#include "models/llama.hpp"

namespace fp8train {
namespace {

class OlmoAttention final : public SelfAttention {
 public:
  OlmoAttention(const Hyperparameters& hyper, const SelfAttentionOptions& options)
      : SelfAttention(hyper, options),
        query_norm_(options.query_width(), hyper.norm_epsilon),
        key_norm_(options.key_width(), hyper.norm_epsilon) {
    register_module("q_norm", query_norm_);
    register_module("k_norm", key_norm_);
  }

  Tensor operator()(const LayerInput& x, const Sequences& sequences, const Sequences& outputs) override {
    const std::int64_t keys = options().query_width();
    const std::int64_t values = keys + options().key_width();
    const Tensor raw = project_in(x, sequences);
    const Tensor qkv = concat({query_norm_(slice(raw, 1, 0, keys)), key_norm_(slice(raw, 1, keys, values)),
                               slice(raw, 1, values, raw.size(1))},
                              1);
    return project_out(attend(rotate(qkv, sequences), sequences), outputs);
  }

 private:
  RmsNorm query_norm_;
  RmsNorm key_norm_;
};

class OlmoBlock final : public Block {
 public:
  OlmoBlock(const Hyperparameters& hyper, const SelfAttentionOptions& attention, const GatedMlpOptions& mlp)
      : attention_(hyper, attention), attention_norm_(hyper.norm()), mlp_(hyper, mlp), mlp_norm_(hyper.norm()) {
    register_module("self_attn", attention_);
    register_module("post_attention_layernorm", attention_norm_);
    register_module("mlp", mlp_);
    register_module("post_feedforward_layernorm", mlp_norm_);
  }

  BlockState forward(BlockState state, const Sequences& sequences, const Sequences& outputs) override {
    Tensor x = sum_of(state.x);
    const Tensor attended = attention_norm_(attention_({x}, sequences, outputs));
    x = add(outputs.gather(x), attended);
    state.x = in_row_chunks(*this, {{.branch = x}}, outputs, state.load, std::bind_front(&OlmoBlock::mlp_half, this));
    return state;
  }

 private:
  Residual mlp_half(const MlpInput& input, const Sequences& rows, RouterLoad& load) {
    const Tensor& x = input.x.branch;
    return {.stream = x, .branch = mlp_norm_(mlp_({x}, rows, load))};
  }

  OlmoAttention attention_;
  RmsNorm attention_norm_;
  GatedMlp mlp_;
  RmsNorm mlp_norm_;
};

constexpr std::string_view kOlmoDefaults = R"({
  "vocab_size": 50304, "max_position_embeddings": 2048, "hidden_size": 4096, "intermediate_size": 11008,
  "num_hidden_layers": 32, "num_attention_heads": 32, "rms_norm_eps": 1e-5, "initializer_range": 0.02,
  "attention_dropout": 0.0, "eos_token_id": 50279, "tie_word_embeddings": false
})";

}  // namespace

Family olmo2_family() {
  return {.model_type = "olmo2",
          .defaults = kOlmoDefaults,
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            LlamaDesign design(config, options, "Olmo2ForCausalLM");
            design.attention.read_bias(design.fields);
            return design.build([&](int /*layer*/) {
              return std::make_unique<OlmoBlock>(design.decoder.hyper, design.attention, design.mlp);
            });
          }};
}

Family olmo3_family() {
  return {.model_type = "olmo3",
          .defaults = kOlmoDefaults,
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            constexpr double kTheta = 5e5;
            LlamaDesign design(config, options, "Olmo3ForCausalLM", {.theta = kTheta, .layer_type = "full_attention"});
            const JsonFields& fields = design.fields;
            design.attention.read_bias(fields);
            design.window = read_size_or(fields, "sliding_window", 4096);
            design.slides = read_layer_types(fields, "sliding_attention", [](int layer) { return layer % 4 != 3; });
            return design.build([&](int layer) {
              SelfAttentionOptions attention = design.attention_of(layer);
              if (design.slides[layer])
                attention.rope = read_rope(fields, attention.head_size,
                                           {.theta = kTheta, .theta_key = {}, .layer_type = "sliding_attention"});
              return std::make_unique<OlmoBlock>(design.decoder.hyper, attention, design.mlp);
            });
          }};
}

}  // namespace fp8train
