#include "apps/fp8train/plan_output.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "trainer/format.hpp"

namespace fp8train::cli {
namespace {

using trainer::byte_size;
using trainer::counted;
using trainer::DryRun;
using trainer::kUnlimited;
using trainer::MemoryPlan;

std::string millions(std::int64_t count) {
  constexpr double kMillion = 1e6;
  return fmt::format("{:.2f}M", static_cast<double>(count) / kMillion);
}

/// Such as " and 3.0 GB of pinned host memory", or empty.
std::string and_pinned(const MemoryPlan& memory) {
  return memory.host_memory_bytes > 0
             ? fmt::format(" and {} of pinned host memory", byte_size(memory.host_memory_bytes))
             : "";
}

std::string describe_job(const DryRun& plan, std::string_view unit) {
  constexpr double kPercent = 100;
  std::string text =
      fmt::format("{} parameters, {} of them trainable, on {} ({})\n{}", millions(plan.memory.parameters),
                  millions(plan.memory.trainable_parameters), counted(plan.world_size, "rank"), plan.device, plan.data);
  if (plan.packing_efficiency)
    text += fmt::format("; packed rows are {:.1f}% full", kPercent * *plan.packing_efficiency);
  text += '\n';
  if (plan.steps && plan.steps_per_epoch)
    text += fmt::format("{}, {} per epoch; ", counted(*plan.steps, "step"), *plan.steps_per_epoch);
  text += fmt::format("at most {} in a micro-batch\n", counted(plan.most_tokens, unit.substr(0, unit.size() - 1)));
  for (auto [names, source] :
       {std::pair(plan.asked.names(), "the config"), {plan.memory.savings.without(plan.asked).names(), "auto"}}) {
    if (plan.device == "cpu") std::erase_if(names, [](std::string_view name) { return name.starts_with("offload_"); });
    if (!names.empty()) text += fmt::format("{} turns on {}\n", source, fmt::join(names, ", "));
  }
  return text;
}

std::string describe_peak(const DryRun& plan) {
  const MemoryPlan& memory = plan.memory;
  std::string text = "Peak on the rank with the most memory in use:\n";
  for (const auto& [bytes, kind] : {std::pair(memory.kept_bytes, "state that is kept between steps"),
                                    {memory.transient_bytes, "weights and gradients in use"},
                                    {memory.activation_bytes, "activations"},
                                    {memory.workspace_bytes, "workspace"},
                                    {memory.peak_memory_bytes, "in all"}}) {
    text += fmt::format("  {:>10}  {}\n", byte_size(bytes), kind);
  }
  if (memory.host_memory_bytes > 0)
    text += fmt::format("It pins another {} of host memory.\n", byte_size(memory.host_memory_bytes));
  if (plan.saved_model)
    text += fmt::format("Running the saved model{} takes {}{}.\n",
                        plan.saved_model_is_fp8 ? ", in FP8 for want of room," : "",
                        byte_size(plan.saved_model->peak_memory_bytes), and_pinned(*plan.saved_model));
  return text;
}

std::string describe_step(const DryRun& plan) {
  const PlannedWork step = plan.memory.step;
  std::string text = "Its largest step takes " + trainer::in_thousands(step.flop, "FLOP");
  if (step.bytes_to_device + step.bytes_to_host > 0)
    text +=
        fmt::format(", and copies {} to the GPU and {} back over PCIe",
                    trainer::in_thousands(step.bytes_to_device, "B"), trainer::in_thousands(step.bytes_to_host, "B"));
  text += ".\n";
  if (plan.world_size > 1) text += fmt::format("It sends {} a step.\n", byte_size(plan.memory.sent_bytes_per_step));
  return text;
}

std::string verdict(const DryRun& plan) {
  const trainer::Limits& available = plan.available;
  if (available.device_bytes == kUnlimited)
    return "There is no GPU here to compare with; give its memory, as in --memory-gb 80.\n";
  std::string room = fmt::format("the {} that tensors may take on a rank", byte_size(available.device_bytes));
  if (available.host_bytes != kUnlimited && plan.memory.host_memory_bytes > 0)
    room += fmt::format(", and the {} that it may pin", byte_size(available.host_bytes));
  if (plan.fits()) return fmt::format("It fits in {}.\n", room);

  std::string text = fmt::format("It does not fit in {}.\n", room);
  if (!plan.suggestions.empty()) text += "The peak with each of these, on top of those before it:\n";
  for (const auto& [change, memory] : plan.suggestions)
    text += fmt::format("  {:>10}{}  {}\n", byte_size(memory.peak_memory_bytes), and_pinned(memory), change);
  const bool then_fits = !plan.suggestions.empty() && trainer::fits(plan.suggestions.back().memory, available);
  return text + (then_fits ? "Then it fits.\n" : "It needs more ranks, a lower max_length or a smaller model.\n");
}

using Object = nlohmann::ordered_json;

template <class T>
Object or_null(const std::optional<T>& value) {
  return value ? Object(*value) : Object();
}

Object limit_or_null(std::int64_t bytes) { return bytes == kUnlimited ? Object() : Object(bytes); }

Object sizes_of(const MemoryPlan& memory, Object object = Object::object()) {
  object["savings"] = memory.savings.names();
  object["peak_memory_bytes"] = memory.peak_memory_bytes;
  object["host_memory_bytes"] = memory.host_memory_bytes;
  return object;
}

}  // namespace

std::string describe(const DryRun& plan, std::string_view unit) {
  return fmt::format("{}\n{}{}\n{}", describe_job(plan, unit), describe_peak(plan), describe_step(plan), verdict(plan));
}

std::string to_json(const DryRun& plan) {
  const MemoryPlan& memory = plan.memory;
  Object suggestions = Object::array();
  for (const auto& [change, changed] : plan.suggestions) suggestions.push_back(sizes_of(changed, {{"change", change}}));
  Object object = sizes_of(memory, {{"device", plan.device},
                                    {"world_size", plan.world_size},
                                    {"parameters", memory.parameters},
                                    {"trainable_parameters", memory.trainable_parameters},
                                    {"steps", or_null(plan.steps)},
                                    {"steps_per_epoch", or_null(plan.steps_per_epoch)},
                                    {"packing_efficiency", or_null(plan.packing_efficiency)},
                                    {"state_bytes", memory.state_bytes},
                                    {"sent_bytes_per_step", memory.sent_bytes_per_step},
                                    {"flop_per_step", memory.step.flop},
                                    {"bytes_to_device_per_step", std::llround(memory.step.bytes_to_device)},
                                    {"bytes_to_host_per_step", std::llround(memory.step.bytes_to_host)}});
  object.update({{"peak_by_kind",
                  {{"kept_state", memory.kept_bytes},
                   {"state_in_use", memory.transient_bytes},
                   {"activations", memory.activation_bytes},
                   {"workspace", memory.workspace_bytes}}},
                 {"saved_model",
                  plan.saved_model ? sizes_of(*plan.saved_model, {{"in_fp8", plan.saved_model_is_fp8}}) : Object()},
                 {"available_bytes", limit_or_null(plan.available.device_bytes)},
                 {"available_host_bytes", limit_or_null(plan.available.host_bytes)},
                 {"fits", plan.available.device_bytes == kUnlimited ? Object() : Object(plan.fits())},
                 {"remedies", suggestions}});
  return object.dump() + '\n';
}

}  // namespace fp8train::cli
