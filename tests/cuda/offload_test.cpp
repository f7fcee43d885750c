// Streaming from pinned memory, on a GPU whose streams take every order that their events allow.
#include "backend/backend.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/stream.hpp"
#include "backend/host_link.hpp"
#include "emulator/machine.hpp"
#include "engine/checkpoint/runs.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::test {
namespace {

using emulator::Timing;

EngineOptions offloading_all(EngineOptions options) {
  options.offload_optimizer = options.offload_param = options.activation_offloading = true;
  return options;
}

std::string state_after_training(const EngineOptions& options, const emulator::MachineOptions& on) {
  const emulator::Machine machine(on);
  const TempDir dir;
  Run run(Runtime(make_cuda_device()), options);
  run.train_to(3);  // Graphs are made of launches that repeat.
  return run.fingerprint(dir.path());
}

TEST_CASE("offloading changes no bit however late the streams work") {
  const EngineOptions options = stateful_options(GENERATE(OptLevel::O2, OptLevel::O3));
  const std::string expected = state_after_training(options, {.timing = Timing::Early});
  CHECK(state_after_training(offloading_all(options), {.timing = Timing::Late}) == expected);
  CHECK(state_after_training(offloading_all(options), {.timing = Timing::Random, .seed = 3}) == expected);
}

TEST_CASE("an offloaded step makes the host wait once and pins nothing new") {
  const emulator::Machine machine;
  Run run(Runtime(make_cuda_device()), offloading_all(stateful_options(OptLevel::O3)));
  run.train_to(2);
  const emulator::Counters before = machine.counters();
  run.step();
  CHECK(machine.counters().host_waits - before.host_waits == 1);
  CHECK(machine.counters().allocations == before.allocations);
}

TEST_CASE("a load sees the stores before it whether they cover it or only a part") {
  const emulator::Machine machine({.timing = GENERATE(Timing::Late, Timing::Early)});
  const Device gpu = make_cuda_device();
  HostLink link(gpu);
  const Tensor stored = Tensor::zeros(link.host(), {4}, DType::F32);
  const auto on_gpu = [&](const std::vector<float>& values) {
    return Tensor::from_host(gpu, {std::ssize(values)}, values);
  };
  link.store(on_gpu({1, 2, 3}), stored.slice(0, 3));
  link.store(on_gpu({4}), stored.slice(2, 3));
  CHECK(link.load(stored.slice(1, 2)).get().to_floats() == std::vector<float>{2});
  CHECK(link.load(stored.slice(1, 4)).get().to_floats() == std::vector<float>{2, 4, 0});
  link.store(on_gpu({5}), stored.slice(3, 4));
  CHECK(stored.to_floats() == std::vector<float>{1, 2, 4, 5});
}

TEST_CASE("a host that will not pin the state says so when the Engine is built") {
  const emulator::Machine machine({.pinned_bytes = 2 * cuda::Stream::kBufferBytes});  // For uploads alone.
  const Runtime gpu(make_cuda_device());
  CHECK_THROWS_AS(Run(gpu, offloading_all(stateful_options())), OutOfMemoryError);
  CHECK_THROWS_WITH(Run(gpu, offloading_all(stateful_options())), mentions("out of host memory"));
  CHECK_NOTHROW(Run(gpu).step());
}

}  // namespace
}  // namespace fp8train::test
