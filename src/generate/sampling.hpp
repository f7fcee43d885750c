// Choosing a token from logits.
#pragma once

#include <cstdint>
#include <span>

namespace fp8train {

struct SamplingOptions {
  double temperature = 0;
  double top_p = 1;
};

/// The token that `uniform`, a number in [0, 1), picks. Among equal logits the lower id counts as likelier.
/// Throws Error if a logit is NaN or none is finite.
std::int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, double uniform);

}  // namespace fp8train
