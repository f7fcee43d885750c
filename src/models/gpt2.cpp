// GPT-2 (Radford et al., 2019), with the options and names that transformers gives it.
#include <cmath>
#include <utility>

#include "io/json.hpp"
#include "models/family.hpp"
#include "models/layers/row_chunks.hpp"
#include "nn/lora.hpp"

namespace fp8train {
namespace {

constexpr std::string_view kGpt2Defaults = R"({
  "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
  "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "initializer_range": 0.02,
  "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1, "bos_token_id": 50256, "eos_token_id": 50256,
  "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false, "tie_word_embeddings": true
})";

struct Gpt2Hyperparameters {
  std::int64_t width;
  std::int64_t inner_width;
  int layers;
  int heads;
  Activation activation;
  float norm_epsilon;
  float initial_deviation;
  float embedding_dropout;
  float attention_dropout;
  float residual_dropout;
  bool scale_by_head_size;
  bool scale_by_depth;
  bool tied_head;

  float attention_scale(int layer) const {
    const double scale = scale_by_head_size ? std::sqrt(heads / static_cast<double>(width)) : 1;
    return static_cast<float>(scale_by_depth ? scale / (layer + 1) : scale);
  }

  /// Each block adds two branches to the stream, whose variance should not grow with depth.
  float branch_deviation() const { return initial_deviation / std::sqrt(2 * static_cast<float>(layers)); }
};

/// reorder_and_upcast_attn asks for attention scores in FP32, which they always are here.
Gpt2Hyperparameters read_gpt2(const JsonFields& config, const ModelOptions& options) {
  if (config.get_or("add_cross_attention", false))
    config.reject("add_cross_attention", "is not supported: the model must be a decoder alone");
  if (const Json* pruned = config.find("pruned_heads"); pruned != nullptr && !pruned->empty())
    config.reject("pruned_heads", "is not supported: every layer must have all its heads");

  // transformers lets the names that all families share override GPT-2's own.
  const auto key = [&](std::string_view shared, std::string_view own) { return config.find(shared) ? shared : own; };
  const std::int64_t width = read_size(config, key("hidden_size", "n_embd"));

  return {.width = width,
          .inner_width = read_size_or(config, "n_inner", 4 * width),
          .layers = static_cast<int>(read_size(config, key("num_hidden_layers", "n_layer"), kMaxLayers)),
          .heads = read_heads(config, key("num_attention_heads", "n_head"), width),
          .activation = read_activation(config, "activation_function"),
          .norm_epsilon = read_positive(config, "layer_norm_epsilon"),
          .initial_deviation = read_positive(config, "initializer_range"),
          .embedding_dropout = read_dropout(config, "embd_pdrop", options),
          .attention_dropout = read_dropout(config, "attn_pdrop", options),
          .residual_dropout = read_dropout(config, "resid_pdrop", options),
          .scale_by_head_size = config.get<bool>("scale_attn_weights"),
          .scale_by_depth = config.get<bool>("scale_attn_by_inverse_layer_idx"),
          .tied_head = config.get<bool>("tie_word_embeddings")};
}

class Gpt2Attention : public Module<Gpt2Attention> {
 public:
  Gpt2Attention(const Gpt2Hyperparameters& hyper, int layer)
      : qkv_(hyper.width, 3 * hyper.width),
        attend_({.heads = hyper.heads, .scale = hyper.attention_scale(layer), .dropout = hyper.attention_dropout}),
        out_(hyper.width, hyper.width),
        dropout_(hyper.residual_dropout) {
    register_module("c_attn", qkv_);
    register_module("attend", attend_);
    register_module("c_proj", out_);
    register_module("resid_dropout", dropout_);
    initialize(qkv_, hyper.initial_deviation);
    initialize(out_, hyper.branch_deviation());
  }

  Tensor forward(const Tensor& x, const Sequences& sequences, const Sequences& outputs) {
    return dropout_(out_(outputs.gather(attend_(qkv_(x, sequences), sequences)), outputs), outputs);
  }

 private:
  LoraLinear qkv_;
  CausalAttention attend_;
  LoraLinear out_;
  Dropout dropout_;
};

class Gpt2Mlp : public Module<Gpt2Mlp> {
 public:
  explicit Gpt2Mlp(const Gpt2Hyperparameters& hyper)
      : up_(hyper.width, hyper.inner_width),
        activation_(hyper.activation),
        down_(hyper.inner_width, hyper.width),
        dropout_(hyper.residual_dropout) {
    register_module("c_fc", up_);
    register_module("c_proj", down_);
    register_module("dropout", dropout_);
    initialize(up_, hyper.initial_deviation);
    initialize(down_, hyper.branch_deviation());
  }

  Tensor forward(const Tensor& x, const Sequences& sequences) {
    return dropout_(down_(activate(up_(x, sequences), activation_), sequences), sequences);
  }

 private:
  LoraLinear up_;
  Activation activation_;
  LoraLinear down_;
  Dropout dropout_;
};

class Gpt2Block : public Module<Gpt2Block> {
 public:
  Gpt2Block(const Gpt2Hyperparameters& hyper, int layer)
      : attention_norm_(hyper.width, hyper.norm_epsilon),
        attention_(hyper, layer),
        mlp_norm_(hyper.width, hyper.norm_epsilon),
        mlp_(hyper) {
    register_module("ln_1", attention_norm_);
    register_module("attn", attention_);
    register_module("ln_2", mlp_norm_);
    register_module("mlp", mlp_);
  }

  Residual forward(Residual x, const Sequences& sequences, const Sequences& outputs) {
    x = attention_norm_(x);
    x.branch = attention_(x.branch, sequences, outputs);
    x.stream = outputs.gather(x.stream);
    RouterLoad none;
    return in_row_chunks(*this, {std::move(x)}, outputs, none, std::bind_front(&Gpt2Block::mlp_half, this));
  }

 private:
  Residual mlp_half(MlpInput input, const Sequences& rows, RouterLoad& /*load*/) {
    input.x = mlp_norm_(input.x);
    return {.stream = input.x.stream, .branch = mlp_(input.x.branch, rows)};
  }

  LayerNorm attention_norm_;
  Gpt2Attention attention_;
  LayerNorm mlp_norm_;
  Gpt2Mlp mlp_;
};

class Gpt2 : public CausalLm {
 public:
  Gpt2(const ModelConfig& config, const Gpt2Hyperparameters& hyper)
      : CausalLm(config),
        tokens_(config.vocab_size, hyper.width),
        positions_(config.max_positions, hyper.width),
        dropout_(hyper.embedding_dropout),
        final_norm_(hyper.width, hyper.norm_epsilon),
        head_(tokens_, hyper.tied_head) {
    for (int layer = 0; layer < hyper.layers; ++layer) blocks_.emplace_back(hyper, layer);
    register_module("wte", tokens_);
    register_module("wpe", positions_);
    register_module("drop", dropout_);
    register_module("h", blocks_);
    register_module("ln_f", final_norm_);
    register_module("lm_head", head_);
    for (const Parameter& table : {tokens_.weight(), positions_.weight(), head_.weight()})
      table.set_initializer(init::normal(hyper.initial_deviation));
  }

  std::string architecture() const override { return "GPT2LMHeadModel"; }

  StoredWeight stored_weight(const std::string& parameter, const FileLayout& /*layout*/) const override {
    if (parameter == "lm_head.weight") return {.names = {parameter}};
    // The original files were saved from the model without its head, and so have no prefix.
    StoredWeight stored{.names = {"transformer." + parameter, parameter},
                        .transposed = parameter.find(".c_") != std::string::npos && parameter.ends_with(".weight")};
    if (parameter == "wte.weight" && head_.weight() == tokens_.weight()) stored.names.emplace_back("lm_head.weight");
    return stored;
  }

  bool ignores_stored(const std::string& tensor) const override {
    const bool is_mask = tensor.ends_with(".attn.bias") || tensor.ends_with(".attn.masked_bias");
    return is_mask || is_of_another_head(tensor);
  }

 private:
  Decoded decode(const Tensor& tokens, const Sequences& sequences, const Sequences& outputs) override {
    Residual x{.branch = dropout_(add(tokens_(tokens), positions_(sequences.positions())), sequences)};
    x = run_blocks(blocks_, std::move(x), sequences, outputs);
    return {final_norm_(x).branch};
  }

  TokenHead& head() override { return head_; }

  TokenEmbedding tokens_;
  Embedding positions_;
  Dropout dropout_;
  ModuleList<Gpt2Block> blocks_;
  LayerNorm final_norm_;
  TokenHead head_;
};

std::unique_ptr<CausalLm> build_gpt2(const ModelConfig& config, const ModelOptions& options) {
  return std::make_unique<Gpt2>(config, read_gpt2(JsonFields(*config.json, config.file), options));
}

}  // namespace

Family gpt2_family() {
  return {.model_type = "gpt2", .defaults = kGpt2Defaults, .positions_key = "n_positions", .build = build_gpt2};
}

}  // namespace fp8train
