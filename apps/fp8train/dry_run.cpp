#include "apps/fp8train/dry_run.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "apps/fp8train/text.hpp"
#include "comm/job.hpp"
#include "trainer/dry_run.hpp"
#include "trainer/format.hpp"
#include "trainer/task.hpp"

namespace fp8train::cli {
namespace {

using trainer::byte_size;
using trainer::counted;

std::string verdict(const trainer::DryRun& plan) {
  if (!plan.available_bytes) return "There is no GPU here to compare with; give its memory, as in --memory-gb 80.\n";
  const std::string room = fmt::format("the {} that tensors may take on a rank", byte_size(*plan.available_bytes));
  if (plan.fits(plan.memory.peak_memory_bytes)) return fmt::format("It fits in {}.\n", room);

  std::string text = fmt::format("It does not fit in {}.\n", room);
  if (!plan.remedies.empty()) text += "The peak with each of these, on top of those before it:\n";
  for (const trainer::Remedy& remedy : plan.remedies) {
    text += fmt::format("  {:>10}  {}\n", byte_size(remedy.peak_memory_bytes), remedy.change);
  }
  const bool cured = !plan.remedies.empty() && plan.fits(plan.remedies.back().peak_memory_bytes);
  return text + (cured ? "Then it fits.\n" : "It needs more ranks, a lower max_length or a smaller model.\n");
}

/// `unit` is what a token is, in the plural.
std::string describe(const trainer::DryRun& plan, std::string_view unit) {
  constexpr double kMillion = 1e6;
  constexpr double kPercent = 100;
  const trainer::MemoryPlan& memory = plan.memory;
  std::string text = fmt::format("{:.2f}M parameters on {} ({})\n{}", static_cast<double>(memory.parameters) / kMillion,
                                 counted(plan.world_size, "rank"), plan.device, plan.data);
  if (plan.packing_efficiency)
    text += fmt::format("; packed rows are {:.1f}% full", kPercent * *plan.packing_efficiency);
  text += fmt::format(
      "\n{}, {} per epoch; at most {} in a micro-batch\n\nPeak on the rank with the most memory in use:\n",
      counted(plan.steps, "step"), plan.steps_per_epoch, counted(plan.most_tokens, unit.substr(0, unit.size() - 1)));
  for (const auto& [bytes, kind] : {std::pair(memory.kept_bytes, "state that is kept between steps"),
                                    {memory.passing_bytes, "weights and gradients in use"},
                                    {memory.activation_bytes, "activations"},
                                    {memory.workspace_bytes, "workspace"},
                                    {memory.peak_memory_bytes, "in all"}}) {
    text += fmt::format("  {:>10}  {}\n", byte_size(bytes), kind);
  }
  if (memory.state_bytes > memory.kept_bytes) {
    text += fmt::format("It keeps another {} in host memory.\n", byte_size(memory.state_bytes - memory.kept_bytes));
  }
  if (plan.world_size > 1) text += fmt::format("It sends {} a step.\n", byte_size(memory.sent_bytes_per_step));
  return text + "\n" + verdict(plan);
}

std::string to_json(const trainer::DryRun& plan) {
  using Object = nlohmann::ordered_json;
  const trainer::MemoryPlan& memory = plan.memory;
  Object remedies = Object::array();
  for (const auto& [change, peak] : plan.remedies)
    remedies.push_back({{"change", change}, {"peak_memory_bytes", peak}});
  const Object object = {{"device", plan.device},
                         {"world_size", plan.world_size},
                         {"parameters", memory.parameters},
                         {"steps", plan.steps},
                         {"steps_per_epoch", plan.steps_per_epoch},
                         {"packing_efficiency", plan.packing_efficiency ? Object(*plan.packing_efficiency) : Object()},
                         {"state_bytes", memory.state_bytes},
                         {"sent_bytes_per_step", memory.sent_bytes_per_step},
                         {"peak_memory_bytes", memory.peak_memory_bytes},
                         {"peak_by_kind",
                          {{"kept_state", memory.kept_bytes},
                           {"state_in_use", memory.passing_bytes},
                           {"activations", memory.activation_bytes},
                           {"workspace", memory.workspace_bytes}}},
                         {"available_bytes", plan.available_bytes ? Object(*plan.available_bytes) : Object()},
                         {"fits", plan.available_bytes ? Object(plan.fits(memory.peak_memory_bytes)) : Object()},
                         {"remedies", remedies}};
  return object.dump() + '\n';
}

}  // namespace

DryRunFlags::DryRunFlags(CLI::App& app) : world_size_(find_launch().size) {
  constexpr int kMostRanks = 4096;
  CLI::Option* flag = app.add_flag("--dry-run", asked_, "Print what the job needs, without weights, a GPU or training");
  add_field(app, "--world-size", config::field::integer(world_size_, 1, kMostRanks), "The ranks to plan for")
      ->needs(flag);
  add_field(app, "--memory-gb", config::field::integer(memory_gb_, 0), "Of one rank's device; 0 takes this machine's")
      ->needs(flag);
  app.add_flag("--json", json_, "Print the plan as JSON")->needs(flag);
}

void DryRunFlags::run(const RunConfig& config, Console& console) const {
  constexpr std::int64_t kGigabyte = 1'000'000'000;
  if (find_launch().rank > 0) return;
  trainer::DryRunOptions options{.world_size = world_size_};
  if (memory_gb_ > 0) options.memory_bytes = memory_gb_ * kGigabyte;
  const trainer::DryRun plan = trainer::dry_run(config, options, console);
  console.clear_live_line();
  print(json_ ? to_json(plan) : describe(plan, trainer::token_unit(config)));
}

}  // namespace fp8train::cli
