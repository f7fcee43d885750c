// What an Engine or an AdamW checks before it takes any memory.
#pragma once

#include "comm/communicator.hpp"
#include "nn/model_plan.hpp"

namespace fp8train {

/// Throws an InputError that names the first option that is out of range or beyond the device.
void validate_options(const EngineOptions& options, const Device& device);

/// Collective. Throws UsageError if the ranks differ in something that shapes their messages or their updates, which
/// would otherwise end in a hang or in replicas that drift apart.
void require_same_on_all_ranks(const ModelPlan& plan, const EngineOptions& options, Communicator& ranks);

}  // namespace fp8train
