// Gated DeltaNet (Yang et al., 2024): in place of attention, each head keeps a matrix that maps keys to values. Each
// token lets it decay, and corrects what it gives for the token's key.
#pragma once

#include <cstdint>

#include "models/layers/block.hpp"
#include "models/layers/merged_linear.hpp"
#include "ops/delta_rule.hpp"

namespace fp8train {

class JsonFields;

struct DeltaNetOptions {
  DeltaRuleSettings heads;
  std::int64_t filter_width = 0;  ///< Of the causal convolution, in tokens.

  std::int64_t value_width() const { return heads.value_heads * heads.value_size; }
  std::int64_t qkv_width() const { return 2 * heads.key_size * heads.key_heads + value_width(); }
};

DeltaNetOptions read_delta_net(const JsonFields& config);

class GatedDeltaNet final : public TokenMixer, public StoredApart {
 public:
  GatedDeltaNet(const Hyperparameters& hyper, const DeltaNetOptions& options);

  Tensor operator()(const LayerInput& x, const Sequences& sequences, const Sequences& outputs) override;

  StoredWeight stored(const std::string& module, const std::string& member, const FileLayout& layout) const override;

 private:
  DeltaRuleSettings heads_;
  LoraLinear qkv_;
  Parameter filters_;
  MergedLinear rates_;  ///< For each head, how strongly a token writes, and then how long a step of time it is.
  Parameter step_bias_;
  Parameter log_decay_rate_;
  LoraLinear gate_;
  RmsNorm norm_;
  LoraLinear out_;
};

}  // namespace fp8train
