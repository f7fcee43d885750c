// The training step whose traffic is counted, and the stages that it is counted in.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "fp8train/options.hpp"

namespace fp8train::traffic {

/// A Qwen2 at O3 on one sm_90 GPU. The defaults are Qwen2.5-1.5B and 524,288 tokens a step.
struct Job {
  std::int64_t layers = 28;
  std::int64_t width = 1536;
  std::int64_t inner_width = 8960;
  std::int64_t heads = 12;
  std::int64_t key_value_heads = 2;
  std::int64_t vocabulary = 151936;
  bool tied_head = true;

  std::int32_t length = 1024;
  std::int32_t sequences = 16;  ///< In a micro-batch.
  int micro_batches = 32;
  Fp8Options fp8;
  std::int64_t memory_bytes = std::int64_t{80} << 30;
  bool offloads = false;  ///< State and activations.

  std::int64_t tokens() const { return std::int64_t{length} * sequences * micro_batches; }
  /// A sequence's last token has none.
  std::int64_t targets() const { return std::int64_t{length - 1} * sequences * micro_batches; }
  std::int64_t qkv_width() const { return width / heads * (heads + 2 * key_value_heads); }
  EngineOptions options() const {
    return {.offload_optimizer = offloads,
            .gradient_accumulation_steps = micro_batches,
            .fp8 = fp8,
            .offload_param = offloads,
            .activation_offloading = offloads};
  }
};

enum Stage : std::uint8_t { kMatmuls, kAttention, kCasts, kNorms, kLoss, kGradientSums, kUpdate, kRest, kStages };

inline constexpr std::array<std::string_view, kStages> kStageNames{
    "Matmuls", "Attention", "SwiGLU and casts", "Norms", "Loss", "Gradient sums", "Update", "The rest"};

}  // namespace fp8train::traffic
