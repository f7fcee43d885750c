#include "trainer/runtime.hpp"

#include "backend/cuda/cuda_backend.hpp"
#include "core/check.hpp"

namespace fp8train::trainer {

void explain_auto_device(const RuntimeOptions& options, Observer& observer) {
  if (options.device != "auto" || !cuda_is_built()) return;
  if (const GpuProbe probe = probe_gpu(); !probe.gpu) observer.on_info("using the CPU, because " + probe.problem);
}

Runtime open_runtime(const RuntimeOptions& options, Observer& observer) {
  Runtime runtime(options);
  explain_auto_device(options, observer);
  for (const std::string& warning : runtime.warnings()) observer.on_warning(warning);
  return runtime;
}

RunConfig fitted_to(const Runtime& runtime, const RunConfig& config) {
  return config::fitted_to_job(config, runtime.world_size());
}

std::optional<int> first_differing_rank(const Runtime& runtime, std::string_view purpose, std::string_view text) {
  const std::vector<std::string> all = runtime.communicator()->all_gather(purpose, text);
  const auto other = std::ranges::find_if(all, [&](const std::string& theirs) { return theirs != all.front(); });
  return other == all.end() ? std::nullopt : std::optional(static_cast<int>(other - all.begin()));
}

void require_equal_data(const Runtime& runtime, std::string_view fingerprint, std::int64_t validation_rows) {
  const std::string mine = fmt::format("{} {}", fingerprint, validation_rows);
  if (const auto rank = first_differing_rank(runtime, "comparing the data", mine))
    fail<InputError>("rank {} has read other examples than rank 0; give every rank the same files", *rank);
}

}  // namespace fp8train::trainer
