#include "trainer/run_description.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "config/keys.hpp"
#include "report/html.hpp"
#include "trainer/task.hpp"
#include "trainer/wording.hpp"

namespace fp8train::job {
namespace {

constexpr auto kMainKeys = std::to_array<std::string_view>(
    {"task", "seed", "per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate", "lr_scheduler_type",
     "precision", "fp8.opt_level", "fp8.recipe", "fp8.exclude"});

/// A path may end in a slash or a dot.
std::string last_part(const std::filesystem::path& folder) {
  return (folder / "").lexically_normal().parent_path().filename().string();
}

}  // namespace

report::RunDescription describe_run(Config resolved, const Plan& plan, const Runtime& runtime,
                                    const ModelSummary& model) {
  report::RunDescription run = {
      .title = last_part(resolved.output_dir),
      .subtitle = fmt::format("{} parameters, {} in FP8, {} on {}", report::grouped(model.parameters),
                              counted(std::ssize(model.fp8_layers), "linear layer"),
                              counted(runtime.world_size(), "rank"), runtime.device().name()),
      .unit = std::string(token_unit(resolved)),
      .total_steps = plan.total_steps};
  Config defaults;
  const std::vector<Key> default_keys = all_keys(defaults);
  auto default_key = default_keys.begin();
  for (const Key& key : all_keys(resolved)) {
    const std::vector<std::string> items = key.field.write();
    const bool is_default = items == (default_key++)->field.write();
    if (key.idle_because.empty() && (!is_default || std::ranges::count(kMainKeys, key.name) > 0))
      run.settings.emplace_back(key.name, fmt::format("{}", fmt::join(items, ", ")));
  }
  return run;
}

}  // namespace fp8train::job
