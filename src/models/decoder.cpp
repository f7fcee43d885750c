#include "models/decoder.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "io/json.hpp"
#include "models/family.hpp"
#include "models/layers/experts.hpp"
#include "nn/layer_support.hpp"
#include "nn/module_impl.hpp"

namespace fp8train {

// pretraining_tp asks for matmuls in slices, which changes only their rounding.
DecoderOptions read_decoder(const JsonFields& config, std::string_view architecture) {
  return {.architecture = architecture,
          .hyper = {.width = read_size(config, "hidden_size"),
                    .layers = static_cast<int>(read_size(config, "num_hidden_layers", kMaxLayers)),
                    .norm_epsilon = read_positive(config, "rms_norm_eps"),
                    .initial_deviation = read_positive(config, "initializer_range")},
          .tied_head = config.get<bool>("tie_word_embeddings")};
}

double read_balancing_weight(const JsonFields& config, const ModelOptions& options) {
  constexpr std::string_view kKey = "router_aux_loss_coef";
  if (options.router_aux_loss_coef) return *options.router_aux_loss_coef;
  const double weight = config.get_or("output_router_logits", false) ? config.get_or(kKey, 0.0) : 0;
  if (weight < 0) config.reject(kKey, fmt::format("must be at least 0, not {}", weight));
  return weight;
}

std::vector<bool> read_layer_types(const JsonFields& config, std::string_view type,
                                   const std::function<bool(int layer)>& by_default) {
  constexpr std::string_view kKey = "layer_types";
  std::vector<bool> layers(read_size(config, "num_hidden_layers", kMaxLayers));
  if (config.find(kKey) == nullptr) {
    for (int layer = 0; layer < std::ssize(layers); ++layer) layers[layer] = by_default(layer);
    return layers;
  }
  const Json& types = config.array(kKey);
  for (const Json& given : types) {
    if (given != type && given != "full_attention" && given != "attention")
      config.reject(kKey, fmt::format("holds {}, which is not supported", describe(given)));
  }
  if (types.size() != layers.size())
    config.reject(kKey, fmt::format("lists {} layers, but num_hidden_layers is {}", types.size(), layers.size()));
  for (std::size_t layer = 0; layer < layers.size(); ++layer) layers[layer] = types[layer] == type;
  return layers;
}

Decoder::Decoder(const ModelConfig& config, const DecoderOptions& options)
    : CausalLm(config, {.logits = options.logits,
                        .balancing_weight = options.balancing_weight,
                        .short_length = options.short_length}),
      options_(options),
      tokens_(config.vocab_size, options.hyper.width),
      final_norm_(options.hyper.norm()),
      head_(tokens_, options.tied_head) {
  register_module("model.embed_tokens", tokens_);
  for (const Parameter& table : {tokens_.weight(), head_.weight()})
    table.set_initializer(init::normal(options.hyper.initial_deviation));
}

Decoder::Decoder(const ModelConfig& config, const DecoderOptions& options, const MakeBlock& make_block)
    : Decoder(config, options) {
  add_blocks(make_block);
}

void Decoder::add_blocks(const MakeBlock& make_block) {
  for (int layer = 0; layer < options_.hyper.layers; ++layer) blocks_.push_back(make_block(layer));
  register_module("model.layers", blocks_);
  register_module("model.norm", final_norm_);
  register_module("lm_head", head_);
  find_stored_apart(impl(), "");
}

BlockState Decoder::embed(const Tensor& tokens, const Sequences& /*sequences*/) {
  return {.x = {.branch = times(tokens_(tokens), options_.embedding_scale)}};
}

CausalLm::Decoded Decoder::decode(const Tensor& tokens, const Sequences& sequences, const Sequences& outputs) {
  BlockState state = embed(tokens, sequences);
  state.load.wanted = balances();
  state = run_blocks(blocks_, std::move(state), sequences, outputs);
  return {.hidden = times(final_norm_(state.x).branch, options_.logit_scale),
          .balancing_loss = state.load.choices.defined() ? balancing_loss(state.load) : Tensor()};
}

// ---- Hugging Face's files

void Decoder::find_stored_apart(const detail::ModuleImpl& parent, const std::string& prefix) {
  for (const auto& [name, module] : parent.children) {
    if (const auto* apart = dynamic_cast<const StoredApart*>(module->self)) stored_apart_[prefix + name] = apart;
    find_stored_apart(*module, prefix + name + ".");
  }
}

StoredWeight Decoder::stored_weight(const std::string& parameter, const FileLayout& layout) const {
  if (!parameter.starts_with(kPlainPrefix)) return {.names = {layout.head_weight()}};

  constexpr std::string_view kRotary = ".rotary";  // In the files its norms belong to the attention.
  std::string name = parameter;
  if (const std::size_t at = name.find(kRotary); at != std::string::npos) name.erase(at, kRotary.size());
  StoredWeight stored{.names = {name}};
  for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    if (const auto found = stored_apart_.find(name.substr(0, dot)); found != stored_apart_.end())
      stored = found->second->stored(found->first, name.substr(dot + 1), layout);
  }
  const std::string bare = stored.names.front().substr(kPlainPrefix.size());
  stored.names = {std::string(layout.text_prefix) + bare, bare};  // Files saved without the head have no prefix.
  if (options_.tied_head && bare == "embed_tokens.weight") stored.names.push_back(layout.head_weight());
  return stored;
}

bool Decoder::ignores_stored(const std::string& tensor) const {
  return tensor.ends_with("rotary_emb.inv_freq") || is_of_another_head(tensor);
}

bool Decoder::keeps_stored(const std::string& tensor) const {
  if (tensor.starts_with("mtp.")) return true;  // A server drafts tokens with these layers.
  return config().with_towers != nullptr && !tensor.starts_with(config().layout.text_prefix);
}

void Decoder::match_layout(const StoredTensors& tensors) {
  FileLayout layout = config().layout;
  for (const std::string_view prefix : kTextPrefixes)
    if (tensors.contains(std::string(prefix) + "norm.weight")) layout.text_prefix = prefix;
  const auto is_stack = [](const auto& tensor) {
    return tensor.first.ends_with(".experts.down_proj") && !tensor.first.starts_with("mtp.");
  };
  if (layout.experts != ExpertLayout::AlwaysStacked)
    layout.experts = std::ranges::any_of(tensors, is_stack) ? ExpertLayout::Stacked : ExpertLayout::Separate;
  set_layout(layout);
}

}  // namespace fp8train
