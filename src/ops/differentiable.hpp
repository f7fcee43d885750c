// The fused, differentiable operations behind the layers. Those without weights find the tape through their inputs.
#pragma once

#include <cstdint>
#include <span>

#include "fp8train/ops.hpp"
#include "fp8train/sequences.hpp"
#include "kernels/operations.hpp"
#include "ops/linear.hpp"
#include "ops/tape.hpp"
#include "ops/weight.hpp"

namespace fp8train {

/// Index 0 stands for the table's `first_row`.
Tensor embedding(Tape& tape, Weight& table, const Tensor& indices, std::int64_t first_row = 0);

struct Norm {
  Weight* weight = nullptr;
  Weight* bias = nullptr;  ///< Optional.
  float epsilon = 0;
  bool centred = true;  ///< LayerNorm is, and RMSNorm is not.
};

/// Neither tensor is written until the branch is computed, or given to a layer.
struct PendingResidual {
  Tensor stream;
  LayerInput branch;
};

/// The result's stream is x.stream + x.branch, and its branch the norm of that.
PendingResidual add_norm(Tape& tape, const Norm& norm, const Residual& x);

Tensor dropout(const Tensor& x, const op::DropoutMask& mask);

/// Angles that are not negative, as op::Rotation takes them.
Tensor rotary_frequencies(const Device& device, std::span<const double> radians);

struct RotarySettings {
  Tensor frequencies;
  int heads = 1;
  int key_value_heads = 1;
  Weight* query_weight = nullptr;  ///< Both or neither.
  Weight* key_weight = nullptr;
  float epsilon = 0;
};

Tensor rotate(Tape& tape, const Tensor& qkv, const Sequences& sequences, const RotarySettings& settings);

struct AttentionSettings {
  int heads = 1;
  int key_value_heads = 1;
  std::optional<float> scale;
  bool causal = true;
  op::DropoutMask dropout;
  const void* layer = nullptr;  ///< What the sequences' cache knows this layer by, if they have one.
};

Tensor attention(const Tensor& qkv, const Sequences& sequences, const AttentionSettings& settings);

}  // namespace fp8train
