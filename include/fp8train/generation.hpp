// What LanguageModel::generate() takes and gives.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace fp8train {

struct GenerationOptions {
  std::int64_t max_new_tokens = 64;
  double temperature = 0;  ///< 0 always takes the likeliest token.
  double top_p = 1;        ///< Samples among the fewest likeliest tokens that have this much probability.
  std::uint64_t seed = 42;
  std::vector<std::int32_t> stop_tokens;       ///< They end the text, as the model's own EOS ids do.
  std::function<void(std::int32_t)> on_token;  ///< Called with each token of the result as soon as it is chosen.
};

enum class StopReason : std::uint8_t { EndOfText, MaxNewTokens, PositionLimit };

struct Generation {
  std::vector<std::int32_t> tokens;  ///< Without the prompt, and without the token that ended the text.
  StopReason stop_reason = StopReason::MaxNewTokens;
};

}  // namespace fp8train
