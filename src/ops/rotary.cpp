#include <cmath>
#include <numbers>
#include <vector>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "ops/differentiable.hpp"
#include "ops/operands.hpp"

namespace fp8train {

Tensor rotary_frequencies(const Device& device, std::span<const double> radians) {
  std::vector<std::int64_t> fractions;
  for (const double angle : radians) {
    const double turns = std::fmod(angle / (2 * std::numbers::pi), 1);
    fractions.push_back(static_cast<std::int64_t>(static_cast<std::uint64_t>(std::ldexp(turns, 64))));
  }
  return Tensor::from_host(device, {std::ssize(fractions)}, fractions);
}

Tensor rotate(Tape& tape, const Tensor& qkv, const Sequences& sequences, const RotarySettings& settings) {
  const std::int64_t head_size = 2 * settings.frequencies.numel();
  if (qkv.shape() !=
      Shape{sequences.tokens(), (settings.heads + std::int64_t{2} * settings.key_value_heads) * head_size}) {
    fail<UsageError>("rotary: {} is not [{} tokens, ({} + 2 × {}) heads × {}]", describe(qkv), sequences.tokens(),
                     settings.heads, settings.key_value_heads, head_size);
  }
  const auto rotation = [settings, positions = sequences.positions()] {
    return op::Rotation{.positions = positions,
                        .frequencies = settings.frequencies,
                        .heads = settings.heads,
                        .key_value_heads = settings.key_value_heads,
                        .query_weight = plain_values(settings.query_weight),
                        .key_weight = plain_values(settings.key_weight),
                        .epsilon = settings.epsilon};
  };
  Tensor out = empty_like(qkv);
  backend_of(qkv).run(op::Rotate{.rotation = rotation(), .in = qkv, .out = out});
  if (!tape.recording()) return out;

  if (const Edge to_qkv(qkv); to_qkv || is_trainable(settings.query_weight) || is_trainable(settings.key_weight)) {
    const Tensor saved = settings.query_weight != nullptr ? qkv : Tensor();
    tape.record(out, [rotation, saved, to_qkv, query_weight = settings.query_weight,
                      key_weight = settings.key_weight](const Tensor& out_grad) {
      const Tensor in_grad = empty_like(out_grad);
      backend_of(out_grad).run(op::RotateBackward{.rotation = rotation(),
                                                  .in = saved,
                                                  .out_grad = out_grad,
                                                  .in_grad = in_grad,
                                                  .query_weight_grad = gradient_sum(query_weight),
                                                  .key_weight_grad = gradient_sum(key_weight),
                                                  .amax = attach_amax(in_grad)});
      to_qkv.add(in_grad);
    });
  }
  return out;
}

}  // namespace fp8train
