#include "trainer/runtime.hpp"

#include "backend/cuda/cuda_backend.hpp"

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
  return config::fitted_to_job(config, runtime.world_size(), runtime.device().name() == "cpu");
}

}  // namespace fp8train::trainer
