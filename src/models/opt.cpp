// OPT (Zhang et al., 2022), with the options and names that transformers gives it.
#include <optional>
#include <utility>

#include "io/json.hpp"
#include "models/family.hpp"
#include "models/layers/row_chunks.hpp"
#include "nn/lora.hpp"

namespace fp8train {
namespace {

constexpr std::string_view kOptDefaults = R"({
  "vocab_size": 50272, "max_position_embeddings": 2048, "hidden_size": 768, "ffn_dim": 3072, "num_hidden_layers": 12,
  "num_attention_heads": 12, "activation_function": "relu", "do_layer_norm_before": true, "enable_bias": true,
  "dropout": 0.1, "attention_dropout": 0.0, "init_std": 0.02, "bos_token_id": 2, "eos_token_id": 2,
  "tie_word_embeddings": true
})";

/// The table of positions starts with two rows that stand for padding.
constexpr std::int64_t kFirstPosition = 2;

struct OptHyperparameters {
  std::int64_t width;
  std::int64_t embedding_width;
  std::int64_t inner_width;
  int layers;
  int heads;
  Activation activation;
  float initial_deviation;
  float attention_dropout;
  float residual_dropout;
  bool biases;
  bool norms_first;  ///< Otherwise each norm follows its branch, as in the 350M model.
  bool final_norm;
  bool tied_head;
};

OptHyperparameters read_opt(const JsonFields& config, const ModelOptions& options) {
  if (config.get_or("layerdrop", 0.0) != 0) config.reject("layerdrop", "is not supported; set it to 0");
  if (!config.get_or("layer_norm_elementwise_affine", true))
    config.reject("layer_norm_elementwise_affine", "is false, but norms without a weight are not supported");

  const std::int64_t width = read_size(config, "hidden_size");
  const bool norms_first = config.get<bool>("do_layer_norm_before");
  return {.width = width,
          .embedding_width = read_size_or(config, "word_embed_proj_dim", width),
          .inner_width = read_size(config, "ffn_dim"),
          .layers = static_cast<int>(read_size(config, "num_hidden_layers", kMaxLayers)),
          .heads = read_heads(config, "num_attention_heads", width),
          .activation = read_activation(config, "activation_function"),
          .initial_deviation = read_positive(config, "init_std"),
          .attention_dropout = read_dropout(config, "attention_dropout", options),
          .residual_dropout = read_dropout(config, "dropout", options),
          .biases = config.get<bool>("enable_bias"),
          .norms_first = norms_first,
          .final_norm = norms_first && !config.get_or("_remove_final_layer_norm", false),
          .tied_head = config.get<bool>("tie_word_embeddings")};
}

class OptBlock : public Module<OptBlock> {
 public:
  explicit OptBlock(const OptHyperparameters& hyper)
      : norms_first_(hyper.norms_first),
        attention_norm_(hyper.width),
        qkv_(hyper.width, 3 * hyper.width, {.bias = hyper.biases}),
        attend_({.heads = hyper.heads, .dropout = hyper.attention_dropout}),
        out_(hyper.width, hyper.width, {.bias = hyper.biases}),
        attention_dropout_(hyper.residual_dropout),
        mlp_norm_(hyper.width),
        up_(hyper.width, hyper.inner_width, {.bias = hyper.biases}),
        activation_(hyper.activation),
        down_(hyper.inner_width, hyper.width, {.bias = hyper.biases}),
        mlp_dropout_(hyper.residual_dropout) {
    register_module("self_attn_layer_norm", attention_norm_);
    register_module("self_attn.qkv_proj", qkv_);
    register_module("self_attn.attend", attend_);
    register_module("self_attn.out_proj", out_);
    register_module("self_attn.dropout", attention_dropout_);
    register_module("final_layer_norm", mlp_norm_);
    register_module("fc1", up_);
    register_module("fc2", down_);
    register_module("dropout", mlp_dropout_);
    for (const LoraLinear* layer : {&qkv_, &out_, &up_, &down_}) initialize(*layer, hyper.initial_deviation);
  }

  Residual forward(Residual x, const Sequences& sequences, const Sequences& outputs) {
    x = norms_first_ ? attention_norm_(x) : Residual{x.branch, x.branch};
    x.branch = attention(x.branch, sequences, outputs);
    x.stream = outputs.gather(x.stream);
    RouterLoad none;
    return in_row_chunks(*this, {std::move(x)}, outputs, none, std::bind_front(&OptBlock::mlp_half, this));
  }

 private:
  Residual mlp_half(MlpInput input, const Sequences& rows, RouterLoad& /*load*/) {
    if (!norms_first_) {
      const Tensor middle = attention_norm_(input.x).branch;
      return {.branch = mlp_norm_(Residual{middle, mlp(middle, rows)}).branch};
    }
    input.x = mlp_norm_(input.x);
    return {.stream = input.x.stream, .branch = mlp(input.x.branch, rows)};
  }

  Tensor attention(const Tensor& x, const Sequences& sequences, const Sequences& outputs) {
    return attention_dropout_(out_(outputs.gather(attend_(qkv_(x, sequences), sequences)), outputs), outputs);
  }

  Tensor mlp(const Tensor& x, const Sequences& sequences) {
    return mlp_dropout_(down_(activate(up_(x, sequences), activation_), sequences), sequences);
  }

  bool norms_first_;
  LayerNorm attention_norm_;
  LoraLinear qkv_;
  CausalAttention attend_;
  LoraLinear out_;
  Dropout attention_dropout_;
  LayerNorm mlp_norm_;
  LoraLinear up_;
  Activation activation_;
  LoraLinear down_;
  Dropout mlp_dropout_;
};

class Opt : public CausalLm {
 public:
  Opt(const ModelConfig& config, const OptHyperparameters& hyper)
      : CausalLm(config),
        width_(hyper.width),
        tokens_(config.vocab_size, hyper.embedding_width),
        positions_(kFirstPosition + config.max_positions, hyper.width),
        head_(tokens_, hyper.tied_head) {
    for (int layer = 0; layer < hyper.layers; ++layer) blocks_.emplace_back(hyper);
    register_module("model.decoder.embed_tokens", tokens_);
    register_module("model.decoder.embed_positions", positions_);
    if (hyper.embedding_width != hyper.width) {
      constexpr LinearOptions kNoBias{.bias = false};
      initialize(project_in_.emplace(hyper.embedding_width, hyper.width, kNoBias), hyper.initial_deviation);
      initialize(project_out_.emplace(hyper.width, hyper.embedding_width, kNoBias), hyper.initial_deviation);
      register_module("model.decoder.project_in", *project_in_);
      register_module("model.decoder.project_out", *project_out_);
    }
    register_module("model.decoder.layers", blocks_);
    if (hyper.final_norm) register_module("model.decoder.final_layer_norm", final_norm_.emplace(hyper.width));
    register_module("lm_head", head_);
    for (const Parameter& table : {tokens_.weight(), positions_.weight(), head_.weight()})
      table.set_initializer(init::normal(hyper.initial_deviation));
  }

  std::string architecture() const override { return "OPTForCausalLM"; }

  StoredWeight stored_weight(const std::string& parameter, const FileLayout& /*layout*/) const override {
    constexpr std::string_view kPrefix = "model.";  // Files saved without the head lack it.
    StoredWeight stored{.names = {parameter}};
    if (parameter.starts_with(kPrefix)) stored.names.push_back(parameter.substr(kPrefix.size()));
    if (head_.weight() == tokens_.weight() && parameter.ends_with(".embed_tokens.weight"))
      stored.names.emplace_back("lm_head.weight");
    if (parameter.find(".qkv_proj.") != std::string::npos)
      stored.segments = {{"q_proj", width_}, {"k_proj", width_}, {"v_proj", width_}};
    return stored;
  }

  bool ignores_stored(const std::string& tensor) const override {
    return tensor.ends_with("decoder.version") || is_of_another_head(tensor);
  }

 private:
  Decoded decode(const Tensor& tokens, const Sequences& sequences, const Sequences& outputs) override {
    Residual x{.branch = tokens_(tokens)};
    if (project_in_) x.branch = (*project_in_)(x.branch, sequences);
    x.branch = add(x.branch, positions_(sequences.positions(), kFirstPosition));
    x = run_blocks(blocks_, std::move(x), sequences, outputs);
    if (final_norm_) {
      x.branch = (*final_norm_)(x).branch;
    } else if (x.stream.defined()) {
      x.branch = add(x.stream, x.branch);
    }
    return {project_out_ ? (*project_out_)(x.branch, outputs) : x.branch};
  }

  TokenHead& head() override { return head_; }

  std::int64_t width_;
  TokenEmbedding tokens_;
  Embedding positions_;
  std::optional<LoraLinear> project_in_;
  ModuleList<OptBlock> blocks_;
  std::optional<LayerNorm> final_norm_;
  std::optional<LoraLinear> project_out_;
  TokenHead head_;
};

std::unique_ptr<CausalLm> build_opt(const ModelConfig& config, const ModelOptions& options) {
  return std::make_unique<Opt>(config, read_opt(JsonFields(*config.json, config.file), options));
}

}  // namespace

Family opt_family() { return {.model_type = "opt", .defaults = kOptDefaults, .build = build_opt}; }

}  // namespace fp8train
