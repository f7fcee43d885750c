// The kernels that pass over their operands once. Their rates count the bytes read and written.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <span>

#include "diagnostics/bench/harness.hpp"

namespace fp8train::bench {
namespace {

template <class T>
DeviceArray<T> array_of(const Harness& harness, const T& value) {
  return DeviceArray<T>(harness.device(), std::span(&value, 1));
}

Tensor scalar(const Harness& harness, float value) {
  return Tensor::from_host(harness.device(), {1}, std::span<const float>(&value, 1));
}

/// A feed-forward layer's inner activations.
Tensor wide_activations(const Harness& harness) {
  return harness.random({harness.sizes().tokens, 4 * harness.sizes().width}, DType::BF16);
}

void measure_casts(const Harness& harness) {
  const Device& device = harness.device();
  const Tensor x = wide_activations(harness);
  const Tensor amax = scalar(harness, 0);
  const DeviceArray<CastStats> stats(device, 1);
  const Tensor per_tensor = Tensor::empty(device, x.shape(), DType::E4M3, Scaling::PerTensor);
  const Tensor blocks = Tensor::empty(device, x.shape(), DType::E4M3, Scaling::Block);
  const Tensor transposed = Tensor::empty(device, {x.size(1), x.size(0)}, DType::E4M3, Scaling::Block);
  const Tensor per_tensor_transposed = Tensor::empty(device, transposed.shape(), DType::E4M3, Scaling::PerTensor);
  const Tensor widened = Tensor::empty(device, x.shape(), DType::F32);

  harness.measure("cast convert", traffic({x, widened}), op::Convert{.in = x, .out = widened});
  harness.measure("cast amax", traffic({x}), op::Amax{.in = x, .amax = amax});
  harness.measure("cast quantize per tensor", traffic({x, per_tensor}),
                  op::Quantize{.in = x, .amax = scalar(harness, 5), .out = per_tensor, .stats = stats});
  harness.measure(
      "cast quantize per tensor and transposed", traffic({x, per_tensor, per_tensor_transposed}),
      op::Quantize{
          .in = x, .amax = scalar(harness, 5), .out = per_tensor, .transposed = per_tensor_transposed, .stats = stats});
  harness.measure("cast quantize blocks", traffic({x, blocks}), op::Quantize{.in = x, .out = blocks, .stats = stats});
  harness.measure("cast quantize blocks transposed", traffic({x, transposed}),
                  op::Quantize{.in = x, .transposed = transposed});
  harness.measure("cast transpose", traffic({per_tensor, per_tensor_transposed}),
                  op::Transpose{.in = per_tensor, .out = per_tensor_transposed});
  const Tensor gated_grad = harness.random({x.size(0), x.size(1) / 2}, DType::BF16);
  harness.measure(
      "cast quantize swiglu backward", traffic({x, gated_grad, blocks, transposed}),
      op::QuantizeSwiglu{.cast = {.in = x, .out = blocks, .transposed = transposed}, .out_grad = gated_grad});
}

void measure_elementwise(const Harness& harness) {
  const Tensor x = wide_activations(harness);
  const Tensor grad = x.clone();
  const Tensor out = x.clone();
  const Tensor amax = scalar(harness, 0);

  for (const Activation function : {Activation::GeluTanh, Activation::Gelu}) {
    const std::string name = function == Activation::Gelu ? "layer gelu" : "layer gelu tanh";
    harness.measure(name + " forward", traffic({x, out}),
                    op::Activate{.function = function, .in = x, .out = out, .amax = amax});
    harness.measure(
        name + " backward", traffic({x, grad, out}),
        op::ActivateBackward{.function = function, .in = x, .out_grad = grad, .in_grad = out, .amax = amax});
  }
  const Tensor half = harness.random({x.size(0), x.size(1) / 2}, DType::BF16);
  harness.measure("layer swiglu forward", traffic({x, half}), op::Swiglu{.in = x, .out = half, .amax = amax});
  harness.measure("layer swiglu backward", traffic({x, half, out}),
                  op::SwigluBackward{.in = x, .out_grad = half, .in_grad = out, .amax = amax});
  harness.measure("layer add", traffic({x, grad, out}), op::Add{.a = x, .b = grad, .out = out, .amax = amax});
  harness.measure("layer dropout", traffic({x, out}),
                  op::Dropout{.mask = {.rate = 0.1F, .key = array_of(harness, RandomKey{})}, .in = x, .out = out});
  harness.measure("layer column sums", traffic({x}),
                  op::ColumnSums{.in = x, .sums = harness.random({x.size(1)}, DType::F32)});
}

void measure_primitives(const Harness& harness) {
  const Tensor x = wide_activations(harness);
  const Tensor out = x.clone();
  const std::int64_t rows = x.size(0);
  const std::int64_t columns = x.size(1);
  op::Elementwise map{.function = ElementFunction::Tanh,
                      .shape = {1, 1, 1, 1, rows, columns},
                      .a = {.tensor = x, .strides = {0, 0, 0, 0, columns, 1}},
                      .b = {.tensor = harness.random({rows}, DType::F32), .strides = {0, 0, 0, 0, 1, 0}},
                      .out = {.tensor = out, .strides = {0, 0, 0, 0, columns, 1}}};
  harness.measure("primitive tanh", traffic({x, out}), map);
  map.function = ElementFunction::Multiply;
  harness.measure("primitive multiply by a column", traffic({x, out}), map);
  for (const Shape& shape : {Shape{1, x.numel(), 1}, Shape{rows, columns, 1}, Shape{1, rows, columns}}) {
    harness.measure("primitive sum " + describe(shape), traffic({x}),
                    op::Reduce{.in = x.reshape(shape), .out = harness.random({shape[0], shape[2]}, DType::F32)});
  }
  const op::SumLosses sum{.losses = harness.random({rows}, DType::F32),
                          .totals = DeviceArray<LossTotals>(harness.device(), 1)};
  harness.measure("primitive sum of losses", traffic({sum.losses}), sum);
}

void measure_embedding(const Harness& harness) {
  const std::string gather = "layer embedding forward";
  const std::string scatter = "layer embedding backward";
  if (!harness.wants(gather) && !harness.wants(scatter)) return;
  const Sizes& sizes = harness.sizes();
  std::mt19937 generator(1);
  std::vector<std::int32_t> tokens(sizes.tokens);
  for (std::int32_t& token : tokens) token = static_cast<std::int32_t>(generator() % sizes.vocabulary);
  const Tensor indices = Tensor::from_host(harness.device(), {sizes.tokens}, tokens);
  const Tensor rows = harness.random({sizes.tokens, sizes.width}, DType::BF16);
  const Shape table{sizes.vocabulary, sizes.width};
  harness.measure(gather, traffic({rows, rows}),
                  op::GatherRows{.table = harness.random(table, DType::BF16), .indices = indices, .out = rows});
  // Each element's FP32 sum is read and written.
  harness.measure(scatter, {.amount = static_cast<double>(rows.nbytes() + 2 * size_of(DType::F32) * rows.numel())},
                  op::ScatterAddRows{.rows = rows, .indices = indices, .table = harness.random(table, DType::F32)});
}

void measure_norm(const Harness& harness) {
  const Sizes& sizes = harness.sizes();
  const auto rows = [&] { return harness.random({sizes.tokens, sizes.width}, DType::BF16); };
  const auto vector = [&] { return harness.random({sizes.width}, DType::F32); };
  const op::AddNorm forward{.in = rows(),
                            .stream = rows(),
                            .weight = vector(),
                            .bias = vector(),
                            .epsilon = 1e-5F,
                            .sum = rows(),
                            .out = rows(),
                            .moments = harness.random({sizes.tokens, 2}, DType::F32),
                            .amax = scalar(harness, 0)};
  const Work work = traffic({forward.in, forward.stream, forward.sum, forward.out});
  harness.measure("layer norm forward", work, forward);
  op::QuantizeNorm with_cast{.norm = forward, .cast = {.in = forward.out, .amax = forward.amax}};
  with_cast.norm.bias = {};
  with_cast.norm.centred = false;
  with_cast.cast.out = Tensor::empty(forward.out.device(), forward.out.shape(), DType::E4M3, Scaling::PerTensor);
  harness.measure("rms norm and cast", traffic({forward.in, forward.stream, forward.sum, with_cast.cast.out}),
                  with_cast);
  harness.measure("layer norm backward", work,
                  op::AddNormBackward{.sum = forward.sum,
                                      .moments = forward.moments,
                                      .weight = forward.weight,
                                      .out_grad = rows(),
                                      .sum_grad = rows(),
                                      .in_grad = rows(),
                                      .weight_grad = vector(),
                                      .bias_grad = vector(),
                                      .amax = forward.amax});
}

void measure_loss(const Harness& harness) {
  const Sizes& sizes = harness.sizes();
  const std::int64_t rows = sizes.length;
  const std::string name = fmt::format("cross entropy {} x {}", rows, sizes.vocabulary);
  if (!harness.wants(name)) return;
  const op::CrossEntropy loss{.logits = harness.random({rows, sizes.vocabulary}, DType::F32),
                              .labels = Tensor::zeros(harness.device(), {rows}, DType::I32),
                              .totals = DeviceArray<LossTotals>(harness.device(), 1),
                              .seed = scalar(harness, 1 / static_cast<float>(rows)),
                              .logits_grad = Tensor::empty(harness.device(), {rows, sizes.vocabulary}, DType::BF16)};
  harness.measure(name, traffic({loss.logits, loss.logits_grad}), loss);
}

struct Level {
  const char* name;
  DType master;
  DType gradient;
  DType first_moment;
  DType second_moment;
};

void measure_state(const Harness& harness, const Level& level) {
  const auto name = [&](const char* kernel) { return fmt::format("state {} {}", level.name, kernel); };
  const std::string store = name("store gradient");
  const std::string sum = name("sum two gradients");
  const std::string norm = name("sum squares");
  const std::string adamw = name("adamw");
  const std::string amax = name("master amax");
  const std::string cast = name("cast weight");
  if (std::ranges::none_of(std::array{store, sum, norm, adamw, amax, cast},
                           [&](const auto& n) { return harness.wants(n); }))
    return;

  const Device& device = harness.device();
  const Sizes& sizes = harness.sizes();
  const std::int64_t weights = sizes.vocabulary * sizes.width;  // The largest parameter, which outgrows most caches.
  const Tensor values = harness.random({weights}, DType::F32);
  const auto zeros = [&](DType dtype) {
    return Tensor::zeros(device, {weights}, dtype, dtype == DType::F32 ? Scaling::None : Scaling::Block);
  };
  const Segment segment{
      .blocks = weights / kStateBlockSize, .elements = weights, .columns = sizes.width, .amax = WeightAmax::PerTensor};
  const AdamStep step{.gradient_factor = 1,
                      .beta1 = 0.9F,
                      .one_minus_beta1 = 0.1F,
                      .beta2 = 0.999F,
                      .one_minus_beta2 = 0.001F,
                      .epsilon = 1e-8F,
                      .step_size = 1e-4F,
                      .root_correction = 1};
  const op::AdamW update{.shard = {.master = zeros(level.master),
                                   .gradient = zeros(level.gradient),
                                   .first_moment = zeros(level.first_moment),
                                   .second_moment = zeros(level.second_moment),
                                   .segments = array_of(harness, segment),
                                   .amaxes = scalar(harness, 5)},
                         .step = array_of(harness, step)};
  for (const Tensor& state : {update.shard.master, update.shard.gradient}) {
    backend_of(device).run(op::StoreState{.values = values, .state = state});
  }

  const Tensor& w = update.shard.master;
  const Tensor& g = update.shard.gradient;
  const Tensor& m = update.shard.first_moment;
  const Tensor& v = update.shard.second_moment;
  const Tensor working = Tensor::empty(device, {sizes.vocabulary, sizes.width}, DType::E4M3, Scaling::PerTensor);
  harness.measure(store, traffic({values, g}),
                  op::StoreState{.values = values, .state = g, .key = array_of(harness, RandomKey{})});
  const Tensor parts = Tensor::zeros(device, {2, weights}, level.gradient, g.scaling());
  for (const int row : {0, 1}) {
    backend_of(device).run(op::StoreState{.values = values, .state = parts.slice(row, row + 1).reshape({weights})});
  }
  harness.measure(sum, traffic({parts, g}),
                  op::SumStates{.parts = parts, .state = g, .key = array_of(harness, RandomKey{})});
  harness.measure(
      norm, traffic({g}),
      op::SumSquares{.state = g, .segments = update.shard.segments, .sums = DeviceArray<double>(device, 1)});
  harness.measure(adamw, traffic({g, w, m, v, w, m, v}), update);
  harness.measure(amax, traffic({w}),
                  op::MasterAmax{.master = w, .segments = update.shard.segments, .amaxes = update.shard.amaxes});
  harness.measure(cast, traffic({w, working}),
                  op::CastWeight{.master = w, .amaxes = update.shard.amaxes, .out = working});
}

void measure_rotation(const Harness& harness, bool normalised) {
  const Sizes& sizes = harness.sizes();
  const std::int64_t head_size = sizes.width / sizes.heads;
  const auto rows = [&] { return harness.random({sizes.tokens, 3 * sizes.width}, DType::BF16); };
  const auto weight = [&] { return normalised ? harness.random({head_size}, DType::F32) : Tensor(); };
  const op::Rotate forward{.rotation = {.positions = Tensor::zeros(harness.device(), {sizes.tokens}, DType::I32),
                                        .frequencies = Tensor::zeros(harness.device(), {head_size / 2}, DType::I64),
                                        .heads = sizes.heads,
                                        .key_value_heads = sizes.heads,
                                        .query_weight = weight(),
                                        .key_weight = weight()},
                           .in = rows(),
                           .out = rows()};
  const op::RotateBackward backward{.rotation = forward.rotation,
                                    .in = normalised ? forward.in : Tensor(),
                                    .out_grad = forward.out,
                                    .in_grad = rows(),
                                    .query_weight_grad = weight(),
                                    .key_weight_grad = weight(),
                                    .amax = Tensor::empty(harness.device(), {1}, DType::F32)};
  const std::string name = normalised ? "layer rotary normalised" : "layer rotary";
  const Work work = traffic({forward.in, forward.out});
  harness.measure(name + " forward", work, forward);
  // The norm reads the queries and keys again.
  harness.measure(name + " backward", {.amount = work.amount * (normalised ? 4.0 / 3 : 1)}, backward);
}

void measure_cached_attention(const Harness& harness) {
  const Sizes& sizes = harness.sizes();
  const Tensor cache = harness.random({sizes.tokens, 2 * sizes.width}, DType::BF16);
  const op::CachedAttention step{.qkv = harness.random({1, 3 * sizes.width}, DType::BF16),
                                 .sequences = {{.cache = cache, .past = sizes.tokens - 1}},
                                 .heads = sizes.heads,
                                 .key_value_heads = sizes.heads,
                                 .out = harness.random({1, sizes.width}, DType::BF16)};
  harness.measure(fmt::format("layer cache of {} tokens", sizes.tokens), traffic({cache}), step);
}

void measure_causal_convolution(const Harness& harness) {
  const std::string name = "layer causal convolution";
  if (!harness.wants(name + " forward") && !harness.wants(name + " backward")) return;
  const Sizes& sizes = harness.sizes();
  const std::int64_t channels = 8 * sizes.width;
  std::vector<std::int32_t> positions(sizes.tokens);
  for (std::int64_t i = 0; i < sizes.tokens; ++i) positions[i] = static_cast<std::int32_t>(i % sizes.length);
  const auto rows = [&] { return harness.random({sizes.tokens, channels}, DType::BF16); };
  const op::CausalConvolve forward{.in = rows(),
                                   .positions = Tensor::from_host(harness.device(), {sizes.tokens}, positions),
                                   .filters = harness.random({channels, 1, 4}, DType::BF16),
                                   .out = rows()};
  const op::CausalConvolveBackward backward{.in = forward.in,
                                            .positions = forward.positions,
                                            .filters = forward.filters,
                                            .out_grad = forward.out,
                                            .in_grad = rows(),
                                            .filters_grad = harness.random(forward.filters.shape(), DType::F32)};
  harness.measure(name + " forward", traffic({forward.in, forward.out}), forward);
  harness.measure(name + " backward", traffic({backward.in, backward.out_grad, backward.in_grad}), backward);
}

void measure_top_k(const Harness& harness) {
  const std::int64_t rows = harness.sizes().tokens;
  const op::TopK top{.in = harness.random({rows, 256}, DType::F32),
                     .indices = Tensor::empty(harness.device(), {rows, 8}, DType::I32)};
  harness.measure("layer top 8 of 256", traffic({top.in, top.indices}), top);
}

}  // namespace

void measure_streaming(const Harness& harness) {
  measure_casts(harness);
  measure_elementwise(harness);
  measure_primitives(harness);
  measure_embedding(harness);
  measure_norm(harness);
  measure_rotation(harness, /*normalised=*/false);
  measure_rotation(harness, /*normalised=*/true);
  measure_cached_attention(harness);
  measure_causal_convolution(harness);
  measure_top_k(harness);
  measure_loss(harness);
  measure_state(harness, {"O0", DType::F32, DType::F32, DType::F32, DType::F32});
  measure_state(harness, {"O2", DType::F16, DType::E4M3, DType::E4M3, DType::F16});
  measure_state(harness, {"O4", DType::F16, DType::E4M3, DType::E4M3, DType::UE4M4});
}

}  // namespace fp8train::bench
