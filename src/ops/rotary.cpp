#include <cmath>
#include <numbers>
#include <vector>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "fp8train/math.hpp"
#include "ops/differentiable.hpp"
#include "ops/kv_cache.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

/// Consecutive rows that turn at the same frequencies.
struct RotaryRun {
  std::int64_t begin;
  std::int64_t end;
  bool is_long;

  Tensor rows(const Tensor& all) const { return all.defined() ? all.detach().slice(begin, end) : all; }
};

/// A sequence goes by its own length, so that what is packed beside it changes nothing.
std::vector<RotaryRun> rotary_runs(const Sequences& sequences, const RotarySettings& settings) {
  const std::span<const std::int32_t> offsets = sequences.host_offsets();
  std::vector<RotaryRun> runs;
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    const std::int64_t past = sequences.caches().empty() ? 0 : sequences.caches()[i - 1]->length();
    const bool is_long =
        settings.long_frequencies.defined() && past + offsets[i] - offsets[i - 1] > settings.short_length;
    if (runs.empty() || runs.back().is_long != is_long) runs.push_back({offsets[i - 1], offsets[i], is_long});
    runs.back().end = offsets[i];
  }
  return runs;
}

op::Rotation rotation_of(const RotarySettings& settings, const Tensor& positions, const RotaryRun& run) {
  const auto factors = [&](Weight* weight) {
    return weight != nullptr && settings.adds_one ? plain_values(weight) + 1 : plain_values(weight);
  };
  return {.positions = run.rows(positions),
          .frequencies = run.is_long ? settings.long_frequencies : settings.frequencies,
          .amplitude = settings.amplitude,
          .heads = settings.heads,
          .key_value_heads = settings.key_value_heads,
          .query_weight = factors(settings.query_weight),
          .key_weight = factors(settings.key_weight),
          .epsilon = settings.epsilon};
}

}  // namespace

Tensor rotary_frequencies(const Device& device, std::span<const double> radians) {
  std::vector<std::int64_t> fractions;
  for (const double angle : radians) {
    const double turns = std::fmod(angle / (2 * std::numbers::pi), 1);
    fractions.push_back(static_cast<std::int64_t>(static_cast<std::uint64_t>(std::ldexp(turns, 64))));
  }
  return Tensor::from_host(device, {std::ssize(fractions)}, fractions);
}

Tensor rotate(Tape& tape, const Tensor& qkv, const Sequences& sequences, const RotarySettings& settings) {
  const std::int64_t head_size = settings.head_size;
  if (qkv.shape() !=
      Shape{sequences.tokens(), (settings.heads + std::int64_t{2} * settings.key_value_heads) * head_size}) {
    fail<UsageError>("rotary: {} is not [{} tokens, ({} + 2 × {}) heads × {}]", describe(qkv), sequences.tokens(),
                     settings.heads, settings.key_value_heads, head_size);
  }
  const std::vector<RotaryRun> runs = rotary_runs(sequences, settings);
  const Tensor& positions = sequences.positions();
  Tensor out = empty_like(qkv);
  for (const RotaryRun& run : runs) {
    backend_of(qkv).run(
        op::Rotate{.rotation = rotation_of(settings, positions, run), .in = run.rows(qkv), .out = run.rows(out)});
  }
  if (!tape.recording()) return out;

  if (const Edge to_qkv(qkv); to_qkv || is_trainable(settings.query_weight) || is_trainable(settings.key_weight)) {
    const Tensor saved = settings.query_weight != nullptr ? qkv : Tensor();
    tape.record(out, [settings, positions, runs, saved, to_qkv](const Tensor& out_grad) {
      const Tensor in_grad = empty_like(out_grad);
      for (const RotaryRun& run : runs) {
        backend_of(out_grad).run(op::RotateBackward{.rotation = rotation_of(settings, positions, run),
                                                    .in = run.rows(saved),
                                                    .out_grad = run.rows(out_grad),
                                                    .in_grad = run.rows(in_grad),
                                                    .query_weight_grad = gradient_sum(settings.query_weight),
                                                    .key_weight_grad = gradient_sum(settings.key_weight),
                                                    .amax = runs.size() == 1 ? attach_amax(in_grad) : Tensor()});
      }
      to_qkv.add(in_grad);
    });
  }
  return out;
}

}  // namespace fp8train
