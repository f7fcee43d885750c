#include <cmath>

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
                                           .window = problem.window,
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
      .window = settings.window,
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
