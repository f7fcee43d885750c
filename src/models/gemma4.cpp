// Gemma 4. To Gemma 3 it adds wider global heads, layers that reuse earlier keys and values, an embedding for each
// layer, and experts beside the MLP. Each model has only some of these.
#include <cmath>

#include "core/check.hpp"
#include "fp8train/math.hpp"
#include "models/family.hpp"
#include "models/gemma3.hpp"
#include "models/layers/experts.hpp"
#include "models/layers/rope.hpp"
#include "models/layers/row_chunks.hpp"
#include "nn/fused.hpp"
#include "nn/layer_support.hpp"

namespace fp8train {
namespace {

/// The places in BlockState::carried.
enum Gemma4Carried : std::uint8_t { LayerEmbeddings, GlobalKeysValues, LocalKeysValues, CarriedCount };

enum class KeySource : std::uint8_t {
  Own,
  OwnAsValues,  ///< One projection gives both keys and values.
  Earlier,      ///< The last layer of the same type that has its own.
};

struct Gemma4Layer {
  int index = 0;
  SelfAttentionOptions attention;
  KeySource keys = KeySource::Own;
  bool hands_on_keys = false;
  GatedMlpOptions mlp;
  std::optional<ExpertsOptions> experts;
  std::int64_t embedding_width = 0;
};

class Gemma4Attention final : public SelfAttention {
 public:
  Gemma4Attention(const Hyperparameters& hyper, const Gemma4Layer& layer)
      : SelfAttention(hyper, layer.attention, projections_of(layer)),
        keys_(layer.keys),
        hands_on_keys_(layer.hands_on_keys),
        value_norm_(layer.attention.head_size, hyper.norm_epsilon, NormWeight::None) {
    register_module("v_norm", value_norm_);
  }

  Tensor mix(const LayerInput& x, BlockState& state, const Sequences& sequences, const Sequences& outputs) {
    Tensor& shared = state.carried[options().window > 0 ? LocalKeysValues : GlobalKeysValues];
    const Tensor raw = project_in(x, sequences);
    const Tensor qkv = keys_ == KeySource::Earlier ? concat({rotate(raw, sequences), shared}, 1)
                                                   : rotate(with_normed_values(raw), sequences);
    if (hands_on_keys_) shared = slice(qkv, 1, options().query_width(), qkv.size(1));
    return project_out(attend(qkv, sequences), outputs);
  }

 private:
  static std::vector<RowSegment> projections_of(const Gemma4Layer& layer) {
    std::vector<RowSegment> projections = {{"q_proj", layer.attention.query_width()}};
    if (layer.keys != KeySource::Earlier) projections.push_back({"k_proj", layer.attention.key_width()});
    if (layer.keys == KeySource::Own) projections.push_back({"v_proj", layer.attention.key_width()});
    return projections;
  }

  /// The values come from the last projection, whichever that is.
  Tensor with_normed_values(const Tensor& raw) {
    const std::int64_t width = options().key_width();
    const Tensor values = slice(raw, 1, raw.size(1) - width, raw.size(1));
    const Tensor normed = value_norm_(values.reshape({raw.size(0) * options().key_value_heads, options().head_size}));
    return concat({slice(raw, 1, 0, options().query_width() + width), normed.reshape(values.shape())}, 1);
  }

  KeySource keys_;
  bool hands_on_keys_;
  RmsNorm value_norm_;
};

class Gemma4Block final : public SandwichBlock {
 public:
  Gemma4Block(const Hyperparameters& hyper, const Gemma4Layer& layer)
      : SandwichBlock(hyper),
        layer_(layer),
        attention_(hyper, layer),
        mlp_(hyper, layer.mlp),
        scale_({1}, init::constant(1)) {
    register_module("self_attn", attention_);
    register_module("mlp", mlp_);
    register_parameter("layer_scalar", scale_);
    scale_.freeze();
    if (layer.experts) add_mixture(hyper, *layer.experts);
    if (layer.embedding_width > 0) add_embedding(hyper);
  }

  BlockState forward(BlockState state, const Sequences& sequences, const Sequences& outputs) override {
    MlpInput input{attention_half(state, sequences, outputs)};
    if (embedding_) {
      const std::int64_t first = layer_.index * layer_.embedding_width;
      input.extra = outputs.gather(slice(state.carried[LayerEmbeddings], 1, first, first + layer_.embedding_width));
    }
    state.x =
        in_row_chunks(*this, std::move(input), outputs, state.load, std::bind_front(&Gemma4Block::mlp_half, this));
    return state;
  }

 private:
  Residual attention_half(BlockState& state, const Sequences& sequences, const Sequences& outputs) {
    const PendingResidual normed = pending_norm(before_attention, state.x);
    const Tensor attended = after_attention(attention_.mix(normed.branch, state, sequences, outputs));
    return {.stream = outputs.gather(normed.stream), .branch = attended};
  }

  /// The extra input is this layer's embedding.
  Residual mlp_half(const MlpInput& input, const Sequences& rows, RouterLoad& load) {
    const PendingResidual normed = pending_norm(before_mlp, input.x);
    Tensor branch = mlp_(normed.branch, rows, load);
    if (mixture_) branch = with_experts(branch, normed.stream, load);
    Tensor x = add(normed.stream, after_mlp(branch));
    if (embedding_) x = with_embedding(x, input.extra, rows);
    return {.branch = x * vector_of(*this, scale_).to(x.dtype())};
  }

  struct Mixture {
    Mixture(const Hyperparameters& hyper, const ExpertsOptions& options)
        : router_norm(hyper.width, hyper.norm_epsilon, NormWeight::None),
          feature_scales({hyper.width}, init::constant(1)),
          router(hyper.width, options.count, {.bias = false, .fp8 = false}),
          expert_scales({options.count}, init::constant(1)),
          before(hyper.norm()),
          experts(hyper, options),
          after(hyper.norm()),
          after_dense(hyper.norm()) {}

    RmsNorm router_norm;
    Parameter feature_scales;
    Linear router;
    Parameter expert_scales;
    RmsNorm before;
    Experts experts;
    RmsNorm after;
    RmsNorm after_dense;
  };

  struct LayerEmbedding {
    LayerEmbedding(const Hyperparameters& hyper, std::int64_t width)
        : gate(hyper.width, width, {.bias = false}), out(width, hyper.width, {.bias = false}), norm(hyper.norm()) {}

    LoraLinear gate;
    LoraLinear out;
    RmsNorm norm;
  };

  void add_mixture(const Hyperparameters& hyper, const ExpertsOptions& experts) {
    mixture_ = std::make_unique<Mixture>(hyper, experts);
    register_module("router.norm", mixture_->router_norm);
    register_parameter("router.scale", mixture_->feature_scales);
    register_module("router.proj", mixture_->router);
    register_parameter("router.per_expert_scale", mixture_->expert_scales);
    register_module("pre_feedforward_layernorm_2", mixture_->before);
    register_module("experts", mixture_->experts);
    register_module("post_feedforward_layernorm_2", mixture_->after);
    register_module("post_feedforward_layernorm_1", mixture_->after_dense);
    initialize(mixture_->router, hyper.initial_deviation);
  }

  Tensor with_experts(const Tensor& dense, const Tensor& x, RouterLoad& load) {
    Mixture& mixture = *mixture_;
    const Tensor scales = vector_of(*this, mixture.feature_scales) / std::sqrt(static_cast<double>(x.size(1)));
    const Tensor probabilities = softmax(mixture.router.logits(mixture.router_norm(x) * scales));
    const Routing routing = route(probabilities, mixture.experts.chosen(), load);
    const Tensor total = sum(routing.chosen(probabilities), 1, {.keep_dim = true});
    const Tensor weights = routing.chosen(probabilities * vector_of(*this, mixture.expert_scales)) / total;
    const Tensor routed = mixture.after(mixture.experts(mixture.before(x), routing, weights));
    return add(mixture.after_dense(dense), routed);
  }

  void add_embedding(const Hyperparameters& hyper) {
    embedding_ = std::make_unique<LayerEmbedding>(hyper, layer_.embedding_width);
    register_module("per_layer_input_gate", embedding_->gate);
    register_module("per_layer_projection", embedding_->out);
    register_module("post_per_layer_input_norm", embedding_->norm);
    initialize(embedding_->gate, hyper.initial_deviation);
    initialize(embedding_->out, hyper.initial_deviation);
  }

  Tensor with_embedding(const Tensor& x, const Tensor& own, const Sequences& rows) {
    const Tensor gated = own * activate(embedding_->gate(x, rows), Activation::GeluTanh);
    return add(x, embedding_->norm(embedding_->out(gated, rows)));
  }

  Gemma4Layer layer_;
  Gemma4Attention attention_;
  GatedMlp mlp_;
  Parameter scale_;  ///< transformers has it as a buffer, which does not train.
  std::unique_ptr<Mixture> mixture_;
  std::unique_ptr<LayerEmbedding> embedding_;
};

class Gemma4 final : public Decoder {
 public:
  Gemma4(const ModelConfig& config, const GemmaDesign& design, const std::vector<Gemma4Layer>& layers)
      : Decoder(config, design.decoder), embedding_width_(layers.front().embedding_width) {
    const Hyperparameters& hyper = design.decoder.hyper;
    if (embedding_width_ > 0) {
      constexpr std::string_view kRowsKey = "vocab_size_per_layer_input";
      const std::int64_t rows = read_size(design.fields, kRowsKey);
      if (rows < config.vocab_size) design.fields.reject(kRowsKey, "must not be below vocab_size");
      embeddings_ = std::make_unique<Embeddings>(hyper, rows, embedding_width_);
      register_module("model.embed_tokens_per_layer", embeddings_->table);
      register_module("model.per_layer_model_projection", embeddings_->projection);
      register_module("model.per_layer_projection_norm", embeddings_->norm);
      embeddings_->table.weight().set_initializer(init::normal(hyper.initial_deviation));
      initialize(embeddings_->projection, hyper.initial_deviation);
    }
    add_blocks([&](int layer) { return std::make_unique<Gemma4Block>(hyper, layers[layer]); });
    set_layout({.experts = ExpertLayout::AlwaysStacked});
    for (const Gemma4Layer& layer : layers)
      if (layer.keys == KeySource::Earlier) without_keys_.push_back(fmt::format("layers.{}.self_attn.", layer.index));
  }

  /// Published files have key and value weights even for layers that read none, and servers may ask for them.
  bool keeps_stored(const std::string& tensor) const override {
    const auto holds_it = [&](const std::string& module) {
      return tensor.find(module + "k_") != std::string::npos || tensor.find(module + "v_") != std::string::npos;
    };
    return Decoder::keeps_stored(tensor) || std::ranges::any_of(without_keys_, holds_it);
  }

 private:
  struct Embeddings {
    Embeddings(const Hyperparameters& hyper, std::int64_t rows, std::int64_t width)
        : table(rows, hyper.layers * width),
          projection(hyper.width, hyper.layers * width, {.bias = false}),
          norm(width, hyper.norm_epsilon) {}

    TokenEmbedding table;
    LoraLinear projection;
    RmsNorm norm;
  };

  /// A layer's embedding mixes a row of its own with a projection of the token's.
  BlockState embed(const Tensor& tokens, const Sequences& sequences) override {
    BlockState state = Decoder::embed(tokens, sequences);
    state.carried.resize(CarriedCount);
    if (!embeddings_) return state;
    const Tensor& x = state.x.branch;
    const Tensor own = embeddings_->table(tokens) * std::sqrt(static_cast<double>(embedding_width_));
    const Tensor projected = embeddings_->projection(x, sequences) / std::sqrt(static_cast<double>(x.size(1)));
    const Tensor normed = embeddings_->norm(projected.reshape({own.numel() / embedding_width_, embedding_width_}));
    state.carried[LayerEmbeddings] = add(own, normed.reshape(own.shape())) * std::sqrt(0.5);
    return state;
  }

  std::int64_t embedding_width_;
  std::unique_ptr<Embeddings> embeddings_;
  std::vector<std::string> without_keys_;
};

/// transformers writes each layer's changes under `per_layer_config`. Published configs give those of global layers.
SelfAttentionOptions read_gemma4_attention(const GemmaDesign& design, int layer) {
  const JsonFields& fields = design.fields;
  SelfAttentionOptions attention = design.attention;
  const auto resize = [&](const JsonFields& from, std::string_view key) {
    if (from.find(key) != nullptr) attention.head_size = read_head_size(from, key, attention.heads);
  };
  const auto regroup = [&](const JsonFields& from, std::string_view key) {
    if (from.find(key) != nullptr) attention.key_value_heads = read_shared_heads(from, key, attention.heads);
  };
  if (fields.find(kPerLayerKey) != nullptr) {
    const JsonFields all = fields.object(kPerLayerKey);
    for (const auto& entry : all.json().items()) {
      if (fmt::format("{:0{}}", layer, entry.key().size()) != entry.key()) continue;
      const JsonFields own = all.object(entry.key());
      for (const auto& field : own.json().items())
        if (field.key() != "head_dim" && field.key() != "num_key_value_heads")
          own.reject(field.key(), "is not supported");
      resize(own, "head_dim");
      regroup(own, "num_key_value_heads");
    }
  } else if (!design.slides[layer]) {
    attention.head_size = 512;
    resize(fields, "global_head_dim");
    if (fields.get_or("attention_k_eq_v", false)) regroup(fields, "num_global_key_value_heads");
  }

  constexpr RopeDefaults kGlobal{.theta = 1e6, .type = "proportional", .share = 0.25, .layer_type = "full_attention"};
  constexpr RopeDefaults kLocal{.layer_type = "sliding_attention"};
  attention.rope = read_rope(fields, attention.head_size, design.slides[layer] ? kLocal : kGlobal);
  attention.window = design.slides[layer] ? design.window : 0;
  attention.scale = 1;
  return attention;
}

/// The last layers read the keys and values of earlier ones, and may spend the saving on a wider MLP.
void share_keys(std::vector<Gemma4Layer>& layers, const GemmaDesign& design) {
  constexpr std::string_view kKey = "num_kv_shared_layers";
  const std::int64_t count =
      design.fields.get_or<std::int64_t>(kKey, 0) == 0 ? 0 : read_size(design.fields, kKey, std::ssize(layers));
  const auto with_own = std::span(layers).first(layers.size() - count);
  for (Gemma4Layer& layer : std::span(layers).last(count)) {
    const auto source = std::find_if(with_own.rbegin(), with_own.rend(), [&](const Gemma4Layer& earlier) {
      return earlier.attention.window == layer.attention.window;
    });
    if (source == with_own.rend() || source->attention.key_width() != layer.attention.key_width() ||
        source->attention.head_size != layer.attention.head_size)
      design.fields.reject(kKey, fmt::format("leaves layer {} no earlier layer with its type and heads", layer.index));
    source->hands_on_keys = true;
    layer.keys = KeySource::Earlier;
    if (design.fields.get_or("use_double_wide_mlp", false)) layer.mlp.inner_width *= 2;
  }
}

std::unique_ptr<CausalLm> build_gemma4(const ModelConfig& config, const ModelOptions& options,
                                       std::string_view architecture) {
  GemmaDesign design(config, options, architecture);
  const JsonFields& fields = design.fields;
  design.slides.back() = false;  // Whatever the config says.

  Gemma4Layer layer{.mlp = design.mlp};
  if (fields.get_or<std::int64_t>("hidden_size_per_layer_input", 0) != 0)
    layer.embedding_width =
        read_size(fields, "hidden_size_per_layer_input", kMaxModelSize / design.decoder.hyper.layers);
  if (fields.get_or("enable_moe_block", false)) {
    layer.experts = read_experts(fields, "top_k_experts");
    layer.experts->activation = design.mlp.activation;
    design.decoder.balancing_weight = read_balancing_weight(fields, options);
  }
  std::vector<Gemma4Layer> layers;
  for (; layer.index < design.decoder.hyper.layers; ++layer.index) {
    const bool keys_are_values = !design.slides[layer.index] && fields.get_or("attention_k_eq_v", false);
    layer.keys = keys_are_values ? KeySource::OwnAsValues : KeySource::Own;
    layer.attention = read_gemma4_attention(design, layer.index);
    layers.push_back(layer);
  }
  share_keys(layers, design);
  return std::make_unique<Gemma4>(config, design, layers);
}

}  // namespace

Family gemma4_family() {
  return {.model_type = "gemma4_text",
          .type_with_towers = "gemma4",
          .defaults = R"({
            "vocab_size": 262144, "max_position_embeddings": 131072, "hidden_size": 2304, "intermediate_size": 9216,
            "num_hidden_layers": 30, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
            "sliding_window": 512, "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256,
            "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0, "bos_token_id": 2,
            "eos_token_id": 1, "tie_word_embeddings": true
          })",
          .varies_layers = true,
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            return build_gemma4(config, options, "Gemma4ForCausalLM");
          }};
}

/// The same text model, from a checkpoint that takes images and sound without encoders.
Family gemma4_unified_family() {
  return {.model_type = "gemma4_unified_text",
          .type_with_towers = "gemma4_unified",
          .defaults = R"({
            "vocab_size": 262144, "max_position_embeddings": 262144, "hidden_size": 2304, "intermediate_size": 9216,
            "num_hidden_layers": 30, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
            "sliding_window": 1024, "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0,
            "bos_token_id": 2, "eos_token_id": 1, "tie_word_embeddings": true
          })",
          .varies_layers = true,
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            return build_gemma4(config, options, "Gemma4UnifiedForCausalLM");
          }};
}

}  // namespace fp8train
