#include "generate/generate.hpp"

#include <algorithm>
#include <cmath>
#include <exception>
#include <utility>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "generate/sampling.hpp"
#include "kernels/common/random.hpp"

namespace fp8train {
namespace {

/// The most tokens of several prompts in a pass. More would be no faster, and take more memory.
constexpr std::int64_t kPromptTokensPerPass = 1024;
/// Reading about this many cached keys takes as long as the rest of a token's pass through a small model.
constexpr std::int64_t kKeysPerToken = 256;

void check(const GenerationOptions& options) {
  if (options.max_new_tokens < 0) fail<InputError>("max_new_tokens must be at least 0, not {}", options.max_new_tokens);
  if (!std::isfinite(options.temperature) || options.temperature < 0)
    fail<InputError>("temperature must be finite and at least 0, not {}", options.temperature);
  if (!(options.top_p > 0 && options.top_p <= 1))
    fail<InputError>("top_p must be above 0 and at most 1, not {}", options.top_p);
}

std::vector<std::int32_t> starting_context(std::vector<std::int32_t> context, const ModelConfig& config) {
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

/// How many of a prompt's first tokens to take from the cache of another text.
std::int64_t reusable_tokens(const CachedText& other, std::span<const std::int32_t> prompt, const CausalLm& model) {
  const std::int64_t all = std::ssize(prompt);
  const std::int64_t cached = other.cache.length();
  const std::int64_t shared = std::ranges::mismatch(prompt, other.tokens).in1 - prompt.begin();
  const std::int64_t kept = std::min({shared, cached, all - 1});  // The last must run, for its logits.
  if (kept < cached && !other.cache.can_rewind()) return 0;
  if (model.outdates(cached, all) || model.outdates(kept, all)) return 0;
  // The rest then takes the attention kernel for few tokens, which can cost more than the kept tokens would.
  const std::int64_t keys_read = (all - kept) * (all + kept) / 2;
  return keys_read < kKeysPerToken * kept ? kept : 0;
}

}  // namespace

Generator::Generator(CausalLm& model, Engine& engine, Device device, const BatchLimits& limits)
    : model_(model), device_(std::move(device)), limits_(limits), evaluation_(engine) {}

void Generator::add(GenerationRequest request) {
  check(request.options);
  const ModelConfig& config = model_.config();
  std::vector<std::int32_t> prompt = starting_context(std::move(request.prompt), config);
  model_.check_tokens(prompt);
  if (request.options.max_new_tokens == 0) return request.on_done({});

  const std::int64_t most_tokens =
      std::ssize(prompt) + std::min(request.options.max_new_tokens, config.max_positions - std::ssize(prompt));
  std::shared_ptr<CachedText> text = std::move(request.earlier);
  if (!text) text = std::make_shared<CachedText>(CachedText{.cache = detail::KvCache(most_tokens)});
  text->cache.rewind(reusable_tokens(*text, prompt, model_));
  text->tokens = std::move(prompt);
  waiting_.push_back({.options = std::move(request.options),
                      .on_done = std::move(request.on_done),
                      .text = std::move(text),
                      .most_tokens = most_tokens});
}

void Generator::step() {
  // Prompts go apart from single tokens, since those with nothing cached have an attention kernel of their own.
  std::vector<Sequence*> pass = start_waiting();
  if (pass.empty()) {
    for (Sequence& sequence : running_) pass.push_back(&sequence);
  }
  if (pass.empty()) return;
  extend(pass);
  for (Sequence* sequence : pass) {
    if (sequence->end) sequence->on_done({std::move(sequence->reply), *sequence->end});
  }
  running_.remove_if([](const Sequence& sequence) { return sequence.end.has_value(); });
}

std::vector<Generator::Sequence*> Generator::start_waiting() {
  for (Sequence& sequence : running_) {
    CachedText& text = *sequence.text;
    if (!model_.outdates(text.cache.length(), std::ssize(text.tokens))) continue;
    text.cache.rewind(0);  // All of its text is a prompt again.
    return {&sequence};
  }
  std::vector<Sequence*> started;
  std::int64_t tokens = 0;
  while (!waiting_.empty() && has_room_for(waiting_.front())) {
    CachedText& text = *waiting_.front().text;
    const auto [source, reused] = best_start_for(text);
    tokens += std::ssize(text.tokens) - reused;
    if (!started.empty()) {
      const bool is_alike = (reused > 0) == (started.front()->text->cache.length() > 0);
      if (!is_alike || tokens > kPromptTokensPerPass) break;
    }
    if (source != &text) text.cache.copy_start_of(source->cache, reused);
    running_.splice(running_.end(), waiting_, waiting_.begin());
    started.push_back(&running_.back());
  }
  return started;
}

Generator::Start Generator::best_start_for(const CachedText& text) const {
  Start best{.source = &text, .tokens = text.cache.length()};
  for (const Sequence& other : running_) {
    if (!other.text->cache.can_rewind()) continue;
    const std::int64_t tokens = reusable_tokens(*other.text, text.tokens, model_);
    if (tokens > best.tokens) best = {.source = other.text.get(), .tokens = tokens};
  }
  return best;
}

bool Generator::has_room_for(const Sequence& sequence) const {
  if (running_.empty()) return true;
  if (!footprint_ || std::ssize(running_) >= limits_.sequences) return false;
  std::int64_t bytes = footprint_->of(sequence);
  for (const Sequence& other : running_) bytes += footprint_->of(other);
  return bytes <= limits_.bytes;
}

void Generator::extend(std::span<Sequence* const> sequences) {
  std::vector<Continuation> continuations;
  for (Sequence* sequence : sequences) {
    auto& [tokens, cache] = *sequence->text;
    continuations.push_back({.tokens = std::span(tokens).subspan(cache.length()), .cache = &cache});
  }
  const std::vector<std::int32_t> tokens = sample(sequences, model_.next_logits(device_, continuations));
  for (std::size_t i = 0; i < sequences.size(); ++i) append(*sequences[i], tokens[i]);
  if (footprint_) return;

  constexpr std::int64_t kLogitCopies = 3;  // The head's result, that in FP32, and that on the host.
  const detail::KvCache& cache = sequences.front()->text->cache;
  footprint_ = {.fixed_bytes = cache.bytes_for(0) + kLogitCopies * model_.config().vocab_size * size_of(DType::F32),
                .token_bytes = cache.bytes_for(1) - cache.bytes_for(0)};
}

std::vector<std::int32_t> Generator::sample(std::span<Sequence* const> sequences, std::span<const float> logits) const {
  const std::size_t count = sequences.size();
  const std::size_t vocabulary = logits.size() / count;
  std::vector<std::int32_t> tokens(count);
  std::vector<std::exception_ptr> faults(count);
#pragma omp parallel for if (count > 1) num_threads(backend_of(device_).host_threads()) default(shared)
  for (std::size_t i = 0; i < count; ++i) {
    const GenerationOptions& options = sequences[i]->options;
    try {
      tokens[i] = sample_token(logits.subspan(i * vocabulary, vocabulary),
                               {.temperature = options.temperature, .top_p = options.top_p},
                               uniform_for(options.seed, sequences[i]->reply.size()));
    } catch (...) {
      faults[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& fault : faults)
    if (fault) std::rethrow_exception(fault);
  return tokens;
}

void Generator::append(Sequence& sequence, std::int32_t token) const {
  const GenerationOptions& options = sequence.options;
  if (contains(model_.config().eos_token_ids, token) || contains(options.stop_tokens, token)) {
    sequence.end = StopReason::EndOfText;
    return;
  }
  sequence.text->tokens.push_back(token);
  sequence.reply.push_back(token);
  if (options.on_token) options.on_token(token);
  if (std::ssize(sequence.text->tokens) < sequence.most_tokens) return;
  sequence.end =
      std::ssize(sequence.reply) == options.max_new_tokens ? StopReason::MaxNewTokens : StopReason::PositionLimit;
}

Generation generate(CausalLm& model, Engine& engine, const Device& device, std::span<const std::int32_t> prompt,
                    const GenerationOptions& options) {
  Generation result;
  Generator generator(model, engine, device);
  generator.add({.prompt = {prompt.begin(), prompt.end()}, .options = options, .on_done = [&](Generation generation) {
                   result = std::move(generation);
                 }});
  generator.finish();
  return result;
}

}  // namespace fp8train
