#include "models/causal_lm.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/check.hpp"
#include "fp8train/math.hpp"
#include "ops/kv_cache.hpp"

namespace fp8train {
namespace {

void check_ids(std::span<const std::int32_t> ids, const ModelConfig& config) {
  for (const std::int32_t id : ids)
    if (id < 0 || id >= config.vocab_size)
      fail<InputError>("the token id {} is outside the model's vocabulary of {}", id, config.vocab_size);
}

void check_length(std::int64_t tokens, const ModelConfig& config) {
  if (tokens > config.max_positions)
    fail<InputError>("a sequence has {} tokens, but the model has only {} positions", tokens, config.max_positions);
}

Sequences checked_sequences(const Device& device, const TokenBatch& batch, const ModelConfig& config) {
  check_ids(batch.tokens, config);
  Sequences sequences(device, batch.lengths, batch.first_example);
  if (sequences.tokens() != std::ssize(batch.tokens))
    fail<UsageError>("a batch has {} tokens, but lengths that sum to {}", batch.tokens.size(), sequences.tokens());
  check_length(sequences.max_length(), config);
  return sequences;
}

Tensor upload(const Device& device, std::span<const std::int32_t> tokens) {
  return Tensor::from_host(device, {std::ssize(tokens)}, tokens);
}

}  // namespace

std::vector<std::int32_t> shifted_labels(const TokenBatch& batch) {
  if (batch.labels.size() != batch.tokens.size())
    fail<UsageError>("a batch has {} tokens, but {} labels", batch.tokens.size(), batch.labels.size());
  std::vector<std::int32_t> targets(batch.labels.size(), kIgnoreLabel);
  std::int64_t begin = 0;
  for (const std::int32_t length : batch.lengths) {
    if (length < 0 || length > std::ssize(targets) - begin)
      fail<UsageError>("a batch has {} tokens, which its lengths do not divide", targets.size());
    if (length > 1) std::copy_n(batch.labels.begin() + begin + 1, length - 1, targets.begin() + begin);
    begin += length;
  }
  return targets;
}

CausalLm::CausalLm(ModelConfig config) : config_(std::move(config)) {}

Loss CausalLm::loss(const Device& device, const TokenBatch& batch) {
  const Sequences sequences = checked_sequences(device, batch, config_);
  const std::vector<std::int32_t> targets = shifted_labels(batch);
  const Call call(*this);
  return head().cross_entropy(decode(upload(device, batch.tokens), sequences), targets);
}

Tensor CausalLm::log_probabilities(const Device& device, const TokenBatch& batch) {
  const Sequences sequences = checked_sequences(device, batch, config_);
  const std::vector<std::int32_t> targets = shifted_labels(batch);
  const Call call(*this);
  Tensor of_next = head().log_probabilities(decode(upload(device, batch.tokens), sequences), targets);
  if (targets.empty()) return of_next;
  // The last row predicts nothing, and nothing predicts the first.
  const std::int64_t last = std::ssize(targets) - 1;
  return concat({of_next.slice(last, last + 1), of_next.slice(0, last)});
}

Tensor CausalLm::hidden_states(const Device& device, const TokenBatch& batch) {
  const Sequences sequences = checked_sequences(device, batch, config_);
  const Call call(*this);
  return decode(upload(device, batch.tokens), sequences);
}

Tensor CausalLm::logits(const Device& device, const TokenBatch& batch, const Tensor& rows) {
  const Sequences sequences = checked_sequences(device, batch, config_);
  const Call call(*this);
  const Tensor hidden = decode(upload(device, batch.tokens), sequences);
  return head().logits(rows.defined() ? take_rows(hidden, rows) : hidden);
}

std::vector<float> CausalLm::next_logits(const Device& device, std::span<const std::int32_t> tokens) {
  if (tokens.empty()) fail<UsageError>("next_logits needs at least one token");
  const std::array lengths = {static_cast<std::int32_t>(tokens.size())};
  const Sequences sequences = checked_sequences(device, {.tokens = tokens, .lengths = lengths}, config_);
  return last_logits(upload(device, tokens), sequences);
}

std::vector<float> CausalLm::next_logits(const Device& device, std::span<const std::int32_t> tokens,
                                         detail::KvCache& cache) {
  if (tokens.empty()) fail<UsageError>("next_logits needs at least one token");
  check_ids(tokens, config_);
  check_length(cache.length() + std::ssize(tokens), config_);
  std::vector<float> logits =
      last_logits(upload(device, tokens), Sequences(device, cache, static_cast<std::int32_t>(tokens.size())));
  cache.advance(std::ssize(tokens));
  return logits;
}

std::vector<float> CausalLm::last_logits(const Tensor& tokens, const Sequences& sequences) {
  const Call call(*this);
  const std::int64_t rows = sequences.tokens();
  return head()(decode(tokens, sequences).slice(rows - 1, rows)).to_floats();
}

}  // namespace fp8train
