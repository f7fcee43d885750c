#include "models/layers/attention.hpp"

#include "core/check.hpp"
#include "io/json.hpp"
#include "kernels/common/rotation.hpp"
#include "models/family.hpp"

namespace fp8train {
namespace {

std::int64_t checked_head_size(const JsonFields& config, std::string_view key, std::int64_t size) {
  if (size % 2 != 0 || size > kLargestRotaryHead)
    config.reject(key, fmt::format("gives heads of {} features, but RoPE needs an even number up to {}", size,
                                   kLargestRotaryHead));
  return size;
}

std::vector<RowSegment> separate_projections(const SelfAttentionOptions& options) {
  return {{"q_proj", options.query_width()}, {"k_proj", options.key_width()}, {"v_proj", options.key_width()}};
}

}  // namespace

void SelfAttentionOptions::read_bias(const JsonFields& config) {
  qkv_bias = out_bias = config.get_or("attention_bias", false);
}

std::int64_t read_head_size(const JsonFields& config, std::string_view key, int heads) {
  return checked_head_size(config, key, read_size(config, key, kMaxModelSize / heads));
}

SelfAttentionOptions read_attention(const JsonFields& config, const ModelOptions& options) {
  constexpr std::string_view kHeadsKey = "num_attention_heads";
  const std::int64_t width = read_size(config, "hidden_size");
  const auto heads = static_cast<int>(read_size(config, kHeadsKey));
  return {.heads = heads,
          .key_value_heads = config.find("num_key_value_heads") != nullptr
                                 ? read_shared_heads(config, "num_key_value_heads", heads)
                                 : heads,
          .head_size = config.find("head_dim") != nullptr
                           ? read_head_size(config, "head_dim", heads)
                           : checked_head_size(config, kHeadsKey, width / read_heads(config, kHeadsKey, width)),
          .dropout = read_dropout(config, "attention_dropout", options)};
}

SelfAttention::SelfAttention(const Hyperparameters& hyper, const SelfAttentionOptions& options,
                             const std::vector<RowSegment>& projections)
    : options_(options),
      qkv_(hyper.width, projections.empty() ? separate_projections(options) : projections, {.bias = options.qkv_bias}),
      attend_({.heads = options.heads,
               .key_value_heads = options.key_value_heads,
               .scale = options.scale,
               .dropout = options.dropout,
               .window = options.window}),
      out_(options.query_width(), hyper.width, {.bias = options.out_bias}) {
  register_module("qkv_proj", qkv_);
  if (options.rope) {
    Rope rope = *options.rope;
    rope.heads = options.heads;
    rope.key_value_heads = qkv_.weight().shape()[0] > options.query_width() ? options.key_value_heads : 0;
    if (options.head_norms) rope.norm_epsilon = hyper.norm_epsilon;
    rope.zero_centred_norms = hyper.norm_weight == NormWeight::ZeroCentred;
    register_module("rotary", rotate_.emplace(rope));
  }
  register_module("attend", attend_);
  register_module("o_proj", out_);
  initialize(qkv_, hyper.initial_deviation);
  initialize(out_, hyper.initial_deviation);
}

Tensor SelfAttention::operator()(const LayerInput& x, const Sequences& sequences, const Sequences& outputs) {
  return project_out(attend(rotate(project_in(x, sequences), sequences), sequences), outputs);
}

}  // namespace fp8train
