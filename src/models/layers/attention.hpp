// Grouped-query attention with rotary position embeddings.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "models/config.hpp"
#include "models/layers/block.hpp"
#include "models/layers/merged_linear.hpp"
#include "models/layers/rope.hpp"

namespace fp8train {

class JsonFields;

struct SelfAttentionOptions {
  int heads = 0;
  int key_value_heads = 0;
  std::int64_t head_size = 0;
  std::optional<Rope> rope;
  bool head_norms = false;  ///< Each query and key head has an RMSNorm. It needs `rope`.
  std::optional<float> scale;
  std::int64_t window = 0;
  float dropout = 0;
  bool qkv_bias = false;
  bool out_bias = false;

  /// For a family in which `attention_bias` counts.
  void read_bias(const JsonFields& config);

  std::int64_t query_width() const { return heads * head_size; }
  std::int64_t key_width() const { return key_value_heads * head_size; }
};

/// The heads and the dropout.
SelfAttentionOptions read_attention(const JsonFields& config, const ModelOptions& options);
/// A field that RoPE can take as the size of that many heads.
std::int64_t read_head_size(const JsonFields& config, std::string_view key, int heads);

/// A family that does more between the projections derives from it.
class SelfAttention : public TokenMixer {
 public:
  /// `projections` are the modules that the files have. By default those are q_proj, k_proj and v_proj. If there is
  /// only q_proj, rotate() takes queries alone.
  SelfAttention(const Hyperparameters& hyper, const SelfAttentionOptions& options,
                const std::vector<RowSegment>& projections = {});

  Tensor operator()(const LayerInput& x, const Sequences& sequences, const Sequences& outputs) override;

  const SelfAttentionOptions& options() const { return options_; }

 protected:
  Tensor project_in(const LayerInput& x, const Sequences& sequences) { return qkv_(x, sequences); }
  Tensor rotate(const Tensor& qkv, const Sequences& sequences) { return rotate_ ? (*rotate_)(qkv, sequences) : qkv; }
  Tensor attend(const Tensor& qkv, const Sequences& sequences) { return attend_(qkv, sequences); }
  Tensor project_out(const Tensor& x, const Sequences& outputs) { return out_(outputs.gather(x), outputs); }

 private:
  SelfAttentionOptions options_;
  MergedLinear qkv_;
  std::optional<Rotary> rotate_;
  CausalAttention attend_;
  LoraLinear out_;
};

}  // namespace fp8train
