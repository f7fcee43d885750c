// Llama 2 and 3, and the families that differ from them in a few lines.
#include "models/llama.hpp"

#include "core/check.hpp"

namespace fp8train {
namespace {

void read_biases(LlamaDesign& design) {
  design.attention.read_bias(design.fields);
  design.mlp.bias = design.fields.get_or("mlp_bias", false);
}

void read_granite_multipliers(LlamaDesign& design) {
  design.decoder.embedding_scale = read_positive(design.fields, "embedding_multiplier");
  design.decoder.logit_scale = 1 / read_positive(design.fields, "logits_scaling");
  design.attention.scale = read_positive(design.fields, "attention_multiplier");
  design.block.branch_scale = read_positive(design.fields, "residual_multiplier");
}

}  // namespace

LlamaDesign::LlamaDesign(const ModelConfig& model, const ModelOptions& options, std::string_view architecture,
                         const RopeDefaults& rope)
    : config(model),
      fields(*model.json, model.file),
      decoder(read_decoder(fields, architecture)),
      attention(read_attention(fields, options)),
      mlp{.inner_width = read_size(fields, "intermediate_size")},
      slides(decoder.hyper.layers, true) {
  require_activation(fields, "hidden_act", Activation::Silu);
  attention.rope = read_rope(fields, attention.head_size, rope);
  decoder.short_length = attention.rope->short_length;
}

SelfAttentionOptions LlamaDesign::attention_of(int layer) const {
  SelfAttentionOptions options = attention;
  if (slides[layer]) options.window = window;
  return options;
}

std::unique_ptr<CausalLm> LlamaDesign::build() const {
  const Hyperparameters& hyper = decoder.hyper;
  return build([&](int layer) {
    return std::make_unique<PreNormBlock>(hyper,
                                          std::make_unique<SelfAttention>(hyper, attention_of(layer), projections),
                                          std::make_unique<GatedMlp>(hyper, mlp), block);
  });
}

std::unique_ptr<CausalLm> LlamaDesign::build(const MakeBlock& make_block) const {
  return std::make_unique<Decoder>(config, decoder, make_block);
}

/// Also SmolLM2.
Family llama_family() {
  return {.model_type = "llama",
          .defaults = R"({
            "vocab_size": 32000, "max_position_embeddings": 2048, "hidden_size": 4096, "intermediate_size": 11008,
            "num_hidden_layers": 32, "num_attention_heads": 32, "rms_norm_eps": 1e-6, "initializer_range": 0.02,
            "attention_dropout": 0.0, "bos_token_id": 1, "eos_token_id": 2, "tie_word_embeddings": false
          })",
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            LlamaDesign design(config, options, "LlamaForCausalLM");
            read_biases(design);
            return design.build();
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
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            LlamaDesign design(config, options, "MistralForCausalLM");
            design.window = read_size_or(design.fields, "sliding_window", 0);
            return design.build();
          }};
}

/// Some layers have no RoPE, and only those may slide.
Family smollm3_family() {
  return {.model_type = "smollm3",
          .defaults = R"({
            "vocab_size": 128256, "max_position_embeddings": 32768, "hidden_size": 2048, "intermediate_size": 11008,
            "num_hidden_layers": 36, "num_attention_heads": 16, "num_key_value_heads": 4, "no_rope_layer_interval": 4,
            "rms_norm_eps": 1e-6, "initializer_range": 0.02, "attention_dropout": 0.0, "bos_token_id": 128000,
            "eos_token_id": 128001, "tie_word_embeddings": true
          })",
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            LlamaDesign design(config, options, "SmolLM3ForCausalLM", {.theta = 2e6});
            const JsonFields& fields = design.fields;
            const Hyperparameters& hyper = design.decoder.hyper;
            const auto lacks_rope = [&](int layer) {
              if (fields.find("no_rope_layers") == nullptr)
                return (layer + 1) % read_size(fields, "no_rope_layer_interval") == 0;
              const Json& uses_rope = fields.array("no_rope_layers");  // Despite its name.
              if (layer >= std::ssize(uses_rope) || (uses_rope[layer] != 0 && uses_rope[layer] != 1))
                fields.reject("no_rope_layers", fmt::format("must hold 0 or 1 for each of {} layers", hyper.layers));
              return uses_rope[layer] == 0;
            };
            read_biases(design);
            design.slides = read_layer_types(fields, "sliding_attention", lacks_rope);
            if (fields.get_or("use_sliding_window", false)) design.window = read_size_or(fields, "sliding_window", 0);
            return design.build([&](int layer) {
              SelfAttentionOptions attention = design.attention_of(layer);
              if (lacks_rope(layer)) attention.rope.reset();
              return std::make_unique<PreNormBlock>(hyper, std::make_unique<SelfAttention>(hyper, attention),
                                                    std::make_unique<GatedMlp>(hyper, design.mlp));
            });
          }};
}

/// Also Phi-3.5 and Phi-4. The files merge the projections as we do.
Family phi3_family() {
  return {.model_type = "phi3",
          .defaults = R"({
            "vocab_size": 32064, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
            "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32, "num_attention_heads": 32,
            "rms_norm_eps": 1e-5, "initializer_range": 0.02, "attention_dropout": 0.0, "resid_pdrop": 0.0,
            "bos_token_id": 1, "eos_token_id": 32000, "tie_word_embeddings": false
          })",
          .published_class = "modeling_phi3.Phi3ForCausalLM",
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            LlamaDesign design(config, options, "Phi3ForCausalLM", {.share = 1, .yarn_is_longrope = true});
            design.projections = {{"qkv_proj", design.attention.query_width() + 2 * design.attention.key_width()}};
            design.mlp.merged_name = "gate_up_proj";
            design.block.branch_dropout = read_dropout(design.fields, "resid_pdrop", options);
            design.window = read_size_or(design.fields, "sliding_window", 0);
            return design.build();
          }};
}

Family granite_family() {
  return {.model_type = "granite",
          .defaults = R"({
            "vocab_size": 32000, "max_position_embeddings": 2048, "hidden_size": 4096, "intermediate_size": 11008,
            "num_hidden_layers": 32, "num_attention_heads": 32, "rms_norm_eps": 1e-6, "initializer_range": 0.02,
            "attention_dropout": 0.0, "bos_token_id": 1, "eos_token_id": 2, "tie_word_embeddings": false,
            "embedding_multiplier": 1.0, "logits_scaling": 1.0, "attention_multiplier": 1.0, "residual_multiplier": 1.0
          })",
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            LlamaDesign design(config, options, "GraniteForCausalLM");
            read_biases(design);
            read_granite_multipliers(design);
            return design.build();
          }};
}

/// Granite 4.0's dense models, which have neither Mamba layers nor experts.
Family granitemoehybrid_family() {
  return {.model_type = "granitemoehybrid",
          .defaults = granite_family().defaults,
          .build = [](const ModelConfig& config, const ModelOptions& options) {
            LlamaDesign design(config, options, "GraniteMoeHybridForCausalLM");
            const JsonFields& fields = design.fields;
            if (fields.get<std::int64_t>("num_local_experts") != 0)
              fields.reject("num_local_experts", "must be 0: Granite's experts are not supported");
            read_layer_types(fields, "attention", [&](int /*layer*/) -> bool {
              fields.reject("layer_types", "is missing, which stands for Mamba layers; those are not supported");
            });
            if (fields.get_or<std::string>("position_embedding_type", "") != "rope") design.attention.rope.reset();
            read_biases(design);
            read_granite_multipliers(design);
            design.mlp = {.inner_width = read_size(fields, "shared_intermediate_size"),
                          .merged_name = "input_linear",
                          .down_name = "output_linear"};
            design.block.mlp_name = "shared_mlp";
            return design.build();
          }};
}

}  // namespace fp8train
