// The operations of a Gated DeltaNet layer. Each restarts with every sequence, or else continues from the sequences'
// cache, which knows the layer by `layer`.
#pragma once

#include <cstdint>

#include "fp8train/sequences.hpp"
#include "ops/tape.hpp"
#include "ops/weight.hpp"

namespace fp8train {

/// SiLU of a causal depthwise convolution over each sequence. x [tokens, channels]; filters [channels, 1, width].
Tensor causal_convolution(Tape& tape, Weight& filters, const Tensor& x, const Sequences& sequences, const void* layer);

struct DeltaRuleSettings {
  int key_heads = 1;
  int value_heads = 1;
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
  const void* layer = nullptr;
};

/// As op::DeltaRuleProblem describes it. Gives [tokens, value_heads × value_size] in the dtype of `qkv`.
Tensor gated_delta_rule(const Tensor& qkv, const Tensor& log_decay, const Tensor& beta, const Sequences& sequences,
                        const DeltaRuleSettings& settings);

}  // namespace fp8train
