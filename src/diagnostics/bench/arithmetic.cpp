// The kernels that arithmetic bounds, and the pooling that goes with a convolution.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "diagnostics/bench/harness.hpp"
#include "kernels/common/config.hpp"

namespace fp8train::bench {
namespace {

struct Format {
  const char* name;
  Bound bound;
  DType values;
  DType gradients;
  DType activations;  ///< Of the results.
  Scaling activation_scaling = Scaling::None;
  Scaling weight_scaling = Scaling::None;
  bool fixed_point = false;
};

constexpr Format kFp8{"fp8", Bound::Fp8, DType::E4M3, DType::E5M2, DType::BF16, Scaling::PerTensor, Scaling::PerTensor};
constexpr Format kBlockwise{"blockwise", Bound::Fp8,     DType::E4M3,  DType::E4M3,
                            DType::BF16, Scaling::Block, Scaling::Tile};
constexpr Format kMxfp8{"mxfp8", Bound::Fp8, DType::E4M3, DType::E4M3, DType::BF16, Scaling::MxBlock, Scaling::MxBlock};
constexpr Format kBf16{"bf16", Bound::Bf16, DType::BF16, DType::BF16, DType::BF16};
constexpr Format kHead{"fixed-point bf16", Bound::Fp8,    DType::BF16,   DType::BF16,
                       DType::BF16,        Scaling::None, Scaling::None, true};
constexpr Format kFp32{"fp32", Bound::Fp32, DType::F32, DType::F32, DType::F32};

struct Layer {
  std::int64_t tokens;
  std::int64_t in;
  std::int64_t out;
};

/// The three matmuls of a linear layer. A language model's head keeps its logits in FP32.
void measure_layer(const Harness& harness, const Format& format, Layer layer) {
  const auto [tokens, in, out] = layer;
  const auto name = [&](const char* pass) {
    return fmt::format("matmul {} {} tokens {} to {} {}", format.name, layer.tokens, layer.in, layer.out, pass);
  };
  if (!harness.wants(name("forward")) && !harness.wants(name("dx")) && !harness.wants(name("dw"))) return;
  const Work work{format.bound, 2.0 * static_cast<double>(tokens * in * out)};
  const auto result = [&](Shape shape, DType dtype) {
    return Tensor::zeros(harness.device(), std::move(shape), dtype);
  };
  const Tensor x = harness.random({tokens, in}, format.values, format.activation_scaling);
  const Tensor w = harness.random({out, in}, format.values, format.weight_scaling);
  const Tensor dy = harness.random({tokens, out}, format.gradients, format.activation_scaling);

  const Tensor y = result({tokens, out}, out == harness.sizes().vocabulary ? DType::F32 : format.activations);
  harness.measure(name("forward"), work, op::Matmul{.a = x, .b = w, .out = y, .fixed_point = format.fixed_point});
  if (tokens == 1) return;
  const bool weight_copy = has_row_blocks(format.weight_scaling);
  harness.measure(name("dx"), work,
                  op::Matmul{.a = dy,
                             .b = weight_copy ? harness.random({in, out}, format.values, format.weight_scaling) : w,
                             .b_transposed = !weight_copy,
                             .out = result({tokens, in}, format.activations),
                             .is_gradient = true,
                             .fixed_point = format.fixed_point});
  // As in training, the weight's gradient reads transposed copies where the scales or the FP8 units ask for them.
  const Fp8Support support = backend_of(harness.device()).fp8_support();
  const Scaling scaling = format.activation_scaling;
  const bool copies = has_row_blocks(scaling) || (scaling == Scaling::PerTensor && support.prefers_copies);
  const std::int64_t padded = round_up(tokens, support.row_multiple);
  harness.measure(name("dw"), work,
                  op::Matmul{.a = copies ? harness.random({out, padded}, format.gradients, scaling) : dy,
                             .b = copies ? harness.random({in, padded}, format.values, scaling) : x,
                             .a_transposed = !copies,
                             .b_transposed = !copies,
                             .out = result({out, in}, DType::F32),
                             .accumulate = true,
                             .is_gradient = true,
                             .fixed_point = format.fixed_point});
}

Tensor even_offsets(const Device& device, std::int64_t sequences, std::int64_t length) {
  std::vector<std::int32_t> offsets;
  for (std::int64_t i = 0; i <= sequences; ++i) offsets.push_back(static_cast<std::int32_t>(i * length));
  return Tensor::from_host(device, {sequences + 1}, offsets);
}

void measure_attention(const Harness& harness, std::int64_t length, float dropout) {
  const std::int64_t width = harness.sizes().width;
  const int heads = harness.sizes().heads;
  const std::int64_t sequences = std::max<std::int64_t>(harness.sizes().tokens / length, 1);
  const std::string name = fmt::format("attention bf16 {} x {} tokens dropout {}", sequences, length, dropout);
  if (!harness.wants(name + " forward") && !harness.wants(name + " backward")) return;
  const Device& device = harness.device();
  const std::int64_t tokens = sequences * length;
  const op::Attention forward{.problem = {.qkv = harness.random({tokens, 3 * width}, DType::BF16),
                                          .offsets = even_offsets(device, sequences, length),
                                          .max_length = length,
                                          .heads = heads,
                                          .key_value_heads = heads,
                                          .scale = std::sqrt(static_cast<float>(heads) / static_cast<float>(width)),
                                          .dropout = {.rate = dropout, .key = DeviceArray<RandomKey>(device, 1)}},
                              .out = Tensor::empty(device, {tokens, width}, DType::BF16),
                              .log_sum = Tensor::empty(device, {heads, tokens}, DType::F32),
                              .amax = Tensor::empty(device, {1}, DType::F32)};
  backend_of(device).run(forward);

  // Counts only the visible half of each matmul: two of them forward, and five backward.
  const auto flops = static_cast<double>(tokens * (length + 1) * width);
  harness.measure(name + " forward", {Bound::Bf16, 2 * flops}, forward);
  harness.measure(name + " backward", {Bound::Bf16, 5 * flops},
                  op::AttentionBackward{.problem = forward.problem,
                                        .out = forward.out,
                                        .log_sum = forward.log_sum,
                                        .out_grad = harness.random({tokens, width}, DType::BF16),
                                        .qkv_grad = empty_like(forward.problem.qkv),
                                        .amax = forward.amax});
}

/// From a width of 768 on, the heads are those of the smallest Qwen3.5.
void measure_delta_rule(const Harness& harness, std::int64_t length) {
  constexpr int kHeads = 16;
  const std::int64_t head_size = std::min<std::int64_t>(harness.sizes().width / 6, 128);
  const std::int64_t sequences = std::max<std::int64_t>(harness.sizes().tokens / length, 1);
  const std::string name = fmt::format("delta rule bf16 {} x {} tokens", sequences, length);
  if (!harness.wants(name + " forward") && !harness.wants(name + " backward")) return;
  const Device& device = harness.device();
  const std::int64_t tokens = sequences * length;
  const auto gates = [&](float value) {
    return Tensor::from_host(device, {tokens, kHeads}, std::vector(tokens * kHeads, value));
  };
  const op::DeltaRuleProblem problem{.qkv = harness.random({tokens, 3 * head_size * kHeads}, DType::BF16),
                                     .log_decay = gates(-0.1F),
                                     .beta = gates(0.5F),
                                     .offsets = even_offsets(device, sequences, length),
                                     .max_length = length,
                                     .key_heads = kHeads,
                                     .value_heads = kHeads,
                                     .key_size = head_size,
                                     .value_size = head_size};
  const Tensor out = harness.random({tokens, kHeads * head_size}, DType::BF16);

  // Counts the recurrence's three products with the state, and twice as many backward.
  const auto flops = static_cast<double>(6 * out.numel() * head_size);
  harness.measure(name + " forward", {Bound::Bf16, flops}, op::DeltaRule{.problem = problem, .out = out});
  harness.measure(name + " backward", {Bound::Bf16, 2 * flops},
                  op::DeltaRuleBackward{.problem = problem,
                                        .out_grad = out,
                                        .qkv_grad = empty_like(problem.qkv),
                                        .log_decay_grad = empty_like(problem.beta),
                                        .beta_grad = empty_like(problem.beta)});
}

/// At the shapes of the MNIST network's second layer.
void measure_convolution_and_pooling(const Harness& harness) {
  constexpr std::int64_t kChannels = 32;
  constexpr std::int64_t kFilters = 64;
  constexpr std::int64_t kSide = 24;
  constexpr int kSize = 3;
  const std::int64_t batch = std::max<std::int64_t>(harness.sizes().tokens / 16, 1);
  const auto images = [&](std::int64_t side, std::int64_t channels) {
    return harness.random({batch, side, side, channels}, DType::BF16);
  };

  const op::Convolve convolve{.window = {.size = kSize, .stride = 1, .padding = 0},
                              .in = images(kSide + kSize - 1, kChannels),
                              .weight = harness.random({kFilters, kSize, kSize, kChannels}, DType::BF16),
                              .out = images(kSide, kFilters)};
  const auto flops = static_cast<double>(2 * batch * kSide * kSide * convolve.weight.numel());
  harness.measure("convolution bf16 forward", {Bound::Bf16, flops}, convolve);
  harness.measure("convolution bf16 backward", {Bound::Bf16, 2 * flops},
                  op::ConvolveBackward{.window = convolve.window,
                                       .in = convolve.in,
                                       .weight = convolve.weight,
                                       .out_grad = images(kSide, kFilters),
                                       .in_grad = empty_like(convolve.in),
                                       .weight_grad = harness.random(convolve.weight.shape(), DType::F32)});

  const Tensor pooled = images(kSide / 2, kFilters);
  const op::MaxPool pool{.window = {.size = 2, .stride = 2, .padding = 0},
                         .in = images(kSide, kFilters),
                         .out = pooled,
                         .places = Tensor::zeros(harness.device(), pooled.shape(), DType::I32)};
  const Work work = traffic({pool.in, pool.out, pool.places});
  harness.measure("layer max pool forward", work, pool);
  harness.measure(
      "layer max pool backward", work,
      op::MaxPoolBackward{.window = pool.window, .places = pool.places, .out_grad = pooled, .in_grad = convolve.out});
}

}  // namespace

void measure_arithmetic(const Harness& harness) {
  const Sizes& sizes = harness.sizes();
  const std::int64_t width = sizes.width;
  const Layer widening{sizes.tokens, width, 4 * width};
  measure_layer(harness, kFp8, {sizes.tokens, width, 3 * width});
  measure_layer(harness, kFp8, {sizes.tokens, width, width});
  measure_layer(harness, kFp8, {sizes.tokens, 4 * width, width});
  for (const std::int64_t tokens : Shape{sizes.tokens, 4 * sizes.tokens, 100, 16}) {
    measure_layer(harness, kFp8, {tokens, width, 4 * width});
  }
  for (const Format& format : {kBlockwise, kMxfp8}) {
    if (backend_of(harness.device()).fp8_support().takes(format.activation_scaling))
      measure_layer(harness, format, widening);
  }
  for (const Format& format : {kBf16, kFp32}) measure_layer(harness, format, widening);
  for (const std::int64_t tokens : Shape{sizes.length, 1})
    measure_layer(harness, kBf16, {tokens, width, sizes.vocabulary});
  if (backend_of(harness.device()).matrix_accuracy().fixed_point)
    measure_layer(harness, kHead, {sizes.length, width, sizes.vocabulary});

  measure_attention(harness, sizes.length, 0);
  measure_attention(harness, sizes.length, 0.1F);
  measure_attention(harness, 4 * sizes.length, 0);
  measure_attention(harness, 50, 0);
  for (const int times : {1, 4, 40}) measure_delta_rule(harness, times * sizes.length);
  measure_convolution_and_pooling(harness);
}

}  // namespace fp8train::bench
