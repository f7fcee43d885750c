#include "generate/generate.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "generate/sampling.hpp"
#include "kernels/common/random.hpp"
#include "ops/kv_cache.hpp"

namespace fp8train {
namespace {

void check(const GenerationOptions& options) {
  if (options.max_new_tokens < 0) fail<InputError>("max_new_tokens must be at least 0, not {}", options.max_new_tokens);
  if (!std::isfinite(options.temperature) || options.temperature < 0)
    fail<InputError>("temperature must be finite and at least 0, not {}", options.temperature);
  if (!(options.top_p > 0 && options.top_p <= 1))
    fail<InputError>("top_p must be above 0 and at most 1, not {}", options.top_p);
}

std::vector<std::int32_t> starting_context(std::span<const std::int32_t> prompt, const ModelConfig& config) {
  std::vector<std::int32_t> context(prompt.begin(), prompt.end());
  if (context.empty()) {
    if (!config.bos_token_id) fail<InputError>("the prompt is empty, and the model has no BOS token to start from");
    context.push_back(*config.bos_token_id);
  }
  if (std::ssize(context) >= config.max_positions)
    fail<InputError>("the prompt has {} tokens, which leaves none of the model's {} positions for a reply; shorten it",
                     context.size(), config.max_positions);
  return context;
}

/// A number in [0, 1) for the reply's token at `index`.
double uniform_for(std::uint64_t seed, std::uint64_t index) {
  constexpr int kBits = 53;  // All that a double holds.
  const std::uint64_t bits = RandomKey{seed}.with(RandomUse::Sampling).with(index).value;
  return std::ldexp(static_cast<double>(bits >> (64 - kBits)), -kBits);
}

bool contains(const std::vector<std::int32_t>& ids, std::int32_t id) {
  return std::find(ids.begin(), ids.end(), id) != ids.end();
}

}  // namespace

Generation generate(CausalLm& model, Engine& engine, const Device& device, std::span<const std::int32_t> prompt,
                    const GenerationOptions& options) {
  check(options);
  const ModelConfig& config = model.config();
  std::vector<std::int32_t> text = starting_context(prompt, config);
  const Engine::Evaluation evaluation(engine);
  detail::KvCache cache;
  std::vector<std::int32_t> reply;
  while (std::ssize(reply) < options.max_new_tokens) {
    if (std::ssize(text) == config.max_positions) return {reply, StopReason::PositionLimit};
    if (model.outdates(cache, 1)) cache = {};
    const std::int32_t token = sample_token(model.next_logits(device, std::span(text).subspan(cache.length()), cache),
                                            {.temperature = options.temperature, .top_p = options.top_p},
                                            uniform_for(options.seed, reply.size()));
    if (contains(config.eos_token_ids, token) || contains(options.stop_tokens, token))
      return {reply, StopReason::EndOfText};
    text.push_back(token);
    reply.push_back(token);
    if (options.on_token) options.on_token(token);
  }
  return {reply, StopReason::MaxNewTokens};
}

}  // namespace fp8train
