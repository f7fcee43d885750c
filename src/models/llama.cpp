#include "models/llama.hpp"

#include "models/family.hpp"
#include "nn/fused.hpp"
#include "nn/lora.hpp"

namespace fp8train {
namespace {

class LlamaAttention : public Module<LlamaAttention> {
 public:
  explicit LlamaAttention(const LlamaHyperparameters& hyper)
      : qkv_(hyper.width, hyper.query_width() + 2 * hyper.key_width(), {.bias = hyper.qkv_bias}),
        rotate_({.heads = hyper.heads,
                 .key_value_heads = hyper.key_value_heads,
                 .frequencies = hyper.frequencies,
                 .norm_epsilon = hyper.head_norms ? std::optional(hyper.norm_epsilon) : std::nullopt}),
        attend_({.heads = hyper.heads, .key_value_heads = hyper.key_value_heads, .dropout = hyper.attention_dropout}),
        out_(hyper.query_width(), hyper.width, {.bias = hyper.out_bias}) {
    register_module("qkv_proj", qkv_);
    register_module("rotary", rotate_);
    register_module("attend", attend_);
    register_module("o_proj", out_);
    initialize(qkv_, hyper.initial_deviation);
    initialize(out_, hyper.initial_deviation);
  }

  Tensor forward(const LayerInput& x, const Sequences& sequences, const Sequences& outputs) {
    return out_(outputs.gather(attend_(rotate_(qkv_(x, sequences), sequences), sequences)), outputs);
  }

 private:
  LoraLinear qkv_;
  Rotary rotate_;
  CausalAttention attend_;
  LoraLinear out_;
};

class LlamaMlp : public Module<LlamaMlp> {
 public:
  explicit LlamaMlp(const LlamaHyperparameters& hyper)
      : gate_up_(hyper.width, 2 * hyper.inner_width, {.bias = hyper.mlp_bias}),
        down_(hyper.inner_width, hyper.width, {.bias = hyper.mlp_bias}) {
    register_module("gate_up_proj", gate_up_);
    register_module("down_proj", down_);
    initialize(gate_up_, hyper.initial_deviation);
    initialize(down_, hyper.initial_deviation);
  }

  Tensor forward(const LayerInput& x, const Sequences& sequences) { return gated_mlp(gate_up_, down_, x, sequences); }

 private:
  LoraLinear gate_up_;
  LoraLinear down_;
};

class LlamaBlock : public Module<LlamaBlock> {
 public:
  explicit LlamaBlock(const LlamaHyperparameters& hyper)
      : attention_norm_(hyper.width, hyper.norm_epsilon),
        attention_(hyper),
        mlp_norm_(hyper.width, hyper.norm_epsilon),
        mlp_(hyper) {
    register_module("input_layernorm", attention_norm_);
    register_module("self_attn", attention_);
    register_module("post_attention_layernorm", mlp_norm_);
    register_module("mlp", mlp_);
  }

  Residual forward(const Residual& x, const Sequences& sequences, const Sequences& outputs) {
    PendingResidual normed = pending_norm(attention_norm_, x);
    const Tensor attended = attention_(normed.branch, sequences, outputs);  // Only this writes the stream.
    normed = pending_norm(mlp_norm_, {.stream = outputs.gather(normed.stream), .branch = attended});
    return {.stream = normed.stream, .branch = mlp_(normed.branch, outputs)};
  }

 private:
  RmsNorm attention_norm_;
  LlamaAttention attention_;
  RmsNorm mlp_norm_;
  LlamaMlp mlp_;
};

class Llama : public CausalLm {
 public:
  Llama(const ModelConfig& config, const LlamaHyperparameters& hyper)
      : CausalLm(config),
        hyper_(hyper),
        tokens_(config.vocab_size, hyper.width),
        final_norm_(hyper.width, hyper.norm_epsilon),
        head_(make_head(tokens_, hyper.tied_head)) {
    for (int layer = 0; layer < hyper.layers; ++layer) blocks_.emplace_back(hyper);
    register_module("model.embed_tokens", tokens_);
    register_module("model.layers", blocks_);
    register_module("model.norm", final_norm_);
    register_module("lm_head", head_);
    for (const Parameter& table : {tokens_.weight(), head_.weight()})
      table.set_initializer(init::normal(hyper.initial_deviation));
  }

  std::string architecture() const override { return std::string(hyper_.architecture); }

  StoredWeight stored_weight(const std::string& parameter) const override {
    constexpr std::string_view kRotary = ".rotary";  // In the files its norms belong to the attention.
    std::string name = parameter;
    if (const std::size_t at = name.find(kRotary); at != std::string::npos) name.erase(at, kRotary.size());
    StoredWeight stored{.names = stored_names(name, hyper_.tied_head)};
    if (name.find(".qkv_proj.") != std::string::npos)
      stored.segments = {
          {"q_proj", hyper_.query_width()}, {"k_proj", hyper_.key_width()}, {"v_proj", hyper_.key_width()}};
    if (name.find(".gate_up_proj.") != std::string::npos)
      stored.segments = {{"gate_proj", hyper_.inner_width}, {"up_proj", hyper_.inner_width}};
    return stored;
  }

  bool ignores_stored(const std::string& tensor) const override {
    return tensor.ends_with("rotary_emb.inv_freq") || is_of_another_head(tensor);
  }

 private:
  Tensor decode(const Tensor& tokens, const Sequences& sequences, const Sequences& outputs) override {
    return final_norm_(run_blocks(blocks_, {.branch = tokens_(tokens)}, sequences, outputs)).branch;
  }

  Linear& head() override { return head_; }

  LlamaHyperparameters hyper_;
  Embedding tokens_;
  ModuleList<LlamaBlock> blocks_;
  RmsNorm final_norm_;
  Linear head_;
};

}  // namespace

std::unique_ptr<CausalLm> make_llama(const ModelConfig& config, const LlamaHyperparameters& hyper) {
  return std::make_unique<Llama>(config, hyper);
}

}  // namespace fp8train
