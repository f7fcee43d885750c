// Activation functions, each with its value and its slope. Both keep NaN.
#pragma once

#include <cmath>

#include "kernels/common/exponential.hpp"

namespace fp8train::activation {

struct Relu {
  FP8TRAIN_INLINE static float value(float x) { return x <= 0 ? 0.0F : x; }

  FP8TRAIN_INLINE static float slope(float x) {
    const float step = x > 0 ? 1.0F : x;
    return x <= 0 ? 0.0F : step;
  }
};

/// x · Φ(x)
struct Gelu {
  FP8TRAIN_INLINE static float value(float x) { return x * normal_distribution(x); }

  FP8TRAIN_INLINE static float slope(float x) {
    constexpr float kDensityAtZero = 0.398942280F;
    return fmaf(x * kDensityAtZero, bell(x), normal_distribution(x));
  }

 private:
  FP8TRAIN_INLINE static float bell(float x) { return exp_nonpositive(-0.5F * x * x); }

  /// Φ(-|x|) / bell(x) is smooth in t. The minimax polynomial is within 2e-7 of it, so the lower tail stays accurate.
  FP8TRAIN_INLINE static float normal_distribution(float x) {
    const float t = 1.0F / fmaf(fabsf(x), 0.3125F, 1.0F);
    const float tail = bell(x) * t *
                       polynomial(t, 0.124671064F, 0.124778897F, 0.110396907F, 0.103164576F, -0.000548875018F,
                                  0.136281565F, -0.133559257F, 0.0348152183F);
    return x > 0 ? 1.0F - tail : tail;
  }
};

/// x · sigmoid(Logit::value(x)), for a logit that has the sign of x.
template <class Logit>
struct SelfGated {
  FP8TRAIN_INLINE static float value(float x) {
    const float odds = smaller_odds(x);
    return (x > 0 ? x : x * odds) / (1.0F + odds);
  }

  FP8TRAIN_INLINE static float slope(float x) { return tangent(x).slope; }

  /// Replaces `gate` and `gated` with their gradients, given that of value(gate) · gated.
  FP8TRAIN_INLINE static void pass_back_gated(float& gate, float& gated, float out_grad) {
    const Tangent at_gate = tangent(gate);
    gate = out_grad * gated * at_gate.slope;
    gated = out_grad * at_gate.value;
  }

 private:
  struct Tangent {
    float value;
    float slope;
  };

  /// min(s, 1 - s) / max(s, 1 - s) for the sigmoid s, which cannot overflow.
  FP8TRAIN_INLINE static float smaller_odds(float x) { return exp_nonpositive(-fabsf(Logit::value(x))); }

  FP8TRAIN_INLINE static Tangent tangent(float x) {
    const float odds = smaller_odds(x);
    const float upper = 1.0F / (1.0F + odds);
    const float lower = odds * upper;
    const float sigmoid = x > 0 ? upper : lower;
    return {x * sigmoid, fmaf(x * lower, upper * Logit::slope(x), sigmoid)};
  }
};

struct SiluLogit {
  FP8TRAIN_INLINE static float value(float x) { return x; }
  FP8TRAIN_INLINE static float slope(float /*x*/) { return 1; }
};

struct GeluTanhLogit {
  static constexpr float kLinear = 1.59576912F;
  static constexpr float kCubic = kLinear * 0.044715F;

  FP8TRAIN_INLINE static float value(float x) { return x * fmaf(x * x, kCubic, kLinear); }

  FP8TRAIN_INLINE static float slope(float x) {
    constexpr float kSaturatedSquare = 256;  // The sigmoid's slope is 0 from here on, and must not meet an infinity.
    return fmaf(smaller(x * x, kSaturatedSquare), 3 * kCubic, kLinear);
  }
};

/// x · sigmoid(x)
using Silu = SelfGated<SiluLogit>;

/// x/2 · (1 + tanh(√(2/π) · (x + 0.044715x³)))
using GeluTanh = SelfGated<GeluTanhLogit>;

}  // namespace fp8train::activation
