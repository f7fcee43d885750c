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

/// A vector's F32 values, for primitives to compute with.
Tensor vector_of(Tape& tape, Weight& vector);

struct Norm {
  Weight* weight = nullptr;  ///< Without one, it counts as zeros.
  Weight* bias = nullptr;    ///< Optional.
  float epsilon = 0;
  bool centred = true;    ///< LayerNorm is, and RMSNorm is not.
  bool adds_one = false;  ///< It multiplies by 1 + weight.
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
  Tensor long_frequencies;  ///< Optional: for sequences of more than `short_length` tokens.
  std::int64_t short_length = 0;
  float amplitude = 1;
  std::int64_t head_size = 0;
  int heads = 1;
  int key_value_heads = 1;
  Weight* query_weight = nullptr;  ///< Optional, and with `key_weight` if there are keys.
  Weight* key_weight = nullptr;
  float epsilon = 0;
  bool adds_one = false;  ///< As in Norm.
};

Tensor rotate(Tape& tape, const Tensor& qkv, const Sequences& sequences, const RotarySettings& settings);

struct AttentionSettings {
  int heads = 1;
  int key_value_heads = 1;
  std::optional<float> scale;
  bool causal = true;
  std::int64_t window = 0;
  op::DropoutMask dropout;
  const void* layer = nullptr;  ///< What the sequences' cache knows this layer by, if they have one.
};

Tensor attention(const Tensor& qkv, const Sequences& sequences, const AttentionSettings& settings);

}  // namespace fp8train
