#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "fp8train/sequences.hpp"
#include "ops/differentiable.hpp"
#include "ops/kv_cache.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

/// Adds the new tokens to the cache, and if `out` is defined, attends to all that it then holds.
void extend_cache(detail::KvCache& cache, const void* layer, const op::AttentionProblem& problem,
                  std::int64_t head_size, const Tensor& out) {
  const Tensor& rows = cache.rows_for(layer, problem.qkv, 2 * head_size * problem.key_value_heads);
  backend_of(rows).run(op::CachedAttention{.qkv = problem.qkv,
                                           .cache = rows,
                                           .past = cache.length(),
                                           .heads = problem.heads,
                                           .key_value_heads = problem.key_value_heads,
                                           .scale = problem.scale,
                                           .out = out});
}

}  // namespace

Tensor attention(const Tensor& qkv, const Sequences& sequences, const AttentionSettings& settings) {
  const std::int64_t all_heads = settings.heads + std::int64_t{2} * settings.key_value_heads;
  const std::int64_t head_size = columns_of(qkv) / all_heads;
  if (head_size == 0 || qkv.shape() != Shape{sequences.tokens(), all_heads * head_size}) {
    fail<UsageError>("attention: {} is not [{} tokens, ({} + 2 × {}) heads × head size]", describe(qkv),
                     sequences.tokens(), settings.heads, settings.key_value_heads);
  }
  const op::AttentionProblem problem{
      .qkv = qkv,
      .offsets = sequences.offsets(),
      .max_length = sequences.max_length(),
      .causal = settings.causal,
      .heads = settings.heads,
      .key_value_heads = settings.key_value_heads,
      .scale = settings.scale.value_or(static_cast<float>(1 / std::sqrt(static_cast<double>(head_size)))),
      .dropout = settings.dropout};
  Tensor out = Tensor::empty(qkv.device(), {sequences.tokens(), settings.heads * head_size}, qkv.dtype());
  if (detail::KvCache* cache = sequences.cache()) {
    // A prompt takes the kernels of training, which are made for many tokens.
    const bool continues = cache->length() > 0;
    extend_cache(*cache, settings.layer, problem, head_size, continues ? out : Tensor());
    if (continues) return out;
  }
  const Tensor log_sum = Tensor::empty(qkv.device(), {settings.heads, sequences.tokens()}, DType::F32);
  backend_of(qkv).run(op::Attention{.problem = problem, .out = out, .log_sum = log_sum, .amax = attach_amax(out)});

  if (Tape* tape = recording_tape(qkv)) {
    tape->record(out, [problem, out, log_sum, to_qkv = Edge(qkv)](const Tensor& out_grad) {
      const Tensor qkv_grad = empty_like(problem.qkv);
      backend_of(out).run(op::AttentionBackward{.problem = problem,
                                                .out = out,
                                                .log_sum = log_sum,
                                                .out_grad = out_grad,
                                                .qkv_grad = qkv_grad,
                                                .amax = attach_amax(qkv_grad)});
      to_qkv.add(qkv_grad);
    });
  }
  return out;
}

Sequences::Sequences(const Device& device, std::span<const std::int32_t> lengths,
                     std::optional<std::int64_t> first_example) {
  std::vector<std::int32_t> offsets = {0};
  for (const std::int32_t length : lengths) {
    if (length < 0) fail<UsageError>("Sequences: a length is {}", length);
    if (length > std::numeric_limits<std::int32_t>::max() - offsets.back()) {
      fail<UsageError>("Sequences: a micro-batch must have fewer than 2^31 tokens");
    }
    offsets.push_back(offsets.back() + length);
    max_length_ = std::max<std::int64_t>(max_length_, length);
  }

  std::vector<std::int32_t> positions;
  std::vector<std::int64_t> keys;
  std::int64_t example = first_example.value_or(0);
  for (const std::int32_t length : lengths) {
    for (std::int32_t position = 0; position < length; ++position) {
      positions.push_back(position);
      keys.push_back((example << 32) + position);
    }
    ++example;
  }
  offsets_ = Tensor::from_host(device, {std::ssize(offsets)}, offsets);
  positions_ = Tensor::from_host(device, {std::ssize(positions)}, positions);
  if (first_example) token_keys_ = Tensor::from_host(device, {std::ssize(keys)}, keys);
}

Sequences::Sequences(const Device& device, detail::KvCache& cache, std::int32_t tokens)
    : offsets_(Tensor::from_host(device, {2}, std::vector{0, tokens})), max_length_(tokens), cache_(&cache) {
  std::vector<std::int32_t> positions(tokens);
  std::iota(positions.begin(), positions.end(), static_cast<std::int32_t>(cache.length()));
  positions_ = Tensor::from_host(device, {tokens}, positions);
}

const Tensor& detail::KvCache::rows_for(const void* owner, const Tensor& qkv, std::int64_t columns) {
  Tensor& rows = layers_[owner];
  if (length_ > 0 && !rows.defined()) fail<UsageError>("attention: the cache was filled by other layers");
  const std::int64_t needed = length_ + rows_of(qkv);
  if (rows.defined() && needed <= rows_of(rows)) return rows;

  // Growing by half keeps the copies rare, and the memory near what the reply turns out to need.
  constexpr std::int64_t kRowMultiple = 128;
  const Tensor larger =
      Tensor::empty(qkv.device(), {round_up(needed + needed / 2, kRowMultiple), columns}, qkv.dtype());
  if (length_ > 0) backend_of(qkv).run(op::Convert{.in = rows.slice(0, length_), .out = larger.slice(0, length_)});
  return rows = larger;
}

}  // namespace fp8train
