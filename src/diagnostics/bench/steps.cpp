// Whole training steps of a GPT-2 with random weights, on random tokens.
#include <random>

#include "core/check.hpp"
#include "diagnostics/bench/harness.hpp"
#include "fp8train/engine.hpp"
#include "models/family.hpp"

namespace fp8train::bench {
namespace {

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

}  // namespace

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

}  // namespace fp8train::bench
