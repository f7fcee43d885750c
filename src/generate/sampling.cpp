#include "generate/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "fp8train/error.hpp"

namespace fp8train {
namespace {

struct Candidate {
  std::int32_t token;
  double weight;
};

/// Keeps the fewest likeliest candidates that have `share` of the `total` weight, and returns their weight.
double keep_nucleus(std::vector<Candidate>& candidates, double total, double share) {
  // All below this together weigh less than what is left out. That spares sorting most of a vocabulary.
  const double least = (1 - share) * total / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < least; });
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const auto& a, const auto& b) { return a.weight > b.weight; });

  double kept = 0;
  std::size_t count = 0;
  while (count < candidates.size() && kept < share * total) kept += candidates[count++].weight;
  candidates.resize(count);
  return kept;
}

}  // namespace

std::int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, double uniform) {
  const auto best = std::max_element(logits.begin(), logits.end());
  if (!std::isfinite(*best) || std::any_of(logits.begin(), logits.end(), [](float x) { return std::isnan(x); }))
    throw Error("the model's logits are not finite; its weights or activations overflow this precision");
  if (options.temperature == 0) return static_cast<std::int32_t>(best - logits.begin());

  std::vector<Candidate> candidates;
  double total = 0;
  for (std::int32_t token = 0; token < std::ssize(logits); ++token) {
    const double weight = std::exp((double{logits[token]} - *best) / options.temperature);
    if (weight > 0) candidates.push_back({token, weight});
    total += weight;
  }
  if (options.top_p < 1) total = keep_nucleus(candidates, total, options.top_p);

  double left = uniform * total;
  for (const Candidate& candidate : candidates) {
    left -= candidate.weight;
    if (left < 0) return candidate.token;
  }
  return candidates.back().token;
}

}  // namespace fp8train
