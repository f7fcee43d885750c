#include "diagnostics/bench/bench.hpp"

#include <random>

#include "backend/cuda/cuda_backend.hpp"
#include "core/check.hpp"
#include "diagnostics/bench/harness.hpp"
#include "engine/runtime_info.hpp"
#include "fp8train/engine.hpp"
#include "models/family.hpp"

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

// ---- Complete training steps of a GPT-2 with random weights, on random tokens

std::unique_ptr<CausalLm> make_gpt2(const Sizes& sizes) {
  const std::string json = fmt::format(
      R"({{"model_type": "gpt2", "vocab_size": {}, "n_positions": {}, "n_embd": {}, "n_layer": {}, "n_head": {}}})",
      sizes.vocabulary, sizes.length, sizes.width, sizes.layers, sizes.heads);
  return build_model(parse_model_config(json, "the benchmark's model"), {.from_scratch = true, .dropout = 0});
}

Measurement measure_step(const Options& options, const Sizes& sizes, Precision precision) {
  std::mt19937 generator(1);
  std::vector<std::int32_t> tokens(sizes.step_tokens);
  for (std::int32_t& token : tokens) token = static_cast<std::int32_t>(generator() % sizes.vocabulary);
  const std::vector<std::int32_t> lengths(sizes.step_tokens / sizes.length, static_cast<std::int32_t>(sizes.length));

  const Runtime runtime(options.runtime);
  const std::unique_ptr<CausalLm> model = make_gpt2(sizes);
  Engine engine(runtime, *model, {.precision = precision});
  Measurement measurement = time_runs(runtime.device(), options.seconds, static_cast<double>(tokens.size()), [&] {
    engine.backward(model->loss(runtime.device(), {.tokens = tokens, .labels = tokens, .lengths = lengths}));
    // Without its update a step would look faster than it is.
    if (const StepReport report = engine.step(); report.skipped) fail<Error>("skipped a step: {}", report.skip_reason);
  });
  measurement.unit = Unit::Tokens;
  measurement.peak_memory_bytes = runtime.device().peak_memory_bytes();
  return measurement;
}

/// Each on a Runtime of its own, so that its peak memory is its own.
void measure_steps(const Options& options, const Sizes& sizes, const Report& report) {
  for (const Precision precision : {Precision::FP8, Precision::BF16}) {
    const std::string name =
        fmt::format("step {} gpt2 {} layers of {}, {} x {} tokens", precision == Precision::FP8 ? "fp8" : "bf16",
                    sizes.layers, sizes.width, sizes.step_tokens / sizes.length, sizes.length);
    if (!is_wanted(options, name)) continue;
    Measurement measurement = measure_step(options, sizes, precision);
    measurement.name = name;
    report(measurement);
  }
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
    measure_peaks(harness, options.runtime.threads);
    measure_arithmetic(harness);
    measure_streaming(harness);
  }
  measure_steps(options, sizes, noting);
  if (!found) fail<InputError>("no benchmark has '{}' in its name", options.only.front());
}

}  // namespace fp8train::bench
