// Checkpoints between a GPU, a GPU that offloads its optimizer, and the CPU.
#include "backend/cuda/cuda_backend.hpp"
#include "emulator/machine.hpp"
#include "engine/checkpoint/runs.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::test {
namespace {

TEST_CASE("a checkpoint stays bitwise identical between devices and with or without offload") {
  const emulator::Machine machine({.timing = emulator::Timing::Late});
  const TempDir dir;
  const Runtime gpu(make_cuda_device());
  EngineOptions offloading = stateful_options();
  offloading.offload_optimizer = true;

  Run first(gpu);
  first.train_to(2);
  const std::string state = first.fingerprint(dir.path());
  Run on_cpu;
  Run offloaded(gpu, offloading);
  Run last(gpu);
  for (Run* run : {&on_cpu, &offloaded, &last}) {
    run->engine.load(dir.path());
    CHECK(run->fingerprint(dir.path()) == state);
  }

  const double loss = first.step().loss;
  CHECK(offloaded.step().loss == loss);
  CHECK(last.step().loss == loss);
  CHECK(last.fingerprint(dir.path()) == first.fingerprint(dir.path()));
}

}  // namespace
}  // namespace fp8train::test
