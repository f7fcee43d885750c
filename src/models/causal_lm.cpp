#include "models/causal_lm.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "fp8train/math.hpp"
#include "nn/layer_support.hpp"
#include "ops/kv_cache.hpp"

namespace fp8train {
namespace {

/// From this share of the rows on, the last block computes all: leaving out so few saves little time, and the gathered
/// copies could take more memory than it frees.
constexpr double kDenseShare = 0.75;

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

std::vector<std::int32_t> supervised_rows(std::span<const std::int32_t> targets) {
  std::vector<std::int32_t> rows;
  for (std::int32_t row = 0; row < std::ssize(targets); ++row)
    if (targets[row] != kIgnoreLabel) rows.push_back(row);
  return rows;
}

CausalLm::CausalLm(ModelConfig config, const CausalLmOptions& options)
    : config_(std::move(config)), lm_options_(options) {}

void CausalLm::take_source_of(const CausalLm& other) {
  config_.dtype = other.config_.dtype;
  config_.layout = other.config_.layout;
  has_stored_weights_ = other.has_stored_weights_;
  kept_tensors_ = other.kept_tensors_;
}

bool CausalLm::balances() const { return lm_options_.balancing_weight > 0 && tape_of(*this).training(); }

Loss CausalLm::loss(const Device& device, const TokenBatch& batch) {
  const Sequences sequences = checked_sequences(device, batch, config_);
  const std::vector<std::int32_t> targets = shifted_labels(batch);
  const std::vector<std::int32_t> rows = supervised_rows(targets);
  const Call call(*this);
  const Tensor tokens = upload(device, batch.tokens);
  // The routers' load is that of all tokens, so the last block can leave none out.
  const Decoded decoded =
      balances() ? decode(tokens, sequences, sequences) : Decoded{decode_rows(tokens, sequences, rows)};
  Loss loss = head().cross_entropy(decoded.hidden, targets, lm_options_.logits);
  if (!decoded.balancing_loss.defined()) return loss;
  // Once for each target, so that both terms weigh the micro-batches of a step alike.
  const Tensor of_each = decoded.balancing_loss + Tensor::zeros(device, {std::ssize(rows)}, DType::F32);
  return loss + lm_options_.balancing_weight * sum_loss(of_each);
}

Tensor CausalLm::log_probabilities(const Device& device, const TokenBatch& batch) {
  const Sequences sequences = checked_sequences(device, batch, config_);
  const std::vector<std::int32_t> targets = shifted_labels(batch);
  const Call call(*this);
  Tensor of_next = head().log_probabilities(
      decode_rows(upload(device, batch.tokens), sequences, supervised_rows(targets)), targets, lm_options_.logits);
  if (targets.empty()) return of_next;
  // The last row predicts nothing, and nothing predicts the first.
  const std::int64_t last = std::ssize(targets) - 1;
  return concat({of_next.slice(last, last + 1), of_next.slice(0, last)});
}

Tensor CausalLm::hidden_states(const Device& device, const TokenBatch& batch) {
  const Sequences sequences = checked_sequences(device, batch, config_);
  const Call call(*this);
  return decode(upload(device, batch.tokens), sequences, sequences).hidden;
}

Tensor CausalLm::logits(const Device& device, const TokenBatch& batch) {
  const Sequences sequences = checked_sequences(device, batch, config_);
  const Call call(*this);
  return head().logits(decode(upload(device, batch.tokens), sequences, sequences).hidden, lm_options_.logits);
}

Tensor CausalLm::logits(const Device& device, const TokenBatch& batch, std::span<const std::int32_t> rows) {
  const Sequences sequences = checked_sequences(device, batch, config_);
  const Call call(*this);
  const Tensor hidden = decode_rows(upload(device, batch.tokens), sequences, rows);
  return head().logits(take_rows(hidden, upload(device, rows)), lm_options_.logits);
}

std::vector<float> CausalLm::next_logits(const Device& device, std::span<const std::int32_t> tokens) {
  if (tokens.empty()) fail<UsageError>("next_logits needs at least one token");
  const std::array lengths = {static_cast<std::int32_t>(tokens.size())};
  const Sequences sequences = checked_sequences(device, {.tokens = tokens, .lengths = lengths}, config_);
  return last_logits(upload(device, tokens), sequences);
}

std::vector<float> CausalLm::next_logits(const Device& device, std::span<const Continuation> continuations) {
  std::vector<std::int32_t> all;
  std::vector<std::int32_t> lengths;
  std::vector<detail::KvCache*> caches;
  for (const auto& [tokens, cache] : continuations) {
    if (tokens.empty()) fail<UsageError>("next_logits needs at least one token");
    const std::int64_t length = cache->length() + std::ssize(tokens);
    check_ids(tokens, config_);
    check_length(length, config_);
    if (outdates(cache->length(), length)) fail<UsageError>("next_logits: a sequence of this length needs a new cache");
    all.insert(all.end(), tokens.begin(), tokens.end());
    lengths.push_back(static_cast<std::int32_t>(tokens.size()));
    caches.push_back(cache);
  }
  std::vector<float> logits = last_logits(upload(device, all), Sequences(device, caches, lengths));
  for (const auto& [tokens, cache] : continuations) cache->advance(std::ssize(tokens));
  return logits;
}

bool CausalLm::outdates(std::int64_t before, std::int64_t after) const {
  return before > 0 && (before > lm_options_.short_length) != (after > lm_options_.short_length);
}

void CausalLm::check_tokens(std::span<const std::int32_t> tokens) const { check_ids(tokens, config_); }

Tensor CausalLm::decode_rows(const Tensor& tokens, const Sequences& sequences, std::span<const std::int32_t> rows) {
  const bool is_dense = static_cast<double>(rows.size()) >= kDenseShare * static_cast<double>(sequences.tokens());
  // A memory plan's batch also stands for those that have nearly as many tokens, and more targets.
  if (is_dense || !backend_of(tokens).holds_values()) return decode(tokens, sequences, sequences).hidden;
  const Sequences outputs = sequences.subset(rows);
  return outputs.scatter(decode(tokens, sequences, outputs).hidden);
}

std::vector<float> CausalLm::last_logits(const Tensor& tokens, const Sequences& sequences) {
  const Call call(*this);
  std::vector<std::int32_t> rows;
  for (const std::int32_t end : sequences.host_offsets().subspan(1)) rows.push_back(end - 1);
  const Tensor hidden = take_rows(decode_rows(tokens, sequences, rows), upload(tokens.device(), rows));
  return head().logits(hidden, lm_options_.logits).to_floats();
}

}  // namespace fp8train
