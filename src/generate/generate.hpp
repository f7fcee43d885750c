#pragma once

#include <cstdint>
#include <span>

#include "fp8train/engine.hpp"
#include "fp8train/generation.hpp"
#include "models/causal_lm.hpp"

namespace fp8train {

/// Continues a prompt, under an Engine::Evaluation of its own. An empty prompt starts from the model's BOS.
/// Throws InputError for a bad option, or a prompt that leaves the model no position to fill.
Generation generate(CausalLm& model, Engine& engine, const Device& device, std::span<const std::int32_t> prompt,
                    const GenerationOptions& options = {});

}  // namespace fp8train
