#include <algorithm>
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

/// Adds the new tokens to the caches, and if `out` is defined, attends to all that each then holds.
void extend_caches(const Sequences& sequences, const void* layer, const op::AttentionProblem& problem,
                   std::int64_t head_size, const Tensor& out) {
  op::CachedAttention attend{.qkv = problem.qkv,
                             .window = problem.window,
                             .heads = problem.heads,
                             .key_value_heads = problem.key_value_heads,
                             .scale = problem.scale,
                             .out = out};
  const std::int64_t columns = 2 * head_size * problem.key_value_heads;
  for (const auto& [cache, begin, end] : cached_rows(sequences)) {
    attend.sequences.push_back({.cache = cache->rows_for(layer, problem.qkv, end - begin, columns),
                                .past = cache->length(),
                                .tokens = end - begin});
  }
  backend_of(problem.qkv).run(attend);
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
  if (!sequences.caches().empty()) {
    // Prompts take the kernels of training, which are made for many tokens.
    const bool continues =
        std::ranges::any_of(sequences.caches(), [](const detail::KvCache* cache) { return cache->length() > 0; });
    extend_caches(sequences, settings.layer, problem, head_size, continues ? out : Tensor());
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

}  // namespace fp8train
