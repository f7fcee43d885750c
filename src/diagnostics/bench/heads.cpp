// The kernels that pass once over attention heads: rotary embeddings, and attention against a cache.
#include <fmt/core.h>

#include "diagnostics/bench/harness.hpp"

namespace fp8train::bench {
namespace {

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
  const op::CachedAttention step{.qkv = harness.random({1, 3 * sizes.width}, DType::BF16),
                                 .cache = harness.random({sizes.tokens, 2 * sizes.width}, DType::BF16),
                                 .past = sizes.tokens - 1,
                                 .heads = sizes.heads,
                                 .key_value_heads = sizes.heads,
                                 .out = harness.random({1, sizes.width}, DType::BF16)};
  harness.measure(fmt::format("layer cache of {} tokens", sizes.tokens), traffic({step.cache}), step);
}

}  // namespace

void measure_heads(const Harness& harness) {
  measure_rotation(harness, /*normalised=*/false);
  measure_rotation(harness, /*normalised=*/true);
  measure_cached_attention(harness);
}

}  // namespace fp8train::bench
