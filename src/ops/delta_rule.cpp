#include "ops/delta_rule.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "fp8train/math.hpp"
#include "ops/kv_cache.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

void require_token_rows(std::string_view operation, const Tensor& tensor, const Sequences& sequences,
                        std::int64_t columns) {
  require_plain(operation, tensor);
  require_device(operation, tensor, sequences.offsets().device());
  if (tensor.shape() != Shape{sequences.tokens(), columns})
    fail<UsageError>("{}: {} is not [{} tokens, {}]", operation, describe(tensor), sequences.tokens(), columns);
}

/// The cached inputs and then `x`. Leaves the last `kept` of them in the cache.
Tensor with_recent_inputs(detail::KvCache& cache, const void* layer, const Tensor& x, std::int64_t kept) {
  Tensor& recent = cache.recurrence_of(layer).recent_inputs;
  if (cache.length() > 0 && !recent.defined())
    fail<UsageError>("causal_convolution: the cache was filled by other layers");
  Tensor all = cache.length() > 0 ? concat({recent, x}) : x;
  recent = all.slice(std::max<std::int64_t>(all.size(0) - kept, 0), all.size(0)).clone();
  return all;
}

Tensor cached_state(detail::KvCache& cache, const Device& device, const DeltaRuleSettings& settings) {
  Tensor& state = cache.recurrence_of(settings.layer).state;
  if (cache.length() == 0)
    state = Tensor::zeros(device, {1, settings.value_heads, settings.key_size, settings.value_size}, DType::F32);
  if (!state.defined()) fail<UsageError>("gated_delta_rule: the cache was filled by other layers");
  return state;
}

/// Each sequence goes on from a state of its own, so each is a problem of its own.
void continue_delta_rule(const op::DeltaRuleProblem& all, const Sequences& sequences, const DeltaRuleSettings& settings,
                         const Tensor& out) {
  const Device& device = out.device();
  op::DeltaRuleProblem one = all;
  one.max_length = -1;
  for (const auto& [cache, begin, end] : cached_rows(sequences)) {
    if (std::exchange(one.max_length, end - begin) != end - begin)
      one.offsets = Tensor::from_host(device, {2}, std::vector{0, end - begin});
    one.qkv = all.qkv.slice(begin, end);
    one.log_decay = all.log_decay.slice(begin, end);
    one.beta = all.beta.slice(begin, end);
    backend_of(out).run(
        op::DeltaRule{.problem = one, .state = cached_state(*cache, device, settings), .out = out.slice(begin, end)});
  }
}

}  // namespace

Tensor causal_convolution(Tape& tape, Weight& filters, const Tensor& x, const Sequences& sequences, const void* layer) {
  constexpr std::string_view kName = "causal_convolution";
  const Shape& shape = filters.shape();
  if (shape.size() != 3 || shape[1] != 1 || shape[2] < 1 || shape[2] > op::kLargestCausalWidth) {
    fail<UsageError>("{}: the filters are {}, not [channels, 1, a width from 1 to {}]", kName, describe(shape),
                     op::kLargestCausalWidth);
  }
  require_token_rows(kName, x, sequences, shape[0]);

  const Tensor& positions = sequences.positions();
  Tensor out = empty_like(x);
  for (const auto& [cache, begin, end] : cached_rows(sequences)) {
    backend_of(x).run(op::CausalConvolve{.in = with_recent_inputs(*cache, layer, x.slice(begin, end), shape[2] - 1),
                                         .positions = positions.slice(begin, end),
                                         .filters = plain_values(&filters),
                                         .out = out.slice(begin, end)});
  }
  if (!sequences.caches().empty()) return out;
  backend_of(x).run(op::CausalConvolve{.in = x, .positions = positions, .filters = plain_values(&filters), .out = out});
  if (!tape.recording()) return out;

  if (const Edge to_x(x); to_x || filters.trainable()) {
    tape.record(out, [&filters, x, positions, to_x](const Tensor& out_grad) {
      const Tensor in_grad = empty_like(x);
      backend_of(x).run(op::CausalConvolveBackward{.in = x,
                                                   .positions = positions,
                                                   .filters = plain_values(&filters),
                                                   .out_grad = out_grad,
                                                   .in_grad = in_grad,
                                                   .filters_grad = gradient_sum(&filters)});
      to_x.add(in_grad);
    });
  }
  return out;
}

Tensor gated_delta_rule(const Tensor& qkv, const Tensor& log_decay, const Tensor& beta, const Sequences& sequences,
                        const DeltaRuleSettings& settings) {
  constexpr std::string_view kName = "gated_delta_rule";
  const auto [key_heads, value_heads, key_size, value_size, layer] = settings;
  if (key_heads < 1 || value_heads < 1 || value_heads % key_heads != 0)
    fail<UsageError>("{}: {} value heads cannot share {} key heads", kName, value_heads, key_heads);
  if (std::min(key_size, value_size) < 1 || std::max(key_size, value_size) > op::kLargestDeltaRuleHead) {
    fail<UsageError>("{}: the key and value sizes must be from 1 to {}, not {} and {}", kName,
                     op::kLargestDeltaRuleHead, key_size, value_size);
  }
  require_token_rows(kName, qkv, sequences, 2 * key_size * key_heads + value_size * value_heads);
  for (const Tensor& gate : {log_decay, beta}) {
    require_token_rows(kName, gate, sequences, value_heads);
    if (gate.dtype() != DType::F32) fail<UsageError>("{}: takes fp32 gates, but got {}", kName, describe(gate));
  }

  const op::DeltaRuleProblem problem{.qkv = qkv,
                                     .log_decay = log_decay,
                                     .beta = beta,
                                     .offsets = sequences.offsets(),
                                     .max_length = sequences.max_length(),
                                     .key_heads = key_heads,
                                     .value_heads = value_heads,
                                     .key_size = key_size,
                                     .value_size = value_size};
  Tensor out = Tensor::empty(qkv.device(), {sequences.tokens(), value_heads * value_size}, qkv.dtype());
  if (!sequences.caches().empty()) {
    continue_delta_rule(problem, sequences, settings, out);
    return out;
  }
  backend_of(qkv).run(op::DeltaRule{.problem = problem, .out = out});

  if (Tape* tape = recording_tape(beta, recording_tape(log_decay, recording_tape(qkv)))) {
    tape->record(out, [problem, to_qkv = Edge(qkv), to_log_decay = Edge(log_decay),
                       to_beta = Edge(beta)](const Tensor& out_grad) {
      const op::DeltaRuleBackward backward{.problem = problem,
                                           .out_grad = out_grad,
                                           .qkv_grad = empty_like(problem.qkv),
                                           .log_decay_grad = empty_like(problem.log_decay),
                                           .beta_grad = empty_like(problem.beta)};
      backend_of(out_grad).run(backward);
      to_qkv.add(backward.qkv_grad);
      to_log_decay.add(backward.log_decay_grad);
      to_beta.add(backward.beta_grad);
    });
  }
  return out;
}

}  // namespace fp8train
