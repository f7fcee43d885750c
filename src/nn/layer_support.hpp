// What the layers share: their way to the tape, to their weights and to their dropout masks.
#pragma once

#include <string_view>

#include "fp8train/layers.hpp"
#include "fp8train/sequences.hpp"
#include "kernels/operations.hpp"
#include "ops/linear.hpp"
#include "ops/tape.hpp"
#include "ops/weight.hpp"

namespace fp8train {

struct Head;

/// For error messages.
std::string_view name_of(const ModuleBase& module);

Tape& tape_of(const ModuleBase& module);

/// Null for a parameter that is not defined.
Weight* weight_of(const Parameter& parameter);

/// A vector of `module`, in F32 and with its gradient.
Tensor vector_of(const ModuleBase& module, const Parameter& vector);

Projection projection_of(const Linear& layer);

/// `x` in the compute dtype, so that a model takes its inputs in any plain one.
Tensor input_of(const ModuleBase& module, const Tensor& x);
/// The same, and checks its features.
Tensor checked_input(const Linear& layer, const Tensor& x);

Head head_of(const Linear& layer, const LogitOptions& options);
Tensor softcapped(const Tensor& logits, const LogitOptions& options);

/// Uniform within ±1/√in_features.
Initializer fan_in_uniform(std::int64_t in_features);

/// Drops nothing in evaluation. Rows count from the start of the micro-batch.
op::DropoutMask mask_of(const ModuleBase& module, float rate);
/// The same with rows that go by their tokens' keys.
op::DropoutMask mask_of(const ModuleBase& module, float rate, const Sequences& sequences);

}  // namespace fp8train
