#include "diagnostics/bench/bench.hpp"

#include "backend/cuda/cuda_backend.hpp"
#include "core/check.hpp"
#include "diagnostics/bench/harness.hpp"
#include "engine/runtime_info.hpp"

namespace fp8train::bench {
namespace {

constexpr std::int64_t kGiB = std::int64_t{1} << 30;

/// A kernel's operands should outgrow the GPU's cache, and a step's tensors leave half of its memory free.
Sizes sizes_for(const RuntimeOptions& options) {
  const std::optional<GpuInfo> gpu = chooses_gpu(options) ? probe_gpu().gpu : std::nullopt;
  if (!gpu) return {};
  Sizes sizes{.tokens = 16384, .length = 1024, .layers = 12, .step_tokens = 8192, .peak_side = 8192};
  if (gpu->memory_bytes < 10 * kGiB) sizes.step_tokens = 2048;
  if (gpu->memory_bytes >= 44 * kGiB) {
    sizes.width = 2048;
    sizes.heads = 16;
  }
  return sizes;
}

}  // namespace

void run(const Options& options, const Report& report) {
  const Sizes sizes = options.sizes.value_or(sizes_for(options.runtime));
  bool found = false;
  const Report noting = [&](const Measurement& measurement) {
    found |= is_wanted(options, measurement.name);
    report(measurement);
  };
  {
    Harness harness(Runtime(options.runtime).device(), options, sizes, noting);
    measure_ceilings(harness, options.runtime.threads);
    measure_products(harness);
    measure_streaming(harness);
  }
  measure_steps(options, sizes, noting);
  if (!found) fail<InputError>("no benchmark has '{}' in its name", options.only.front());
}

}  // namespace fp8train::bench
