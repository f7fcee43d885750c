#include "generate/sampling.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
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

/// NaN if there is one. It takes one pass of vectors, since a batch looks at millions of logits in a step.
float largest_logit(std::span<const float> logits) {
  constexpr std::size_t kLanes = 16;
  std::array<float, kLanes> lanes{};
  lanes.fill(-std::numeric_limits<float>::infinity());
  const auto larger = [](float most, float x) { return x > most || std::isnan(x) ? x : most; };
  for (; logits.size() >= kLanes; logits = logits.subspan(kLanes))
    for (std::size_t lane = 0; lane < kLanes; ++lane) lanes[lane] = larger(lanes[lane], logits[lane]);
  return std::accumulate(logits.begin(), logits.end(), std::accumulate(lanes.begin(), lanes.end(), lanes[0], larger),
                         larger);
}

}  // namespace

std::int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, double uniform) {
  const float best = largest_logit(logits);
  if (!std::isfinite(best))
    throw Error("the model's logits are not finite; its weights or activations overflow this precision");
  if (options.temperature == 0) return static_cast<std::int32_t>(std::ranges::find(logits, best) - logits.begin());

  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  double total = 0;
  for (std::int32_t token = 0; token < std::ssize(logits); ++token) {
    const double weight = std::exp((double{logits[token]} - best) / options.temperature);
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
