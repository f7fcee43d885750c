#include "trainer/announcement.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "backend/backend.hpp"
#include "comm/communicator.hpp"
#include "config/keys.hpp"
#include "trainer/wording.hpp"

namespace fp8train::job {
namespace {

constexpr double kMillion = 1e6;

std::string describe_precision(const Config& config, const ModelSummary& model) {
  if (config.engine.precision != Precision::FP8) return value_of(config, "precision");
  return fmt::format("{} linear layers in FP8 at {} with {} scaling; left out: {}", model.fp8_layers.size(),
                     value_of(config, "fp8.opt_level"), value_of(config, "fp8.recipe"),
                     model.other_layers.empty() ? "none" : fmt::format("{}", fmt::join(model.other_layers, ", ")));
}

}  // namespace

void announce(const Config& config, const Plan& plan, const Runtime& runtime, const Task& task,
              const ModelSummary& model, Observer& observer) {
  const bool is_alone = runtime.world_size() == 1;
  observer.on_info(fmt::format("device: {}", backend_of(runtime.device()).description()));
  if (!is_alone)
    observer.on_info(fmt::format("ranks: {} at ZeRO stage {}, over {}", runtime.world_size(), config.engine.zero_stage,
                                 runtime.communicator()->description()));
  observer.on_info(fmt::format("model: {}, {:.2f}M parameters, {} of training state{}", task.describe_model(),
                               static_cast<double>(model.parameters) / kMillion, byte_size(model.state_bytes),
                               is_alone ? "" : " on this rank"));
  observer.on_info("precision: " + describe_precision(config, model));
  observer.on_info(fmt::format("data: {}; {}, {} per epoch", task.describe_data(), counted(plan.total_steps, "step"),
                               plan.steps_per_epoch));
  for (const std::string& warning : plan_warnings(config, plan)) observer.on_warning(warning);
}

}  // namespace fp8train::job
