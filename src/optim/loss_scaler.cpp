#include "fp8train/loss_scaler.hpp"

#include <algorithm>

#include "core/check.hpp"

namespace fp8train {
namespace {

/// Only FP32 or BF16 gradients let the scale grow this far. Beyond it, its inverse would lose digits in FP32.
constexpr double kLargestScale = 0x1p64;

}  // namespace

LossScaler::LossScaler(const LossScalerOptions& options, DType compute_dtype)
    : options_(options),
      dynamic_(options.mode == LossScaleMode::Dynamic ||
               (options.mode == LossScaleMode::Auto && compute_dtype == DType::F16)),
      scale_(dynamic_ || options.mode == LossScaleMode::Static ? options.initial_scale : 1),
      overflows_left_(options.hysteresis) {
  require_range("loss_scaler.initial_scale", options.initial_scale, kSmallestOption);
  require_range("loss_scaler.min_scale", options.min_scale, kSmallestOption);
  require_range("loss_scaler.growth_interval", options.growth_interval, 1);
  require_range("loss_scaler.hysteresis", options.hysteresis, 1);
}

void LossScaler::update(bool overflowed) {
  if (!dynamic_) return;
  if (overflowed) {
    clean_steps_ = 0;
    if (overflows_left_ > 1) {
      --overflows_left_;
    } else if (can_shrink()) {
      scale_ = std::max(scale_ / 2, options_.min_scale);
    }
  } else if (++clean_steps_ == options_.growth_interval) {
    clean_steps_ = 0;
    overflows_left_ = options_.hysteresis;
    if (scale_ < kLargestScale) scale_ *= 2;
  }
}

std::optional<LossScaler::State> LossScaler::state() const {
  if (!dynamic_) return std::nullopt;
  return State{.scale = scale_, .overflows_left = overflows_left_, .clean_steps = clean_steps_};
}

void LossScaler::restore(const std::optional<State>& state) {
  if (!dynamic_) return;
  const State from = state.value_or(State{.scale = options_.initial_scale, .overflows_left = options_.hysteresis});
  scale_ = from.scale;
  overflows_left_ = std::min(from.overflows_left, options_.hysteresis);
  clean_steps_ = std::min(from.clean_steps, options_.growth_interval - 1);
}

}  // namespace fp8train
