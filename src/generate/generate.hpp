// Continuing prompts, many at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "fp8train/engine.hpp"
#include "fp8train/generation.hpp"
#include "models/causal_lm.hpp"
#include "ops/kv_cache.hpp"

namespace fp8train {

/// A prompt with its reply so far, and the KV cache of their start.
struct CachedText {
  std::vector<std::int32_t> tokens;
  detail::KvCache cache;
};

struct GenerationRequest {
  std::vector<std::int32_t> prompt;  ///< An empty one starts from the model's BOS.
  GenerationOptions options;
  std::function<void(Generation)> on_done;
  /// Optional, for a conversation. What it shares with the prompt is not computed again, and it gets the new text.
  std::shared_ptr<CachedText> earlier;
};

struct BatchLimits {
  std::int64_t sequences = 1;
  /// For their KV caches at full length, and their logits. One sequence runs whatever it needs.
  std::int64_t bytes = std::numeric_limits<std::int64_t>::max();
};

/// Continuous batching: a pass takes one token of each running sequence, and a waiting one starts as soon as there is
/// room. What its prompt shares with a running one, such as a system message, is copied from that one's KV cache. A
/// sequence has its own random numbers, so the others affect only rounding. It holds an Engine::Evaluation.
class Generator {
 public:
  Generator(CausalLm& model, Engine& engine, Device device, const BatchLimits& limits = {});

  /// Throws InputError for a bad option or token, or a prompt that leaves the model no position to fill.
  void add(GenerationRequest request);
  /// Whether another request would only wait.
  bool is_full() const { return std::ssize(waiting_) + std::ssize(running_) >= limits_.sequences; }
  bool is_idle() const { return waiting_.empty() && running_.empty(); }

  /// Runs one pass, and the callbacks of its sequences: over prompts if any can start, and else over all that run.
  void step();
  /// Steps until all requests are done.
  void finish() {
    while (!is_idle()) step();
  }

 private:
  struct Sequence {
    GenerationOptions options;
    std::function<void(Generation)> on_done;
    std::shared_ptr<CachedText> text;
    std::int64_t most_tokens = 0;
    std::vector<std::int32_t> reply;
    std::optional<StopReason> end;
  };

  /// Of one sequence.
  struct Footprint {
    std::int64_t fixed_bytes;
    std::int64_t token_bytes;

    std::int64_t of(const Sequence& sequence) const { return fixed_bytes + token_bytes * sequence.most_tokens; }
  };

  /// The first tokens of a text, which need not be computed.
  struct Start {
    const CachedText* source;
    std::int64_t tokens;
  };

  std::vector<Sequence*> start_waiting();
  Start best_start_for(const CachedText& text) const;
  bool has_room_for(const Sequence& sequence) const;
  void extend(std::span<Sequence* const> sequences);
  std::vector<std::int32_t> sample(std::span<Sequence* const> sequences, std::span<const float> logits) const;
  void append(Sequence& sequence, std::int32_t token) const;

  CausalLm& model_;
  Device device_;
  BatchLimits limits_;
  Engine::Evaluation evaluation_;
  std::list<Sequence> waiting_;
  std::list<Sequence> running_;
  std::optional<Footprint> footprint_;  ///< Known after the first pass.
};

/// Continues one prompt, as a batch of one. Throws as Generator::add() does.
Generation generate(CausalLm& model, Engine& engine, const Device& device, std::span<const std::int32_t> prompt,
                    const GenerationOptions& options = {});

}  // namespace fp8train
