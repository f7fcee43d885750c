#include "trainer/remedies.hpp"

#include <fmt/core.h>

#include <array>
#include <limits>
#include <utility>

namespace fp8train::job {
namespace {

using Change = std::optional<std::string>;

Change shard_more(Config& config, const JobShape& job) {
  if (job.world_size == 1 || config.engine.zero_stage == 3) return std::nullopt;
  return fmt::format("--zero_stage {}", ++config.engine.zero_stage);
}

Change recompute(Config& config, const JobShape& /*job*/) {
  if (std::exchange(config.engine.gradient_checkpointing, true)) return std::nullopt;
  return "--gradient_checkpointing true";
}

/// By the batch's least factor, so that a step takes the same examples.
Change split_batch(Config& config, const JobShape& /*job*/) {
  std::int64_t& batch = config.per_device_train_batch_size;
  int& accumulation = config.engine.gradient_accumulation_steps;
  for (int factor = 2; factor <= batch && factor <= std::numeric_limits<int>::max() / accumulation; ++factor) {
    if (batch % factor != 0) continue;
    return fmt::format("--per_device_train_batch_size {} --gradient_accumulation_steps {}", batch /= factor,
                       accumulation *= factor);
  }
  return std::nullopt;
}

Change narrow_state(Config& config, const JobShape& /*job*/) {
  EngineOptions& engine = config.engine;
  const bool was_fp8 = std::exchange(engine.precision, Precision::FP8) == Precision::FP8;
  if (was_fp8 && engine.opt_level == OptLevel::O4) return std::nullopt;
  engine.opt_level = was_fp8 && engine.opt_level == OptLevel::O2 ? OptLevel::O4 : OptLevel::O2;
  return fmt::format("--precision fp8 --fp8.opt_level O{}", static_cast<int>(engine.opt_level));
}

Change offload(Config& config, const JobShape& job) {
  if (!job.gpu || std::exchange(config.engine.offload_optimizer, true)) return std::nullopt;
  return "--offload_optimizer true";
}

Change adapt(Config& config, const JobShape& /*job*/) {
  constexpr int kUsualRank = 16;
  if (config.lora_r > 0 || config.from_scratch || config.task == TaskKind::Mnist) return std::nullopt;
  return fmt::format("--lora_r {}", config.lora_r = kUsualRank);
}

constexpr std::array<RemedyKind, 6> kKinds = {shard_more, recompute, split_batch, narrow_state, offload, adapt};

}  // namespace

std::span<const RemedyKind> remedy_kinds() { return kKinds; }

}  // namespace fp8train::job
