// Rotate and RotateBackward.
#include <fmt/core.h>

#include <numbers>

#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

constexpr float kHeadEpsilon = 1e-6F;

struct RotarySetup {
  Sample sample;  ///< [tokens, head size].
  int heads = 1;
  int key_value_heads = 1;
  std::int64_t pairs = sample.shape[1] / 2;
  float amplitude = 1;
  bool normalised = false;
};

std::string label(const RotarySetup& setup) {
  return fmt::format("heads {}:{} pairs {} amplitude {}{} {}", setup.heads, setup.key_value_heads, setup.pairs,
                     setup.amplitude, setup.normalised ? " normalised" : "", check::label(setup.sample));
}

/// One head of one token.
struct Head {
  std::int64_t first;
  std::int64_t token;
  int part;  ///< 0 for a query, 1 for a key.
};

/// The inputs that both directions share.
class RotaryProblem {
 public:
  RotaryProblem(Fixture& test, const RotarySetup& setup) : setup_(setup), size_(setup.sample.shape[1]) {
    // The later positions go round many times, beyond what an FP32 angle could follow.
    for (std::int64_t token = 0; token < setup.sample.shape[0]; ++token) {
      positions_.push_back(static_cast<std::int32_t>(token < 2 ? token : test.below(1 << 24)));
    }
    for (std::int64_t i = 0; i < setup.pairs; ++i)
      frequencies_.push_back(i % 7 == 6 ? 0 : static_cast<std::int64_t>(test.key().value >> i % 24));
    if (setup.normalised) weights_[0] = test.input(DType::F32, {size_});
    if (setup.normalised && setup.key_value_heads > 0) weights_[1] = test.input(DType::F32, {size_});
    argument_ = {.positions = test.indices(positions_),
                 .frequencies = Tensor::from_host(test.device(), {setup.pairs}, frequencies_),
                 .amplitude = setup.amplitude,
                 .heads = setup.heads,
                 .key_value_heads = setup.key_value_heads,
                 .query_weight = weights_[0],
                 .key_weight = weights_[1],
                 .epsilon = kHeadEpsilon};
  }

  const op::Rotation& argument() const { return argument_; }
  Shape shape() const { return {std::ssize(positions_), (setup_.heads + 2 * setup_.key_value_heads) * size_}; }

  Estimates forward(const Array& in) const {
    Estimates out = in.exact();
    for (const Head& head : rotated_heads()) {
      if (setup_.normalised) {
        const Estimate inverse = inverse_rms(in, head);
        for (std::int64_t i = 0; i < size_; ++i)
          out[head.first + i] = in[head.first + i] * inverse * weights_[head.part][i];
      }
      turn(out, head, 1);
    }
    return out;
  }

  Estimates backward(const Array& in, const Array& out_grad, std::array<Sums, 2>& weight_grads) const {
    Estimates grads = out_grad.exact();
    for (const Head& head : rotated_heads()) {
      turn(grads, head, -1);
      if (!setup_.normalised) continue;
      Estimate* grad = &grads[head.first];
      const Estimate inverse = inverse_rms(in, head);
      const auto normed = [&](std::int64_t i) { return in[head.first + i] * inverse; };
      Sum stretch;
      for (std::int64_t i = 0; i < size_; ++i) {
        if (!setup_.sample.bare) weight_grads[head.part][i].add(grad[i] * normed(i));
        grad[i] = grad[i] * weights_[head.part][i];
        stretch.add(grad[i] * normed(i));
      }
      for (std::int64_t i = 0; i < size_; ++i) grad[i] = (grad[i] - normed(i) * mean_of(stretch)) * inverse;
    }
    return grads;
  }

 private:
  std::vector<Head> rotated_heads() const {
    std::vector<Head> all;
    for (std::int64_t token = 0; token < shape()[0]; ++token) {
      for (int head = 0; head < setup_.heads + setup_.key_value_heads; ++head) {
        all.push_back({token * shape()[1] + head * size_, token, head < setup_.heads ? 0 : 1});
      }
    }
    return all;
  }

  Estimate mean_of(const Sum& sum) const { return sum.total() / static_cast<double>(size_); }

  Estimate inverse_rms(const Array& in, const Head& head) const {
    Sum squares;
    for (std::int64_t i = 0; i < size_; ++i) squares.add(Estimate(in[head.first + i]) * in[head.first + i]);
    return 1 / sqrt(mean_of(squares) + kHeadEpsilon);
  }

  void turn(Estimates& values, const Head& head, double direction) const {
    for (std::int64_t i = 0; i < setup_.pairs; ++i) {
      const std::uint64_t fraction = positions_[head.token] * static_cast<std::uint64_t>(frequencies_[i]);
      const double angle = direction * 2 * std::numbers::pi * std::ldexp(static_cast<double>(fraction), -64);
      const Estimate cosine = Estimate(std::cos(angle), kFunctionError / 2) * setup_.amplitude;
      const Estimate sine = Estimate(std::sin(angle), kFunctionError / 2) * setup_.amplitude;
      Estimate& x = values[head.first + i];
      Estimate& y = values[head.first + setup_.pairs + i];
      const Estimate new_x = x * cosine - y * sine;
      y = y * cosine + x * sine;
      x = new_x;
    }
  }

  RotarySetup setup_;
  std::int64_t size_;
  std::vector<std::int32_t> positions_;
  std::vector<std::int64_t> frequencies_;
  std::array<Array, 2> weights_;
  op::Rotation argument_;
};

void rotate(Fixture& test, DType dtype, const RotarySetup& setup) {
  const RotaryProblem problem(test, setup);
  const Array in = test.input(dtype, problem.shape(), setup.sample.fill);
  const Tensor out = test.output(dtype, problem.shape());
  test.run(op::Rotate{.rotation = problem.argument(), .in = in, .out = out});
  test.expect("out", out, problem.forward(in));
}

void rotate_backward(Fixture& test, DType dtype, const RotarySetup& setup) {
  const RotaryProblem problem(test, setup);
  const Sample& sample = setup.sample;
  const bool special = sample.fill.special.has_value();
  const Array in = setup.normalised ? test.input(dtype, problem.shape(), special ? kNormal : sample.fill) : Array();
  const Array out_grad = test.input(dtype, problem.shape(), special ? sample.fill : kNormal);
  const bool trains_weights = setup.normalised && !sample.bare;
  const Array query_weight_grad = trains_weights ? test.in_out(DType::F32, {sample.shape[1]}) : Array();
  const Array key_weight_grad = trains_weights ? test.in_out(DType::F32, {sample.shape[1]}) : Array();
  const Tensor in_grad = test.output(dtype, problem.shape());
  const Tensor amax = test.amax_output(sample.bare);
  test.run(op::RotateBackward{.rotation = problem.argument(),
                              .in = in,
                              .out_grad = out_grad,
                              .in_grad = in_grad,
                              .query_weight_grad = query_weight_grad,
                              .key_weight_grad = key_weight_grad,
                              .amax = amax});

  std::array weight_sums{query_weight_grad.sums(), key_weight_grad.sums()};
  test.expect_with_amax("in_grad", in_grad, problem.backward(in, out_grad, weight_sums), amax);
  if (!trains_weights) return;
  test.expect("query_weight_grad", query_weight_grad, totals(weight_sums[0]));
  test.expect("key_weight_grad", key_weight_grad, totals(weight_sums[1]));
}

}  // namespace

void add_rotary_cases(Table& table) {
  std::vector<RotarySetup> setups{{{{0, 16}}},  {{{9, 2}}, 35, 7},   {{{4, 256}}, 3, 1},
                                  {{{3, 512}}}, {{{10, 64}}, 10, 2}, {{.shape = {10, 20}, .bare = true}, 4, 2}};
  for (const Fill& fill : {kZeros, kTiny, kWide}) setups.push_back({{{5, 150}, fill}, 2, 1});
  for (const Fill& fill : kNonFiniteFills) setups.push_back({{{5, 150}, fill}, 2, 1});
  // Partial rotary, and queries alone.
  setups.insert(setups.end(), {{{{3, 256}}, 3, 1, 32},
                               {{{4, 128}}, 3, 2, 48, 1.19F},
                               {{{3, 512}}, 2, 0},
                               {{{3, 512}}, 1, 1, 3},
                               {{{5, 37}}, 9, 0, 11, 0.5F},
                               {{{5, 3}}, 2, 1, 1},
                               {{{5, 40}, kNanInside}, 1, 0, 4}});
  for (const DType dtype : kPlainDTypes) {
    std::vector<RotarySetup> inputs = setups;
    if (dtype == DType::BF16) inputs.push_back({{{141, 128}}, 4, 1});
    for (RotarySetup& setup : inputs) {
      for (const bool normalised : {false, true}) {
        setup.normalised = normalised;
        table.add("rotate", rotate, dtype, setup);
        table.add("rotate_backward", rotate_backward, dtype, setup);
      }
    }
  }
}

}  // namespace fp8train::check
