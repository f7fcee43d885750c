// An adapter's folder and a LoRA run's checkpoint hold only the adapters. A sample of the base's weights tells whether
// they still fit.
#pragma once

#include "fp8train/engine.hpp"
#include "models/causal_lm.hpp"

namespace fp8train {

inline constexpr const char* kBaseFingerprintFile = "base_fingerprint.txt";

/// That one file, with a hash of some elements of each weight that the model's files gave, and of no adapter.
Attachments base_fingerprint(const CausalLm& model);

/// Whether both have such a file, and they differ.
bool has_other_base(const Attachments& saved, const Attachments& current);

}  // namespace fp8train
