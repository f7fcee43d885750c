#include "engine/checkpoint/runs.hpp"

#include <fstream>
#include <utility>

#include "backend/cpu/cpu_backend.hpp"
#include "io/files.hpp"

namespace fp8train::test {

namespace fs = std::filesystem;

EngineOptions stateful_options(OptLevel level, int zero_stage) {
  return {.opt_level = level,
          .zero_stage = zero_stage,
          .learning_rate = 0.01,
          .schedule = {.type = ScheduleType::Cosine, .warmup_steps = 3, .total_steps = 30},
          .weight_decay = 0.1,
          .gradient_accumulation_steps = 2,
          .fp8 = {.recipe = Recipe::Delayed, .amax_history_len = 4, .compute_dtype = DType::F16},
          .loss_scaler = {.initial_scale = 0x1p20, .growth_interval = 4},
          .groups = {{.match = "up", .learning_rate_factor = 2, .weight_decay = 0.3}}};
}

Run::Run(Runtime on, const EngineOptions& options)
    : runtime(std::move(on)), model(runtime.device(), /*dropout=*/0.1F), engine(runtime, model, options) {}

Run::Run(const EngineOptions& options) : Run(Runtime(make_cpu_device({.threads = 1})), options) {}

StepReport Run::step() {
  const auto done = static_cast<int>(engine.steps());
  // The backward pass starts from loss scale / step_targets, which is beyond FP16 for a single target.
  const BackwardOptions options{.step_targets = done + 1 == kOverflowStep ? 1 : 1 << 18};
  for (int micro_batch = 0; micro_batch < 2; ++micro_batch) {
    engine.backward(model(rows_for_step(2 * done + micro_batch + 5 * runtime.rank())), options);
  }
  return engine.step();
}

void Run::train_to(int steps) {
  while (engine.steps() < steps) step();
}

std::string Run::weight_bytes() const {
  const std::vector<float> values = weights();
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

std::string Run::fingerprint(const fs::path& folder) const {
  engine.save(folder);
  return read_file(folder / "manifest.json");
}

Names names_in(const fs::path& folder) {
  Names names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

void flip_byte(const fs::path& file, std::int64_t offset) {
  std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
  stream.exceptions(std::ios::failbit | std::ios::badbit);
  const int byte = stream.seekg(offset).get();
  stream.seekp(offset).put(static_cast<char>(byte ^ 1));
}

}  // namespace fp8train::test
