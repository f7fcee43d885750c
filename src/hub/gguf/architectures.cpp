#include "hub/gguf/architectures.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "models/family.hpp"
#include "models/layers/delta_net.hpp"

namespace fp8train::gguf {
namespace {

constexpr Rename kNormAfterAttention = {"post_attention_layernorm", "post_attention_norm"};
constexpr Rename kSandwichNames[] = {kNormAfterAttention};

float config_number(const Describer& model, std::string_view key) {
  return static_cast<float>(model.config().get_or(key, 0.0));
}

/// llama.cpp multiplies by a norm's weight as it stands.
void add_one(std::vector<float>& values) {
  for (float& value : values) value += 1;
}

// ---- Llama's relatives

void describe_llama(Describer& model) {
  model.decoder();
  model.rope(RopeTables::Either);
  model.interleave_rotary_pairs();
  model.without_windows();
}

void describe_smollm3(Describer& model) {
  const std::int64_t period = model.period("no_rope_layers", [](const auto* layer) { return layer->rope.has_value(); });
  model.require(period == std::min<std::int64_t>(4, std::ssize(model.layers()) + 1), "these no_rope_layers");
  model.decoder();
  model.rope();
  model.interleave_rotary_pairs();
  model.without_windows();
  model.without_biases();
}

constexpr Rename kPhi3Names[] = {{"self_attn.qkv_proj", "attn_qkv"}, {"mlp.gate_up_proj", "ffn_up"}};

void describe_phi3(Describer& model) {
  model.decoder();
  model.set_size("attention.sliding_window", 0);
  model.without_windows();
  model.rope(RopeTables::ShortAndLong);
  model.without_head_size();
}

constexpr Rename kGraniteNames[] = {{"shared_mlp.input_linear", "ffn_gate_up"},
                                    {"shared_mlp.output_linear", "ffn_down"}};

void split_gate_and_up(Describer& model) {
  constexpr std::string_view kMerged = "gate_up.weight";
  std::vector<PlannedTensor> ups;
  for (PlannedTensor* gate : model.matching(kMerged)) {
    gate->name.resize(gate->name.size() - kMerged.size());
    gate->shape[0] /= 2;
    gate->runs.front().count /= 2;
    PlannedTensor& up = ups.emplace_back(*gate);
    up.runs.front().first += up.runs.front().count;
    gate->name += "gate.weight";
    up.name += "up.weight";
  }
  model.tensors().insert(model.tensors().end(), ups.begin(), ups.end());
}

void describe_granite(Describer& model) {
  model.decoder();
  const bool has_rope = model.attention().rope.has_value();
  model.set("rope.scaling.finetuned", has_rope);  // Despite its name.
  if (has_rope) model.rope(RopeTables::Either);
  model.interleave_rotary_pairs();
  model.set("embedding_scale", config_number(model, "embedding_multiplier"));
  model.set("residual_scale", config_number(model, "residual_multiplier"));
  model.set("attention.scale", config_number(model, "attention_multiplier"));
  model.set("logit_scale", config_number(model, "logits_scaling"));
  split_gate_and_up(model);
}

void describe_olmo(Describer& model) {
  model.decoder();
  model.rope();
  model.periodic_windows();
  model.require(rope_of(model.attention(/*sliding=*/true)).theta == rope_of(model.attention()).theta,
                "a rope_theta for each type of layer");
  model.without_biases();
  model.without_head_size();
  if (!model.shape_of("output.weight").empty()) return;
  PlannedTensor head = model.tensors().front();  // The architecture ties none.
  head.name = "output.weight";
  model.tensors().push_back(head);
}

// ---- Qwen

void describe_qwen2(Describer& model) {
  model.decoder();
  model.rope();
  model.without_windows();
  model.without_head_size();
}

void describe_qwen3(Describer& model) {
  model.decoder();
  model.rope();
  model.without_windows();
  model.without_biases();
}

void describe_qwen3_moe(Describer& model) {
  describe_qwen3(model);
  model.experts("num_experts_per_tok");
  model.require(model.config().get_or("norm_topk_prob", false), "norm_topk_prob: false");
}

constexpr Rename kQwen35Names[] = {kNormAfterAttention,
                                   {"linear_attn.in_proj_qkv", "attn_qkv"},
                                   {"linear_attn.in_proj_z", "attn_gate"},
                                   {"linear_attn.in_proj_a", "ssm_alpha"},
                                   {"linear_attn.in_proj_b", "ssm_beta"},
                                   {"linear_attn.conv1d", "ssm_conv1d"},
                                   {"linear_attn.dt_bias", "ssm_dt.bias"},
                                   {"linear_attn.A_log", "ssm_a"},
                                   {"linear_attn.norm", "ssm_norm"},
                                   {"linear_attn.out_proj", "ssm_out"},
                                   {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
                                   {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
                                   {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
                                   {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"}};

void describe_delta_net(Describer& model) {
  const DeltaNetOptions net = read_delta_net(model.config());
  const std::int64_t keys = net.heads.key_heads;
  const std::int64_t size = net.heads.key_size;
  model.require(net.heads.value_size == size, "DeltaNet's keys and values of different sizes");
  model.set_size("ssm.conv_kernel", net.filter_width);
  model.set_size("ssm.state_size", size);
  model.set_size("ssm.group_count", keys);
  model.set_size("ssm.time_step_rank", net.heads.value_heads);
  model.set_size("ssm.inner_size", net.value_width());
  for (PlannedTensor* filters : model.matching("ssm_conv1d.weight"))
    filters->shape = {net.qkv_width(), net.filter_width};
  model.edit("ssm_a", [](std::vector<float>& values) {
    for (float& value : values) value = -std::exp(value);
  });

  // Here the value heads that share a key head are neighbours. There the key heads take turns.
  const std::int64_t sharing = net.heads.value_heads / keys;
  const auto reorder = [&](std::string_view end, std::int64_t head_elements, std::int64_t heads_before = 0) {
    model.edit(end, [=](std::vector<float>& values) {
      transpose_groups(values, heads_before * head_elements, keys, sharing, head_elements);
    });
  };
  reorder("attn_qkv.weight", size * model.width(), 2 * keys);
  reorder("ssm_conv1d.weight", size * net.filter_width, 2 * keys);
  reorder("attn_gate.weight", size * model.width());
  reorder("ssm_alpha.weight", model.width());
  reorder("ssm_beta.weight", model.width());
  reorder("ssm_dt.bias", 1);
  reorder("ssm_a", 1);
  reorder("ssm_out.weight", size);
}

void describe_qwen3_5(Describer& model) {
  describe_qwen3(model);
  describe_delta_net(model);
  model.set_size("full_attention_interval", model.period("layer_types", [](const auto* layer) { return !layer; }));
  // The three axes of an image take turns at the pairs. Text has one position on all of them.
  const auto pairs = static_cast<std::int32_t>(rope_of(model.attention()).frequencies.size());
  model.set("rope.dimension_sections", std::vector<std::int32_t>{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  for (const char* norm : {"attn_norm", "attn_q_norm", "attn_k_norm", "post_attention_norm", "output_norm"})
    model.edit(fmt::format("{}.weight", norm), add_one);
}

void describe_qwen3_5_moe(Describer& model) {
  describe_qwen3_5(model);
  model.experts("num_experts_per_tok");
  model.set_size("expert_shared_feed_forward_length", model.shape_of("blk.0.ffn_down_shexp.weight").back());
  for (PlannedTensor* gate : model.matching("ffn_gate_inp_shexp.weight")) gate->shape = {model.width()};
}

// ---- Gemma

void describe_gemma3(Describer& model) {
  model.decoder();
  model.rope();
  model.periodic_windows();
  model.without_biases();
  model.set("final_logit_softcapping", config_number(model, "final_logit_softcapping"));
  model.edit("norm.weight", add_one);

  // llama.cpp has no key for the scale of the scores, and knows that of the 27B model by its depth. The queries' norm
  // makes up for any other.
  constexpr std::size_t kLayersOf27B = 62;
  const SelfAttentionOptions& attention = model.attention();
  const std::int64_t assumed =
      model.layers().size() == kLayersOf27B ? model.width() / attention.heads : attention.head_size;
  const float ratio = std::sqrt(static_cast<float>(assumed) / config_number(model, "query_pre_attn_scalar"));
  model.edit("attn_q_norm.weight", [ratio](std::vector<float>& values) {
    for (float& value : values) value *= ratio;
  });
}

constexpr Rename kGemma4Names[] = {kNormAfterAttention,
                                   {"layer_scalar", "layer_output_scale.weight"},
                                   {"embed_tokens_per_layer", "per_layer_token_embd"},
                                   {"per_layer_model_projection", "per_layer_model_proj"},
                                   {"per_layer_projection_norm", "per_layer_proj_norm"},
                                   {"per_layer_input_gate", "inp_gate"},
                                   {"per_layer_projection", "proj"},
                                   {"post_per_layer_input_norm", "post_norm"},
                                   {"router.proj", "ffn_gate_inp"},
                                   {"router.scale", "ffn_gate_inp.scale"},
                                   {"router.per_expert_scale", "ffn_down_exps.scale"},
                                   {"experts.gate_proj", "ffn_gate_up_exps"},
                                   {"experts.up_proj", "ffn_gate_up_exps"},
                                   {"experts.down_proj", "ffn_down_exps"},
                                   {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                                   {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
                                   {"post_feedforward_layernorm_2", "post_ffw_norm_2"}};

void describe_gemma4_attention(Describer& model) {
  const SelfAttentionOptions& local = model.attention(/*sliding=*/true);
  const Rope& global_rope = rope_of(model.attention());
  model.require(local.window > 0, "models without sliding layers");
  model.require(rope_of(local).scaling == Rope::Scaling::None, "RoPE scaling in sliding layers");
  model.require(global_rope.amplitude == 1 && global_rope.long_frequencies.empty(), "this RoPE scaling");
  std::vector<bool> slides;
  for (const SelfAttentionOptions* layer : model.layers()) {
    slides.push_back(layer->window > 0);
    model.require(layer->head_size == model.attention(slides.back()).head_size, "a head_dim for each layer");
  }
  model.set("attention.sliding_window_pattern", slides);
  model.set_size("attention.sliding_window", local.window);
  model.set_size("attention.key_length_swa", local.head_size);
  model.set_size("attention.value_length_swa", local.head_size);
  model.set("rope.freq_base_swa", static_cast<float>(rope_of(local).theta));
  model.set_size("rope.dimension_count_swa", 2 * std::ssize(rope_of(local).frequencies));
  model.require(2 * std::ssize(global_rope.frequencies) == model.attention().head_size, "this partial_rotary_factor");
  model.set("rope.freq_base", static_cast<float>(global_rope.theta));
  model.set_size("rope.dimension_count", model.attention().head_size);
  model.rope_table("rope_freqs.weight", global_rope.theta, global_rope.frequencies);

  // Layers without keys read those of the last two layers that have some: first a sliding one, then a global one.
  const std::size_t own = model.matching("attn_k.weight").size();
  model.require(own == slides.size() || (own >= 2 && slides[own - 2] && !slides[own - 1]), "this num_kv_shared_layers");
  model.set_size("attention.shared_kv_layers", static_cast<std::int64_t>(slides.size() - own));
}

void describe_gemma4(Describer& model) {
  model.decoder();
  describe_gemma4_attention(model);
  model.without_biases();
  model.set("final_logit_softcapping", config_number(model, "final_logit_softcapping"));
  if (model.config().get_or("enable_moe_block", false)) model.experts("top_k_experts");
  model.set_size("embedding_length_per_layer_input",
                 model.config().get_or<std::int64_t>("hidden_size_per_layer_input", 0));
  for (PlannedTensor* table : model.matching("per_layer_token_embd.weight")) {
    table->shape[0] = model.config().get<std::int64_t>("vocab_size");  // No token reads any further rows.
    table->runs.front().count = table->shape[0] * table->shape[1];
  }
}

// ---- GPT-2

constexpr Rename kGpt2Names[] = {
    {"wte", "token_embd"},       {"wpe", "position_embd"},       {"ln_f", "output_norm"},
    {"ln_1", "attn_norm"},       {"ln_2", "ffn_norm"},           {"mlp.c_fc", "ffn_up"},
    {"attn.c_attn", "attn_qkv"}, {"attn.c_proj", "attn_output"}, {"mlp.c_proj", "ffn_down"}};

void describe_gpt2(Describer& model) {
  const JsonFields& config = model.config();
  model.require(read_activation(config, "activation_function") == Activation::GeluTanh, "this activation_function");
  model.require(config.get<bool>("scale_attn_weights"), "scale_attn_weights: false");
  model.require(!config.get<bool>("scale_attn_by_inverse_layer_idx"), "scale_attn_by_inverse_layer_idx");
  model.set_size("block_count", std::ssize(model.matching("attn_qkv.weight")));
  model.set_size("feed_forward_length", model.shape_of("blk.0.ffn_down.weight").back());
  model.set_size("attention.head_count", read_size_or(config, "num_attention_heads", read_size(config, "n_head")));
  model.set("attention.layer_norm_epsilon", config_number(model, "layer_norm_epsilon"));
}

struct Architecture {
  std::string_view model_type;
  std::string_view name;
  void (*describe)(Describer&);
  std::span<const Rename> tensor_names;
};

constexpr Architecture kArchitectures[] = {{"gemma3_text", "gemma3", describe_gemma3, kSandwichNames},
                                           {"gemma4_text", "gemma4", describe_gemma4, kGemma4Names},
                                           {"gemma4_unified_text", "gemma4", describe_gemma4, kGemma4Names},
                                           {"gpt2", "gpt2", describe_gpt2, kGpt2Names},
                                           {"granite", "granite", describe_granite, {}},
                                           {"granitemoehybrid", "granite", describe_granite, kGraniteNames},
                                           {"llama", "llama", describe_llama, {}},
                                           {"mistral", "llama", describe_llama, {}},
                                           {"olmo2", "olmo2", describe_olmo, kSandwichNames},
                                           {"olmo3", "olmo2", describe_olmo, kSandwichNames},
                                           {"phi3", "phi3", describe_phi3, kPhi3Names},
                                           {"qwen2", "qwen2", describe_qwen2, {}},
                                           {"qwen3", "qwen3", describe_qwen3, {}},
                                           {"qwen3_moe", "qwen3moe", describe_qwen3_moe, {}},
                                           {"qwen3_5_text", "qwen35", describe_qwen3_5, kQwen35Names},
                                           {"qwen3_5_moe_text", "qwen35moe", describe_qwen3_5_moe, kQwen35Names},
                                           {"smollm3", "smollm3", describe_smollm3, {}}};

}  // namespace

ModelDescription describe_model(const CausalLm& model, const Warn& warn) {
  const ModelConfig& config = model.config();
  const auto* found = std::ranges::find(kArchitectures, config.model_type, &Architecture::model_type);
  if (found == std::end(kArchitectures))
    fail<InputError>("{}: llama.cpp does not run {} models, so this one cannot be exported as GGUF; export a folder",
                     config.file, config.model_type);
  Describer describer(model, found->name, found->tensor_names, warn);
  found->describe(describer);
  return describer.take();
}

}  // namespace fp8train::gguf
