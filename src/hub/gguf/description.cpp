#include "hub/gguf/description.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "models/layers/block.hpp"
#include "nn/module_impl.hpp"

namespace fp8train::gguf {
namespace {

void find_attention(const detail::ModuleImpl& parent, std::vector<const SelfAttentionOptions*>& layers) {
  for (const auto& [name, module] : parent.children) {
    if (dynamic_cast<const Block*>(module->self) != nullptr) layers.push_back(nullptr);
    if (const auto* attention = dynamic_cast<const SelfAttention*>(module->self)) layers.back() = &attention->options();
    find_attention(*module, layers);
  }
}

/// Beside the amplitude that llama.cpp works out by itself.
float remaining_amplitude(const Rope& rope) {
  if (rope.scaling != Rope::Scaling::Yarn) return rope.amplitude;
  return rope.amplitude / static_cast<float>(1 + 0.1 * std::log(rope.factor));
}

}  // namespace

const Rope& rope_of(const SelfAttentionOptions& attention) {
  if (!attention.rope) fail<UsageError>("the layer has no RoPE");
  return *attention.rope;
}

Describer::Describer(const CausalLm& model, std::string_view architecture, std::span<const Rename> names, Warn warn)
    : architecture_(architecture),
      config_(*model.config().json, model.config().file),
      warn_(std::move(warn)),
      context_(model.config().max_positions),
      result_{.tensors = plan_tensors(model, names)} {
  find_attention(model.impl(), layers_);
  result_.metadata["general.architecture"] = architecture_;
  set_size("context_length", context_);
  set_size("embedding_length", width());
  set_size("vocab_size", model.config().vocab_size);
}

const SelfAttentionOptions& Describer::attention(bool sliding) const {
  auto found =
      std::ranges::find_if(layers_, [&](const auto* layer) { return layer && (layer->window > 0) == sliding; });
  if (found == layers_.end()) found = std::ranges::find_if(layers_, [](const auto* layer) { return layer != nullptr; });
  require(found != layers_.end(), "models without attention");
  return **found;
}

std::int64_t Describer::period(std::string_view pattern,
                               const std::function<bool(const SelfAttentionOptions*)>& holds) const {
  const std::int64_t length = std::ranges::find_if_not(layers_, holds) - layers_.begin() + 1;
  for (std::int64_t layer = 0; layer < std::ssize(layers_); ++layer)
    require(holds(layers_[layer]) == ((layer + 1) % length != 0), fmt::format("irregular {}", pattern));
  return length;
}

void Describer::require(bool condition, std::string_view feature) const {
  if (!condition)
    fail<InputError>(
        "{}: llama.cpp's {} does not support {}, so this model cannot be exported as GGUF; export a folder",
        config_.where(), architecture_, feature);
}

void Describer::set(std::string_view key, Value value) {
  result_.metadata[fmt::format("{}.{}", architecture_, key)] = std::move(value);
}

void Describer::set_size(std::string_view key, std::int64_t size) { set(key, static_cast<std::uint32_t>(size)); }

void Describer::set_for_layers(std::string_view key, const std::function<std::int64_t(int layer)>& size_of) {
  std::vector<std::int32_t> sizes(layers_.size());
  for (int layer = 0; layer < std::ssize(sizes); ++layer) sizes[layer] = static_cast<std::int32_t>(size_of(layer));
  if (std::ranges::min(sizes) == std::ranges::max(sizes)) return set_size(key, sizes.front());
  set(key, sizes);
}

std::vector<PlannedTensor*> Describer::matching(std::string_view end) {
  std::vector<PlannedTensor*> found;
  for (PlannedTensor& tensor : result_.tensors)
    if (tensor.name.ends_with(end)) found.push_back(&tensor);
  return found;
}

Shape Describer::shape_of(std::string_view name) const {
  const auto found = std::ranges::find(result_.tensors, name, &PlannedTensor::name);
  return found == result_.tensors.end() ? Shape() : found->shape;
}

void Describer::edit(std::string_view end, const Edit& change) {
  for (PlannedTensor* tensor : matching(end)) {
    tensor->edit = [earlier = tensor->edit, change](std::vector<float>& values) {
      if (earlier) earlier(values);
      change(values);
    };
  }
}

void Describer::decoder() {
  const SelfAttentionOptions& usual = attention();
  set_size("block_count", std::ssize(layers_));
  set("attention.layer_norm_rms_epsilon", static_cast<float>(config_.get<double>("rms_norm_eps")));
  set_size("attention.head_count", usual.heads);
  set_for_layers("attention.head_count_kv",
                 [&](int layer) { return (layers_[layer] ? *layers_[layer] : usual).key_value_heads; });
  set_size("attention.key_length", usual.head_size);
  set_size("attention.value_length", usual.head_size);
  set_for_layers("feed_forward_length", [&](int layer) {
    const Shape down = shape_of(fmt::format("blk.{}.ffn_down.weight", layer));
    return down.empty() ? 0 : down.back();
  });
}

void Describer::experts(std::string_view chosen_key) {
  require(matching("ffn_down_exps.weight").size() == layers_.size(), "layers without experts");
  const Shape down = shape_of("blk.0.ffn_down_exps.weight");
  set_size("expert_count", down.front());
  set_size("expert_feed_forward_length", down.back());
  set_size("expert_used_count", config_.get<std::int64_t>(chosen_key));
}

void Describer::rope(RopeTables tables) {
  const auto turning = std::ranges::find_if(layers_, [](const auto* layer) { return layer && layer->rope; });
  require(turning != layers_.end(), "models without RoPE");
  const Rope& rope = rope_of(attention().rope ? attention() : **turning);
  set("rope.freq_base", static_cast<float>(rope.theta));
  set_size("rope.dimension_count", 2 * std::ssize(rope.frequencies));
  if (const float amplitude = remaining_amplitude(rope); amplitude != 1) set("rope.scaling.attn_factor", amplitude);

  if (!rope.long_frequencies.empty()) {
    require(tables == RopeTables::ShortAndLong || tables == RopeTables::Either, "LongRoPE");
    set("rope.scaling.type", std::string("longrope"));
    set_size("rope.scaling.original_context_length", rope.short_length);
    rope_table("rope_factors_short.weight", rope.theta, rope.frequencies);
    rope_table("rope_factors_long.weight", rope.theta, rope.long_frequencies);
    limit_context(rope.short_length, "with a longer context, llama.cpp gives even short texts LongRoPE's long factors");
  } else if (rope.scaling == Rope::Scaling::ByPair) {
    require(tables == RopeTables::One || tables == RopeTables::Either, "this RoPE scaling");
    rope_table("rope_freqs.weight", rope.theta, rope.frequencies);
  } else if (rope.scaling != Rope::Scaling::None) {
    const bool is_yarn = rope.scaling == Rope::Scaling::Yarn;
    set("rope.scaling.type", std::string(is_yarn ? "yarn" : "linear"));
    set("rope.scaling.factor", static_cast<float>(rope.factor));
    if (is_yarn) set_size("rope.scaling.original_context_length", rope.context);
  }
}

void Describer::rope_table(std::string name, double theta, const std::vector<double>& frequencies) {
  constexpr float kStill = 1e30F;
  std::vector<float> divisors(frequencies.size());
  for (std::size_t pair = 0; pair < divisors.size(); ++pair) {
    const double usual = std::pow(theta, -static_cast<double>(pair) / static_cast<double>(divisors.size()));
    divisors[pair] = frequencies[pair] == 0 ? kStill : static_cast<float>(usual / frequencies[pair]);
  }
  result_.tensors.push_back({.name = std::move(name), .shape = {std::ssize(divisors)}, .constants = divisors});
}

void Describer::interleave_rotary_pairs() {
  const auto interleave = [pairs = attention().head_size / 2](std::int64_t columns) {
    return [=](std::vector<float>& values) { transpose_groups(values, 0, 2, pairs, columns); };
  };
  for (const std::string module : {"attn_q", "attn_k"}) {
    edit(module + ".weight", interleave(width()));
    edit(module + ".bias", interleave(1));
  }
}

void Describer::without_windows() {
  if (const std::int64_t window = attention(/*sliding=*/true).window; window > 0)
    limit_context(window, fmt::format("llama.cpp's {} has no sliding window", architecture_));
}

void Describer::periodic_windows() {
  const SelfAttentionOptions& local = attention(/*sliding=*/true);
  if (local.window == 0) return;
  require(rope_of(local).scaling == Rope::Scaling::None, "RoPE scaling in sliding layers");
  require(std::abs(remaining_amplitude(rope_of(attention())) - 1) < 1e-6F, "this attention_factor");
  set_size("attention.sliding_window", local.window);
  set_size("attention.sliding_window_pattern",
           period("layer_types", [](const auto* layer) { return layer->window > 0; }));
  set("rope.freq_base_swa", static_cast<float>(rope_of(local).theta));
}

void Describer::without_biases() {
  for (const PlannedTensor* tensor : matching(".bias"))
    require(tensor->name.ends_with("ssm_dt.bias"), fmt::format("the bias '{}'", tensor->runs.front().name));
}

void Describer::without_head_size() const { require(attention().query_width() == width(), "a head_dim of its own"); }

void Describer::limit_context(std::int64_t tokens, std::string_view reason) {
  if (tokens >= context_) return;
  warn_(fmt::format("the file's context is {} tokens, not {}: {}", tokens, context_, reason));
  context_ = tokens;
  set_size("context_length", tokens);
}

}  // namespace fp8train::gguf
