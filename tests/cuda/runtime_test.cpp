// The mock of the CUDA runtime keeps the real one's rules, and exposes code that counts on more.
#include <stdexcept>

#include "rig.hpp"
#include "support/catch.hpp"

namespace fp8train::emulator {
namespace {

using cuda::check;
using test::Rig;

enum class Hazard : std::uint8_t { ReadTooSoon, OverwriteTooSoon };

/// One stream fills a value with 1 or 2, and another copies it. Returns whether the copy has the value that it should.
bool hands_over(const MachineOptions& options, Hazard hazard, bool wait) {
  const Rig rig(options);
  cudaStream_t first = Rig::new_stream();
  cudaStream_t second = rig.context.stream;
  char* value = Rig::allocate<char>(2);
  char* copy = value + 1;
  const auto fill = [&](cudaStream_t stream, int with) { check(cudaMemsetAsync(value, with, 1, stream), "fill"); };
  const auto take = [&](cudaStream_t stream) {
    check(cudaMemcpyAsync(copy, value, 1, cudaMemcpyDeviceToDevice, stream), "copy");
  };
  cudaEvent_t done = nullptr;
  check(cudaEventCreate(&done), "make an event");

  fill(first, 1);
  if (hazard == Hazard::OverwriteTooSoon) take(first);
  check(cudaEventRecord(done, first), "record");
  if (wait) check(cudaStreamWaitEvent(second, done), "wait");
  hazard == Hazard::ReadTooSoon ? take(second) : fill(second, 2);
  rig.finish();
  check(cudaDeviceSynchronize(), "finish");
  return rig.read(copy, 1).front() == 1;
}

TEST_CASE("a missing stream wait gives a wrong result") {
  CHECK_FALSE(hands_over({.timing = Timing::Late}, Hazard::ReadTooSoon, false));
  CHECK(hands_over({.timing = Timing::Early}, Hazard::ReadTooSoon, false));

  constexpr int kSeeds = 60;
  for (const Hazard hazard : {Hazard::ReadTooSoon, Hazard::OverwriteTooSoon}) {
    int lucky = 0;
    for (std::uint64_t seed = 1; seed <= kSeeds; ++seed) {
      lucky += hands_over({.timing = Timing::Random, .seed = seed}, hazard, false);
      for (const Timing timing : {Timing::Late, Timing::Early, Timing::Random}) {
        CHECK(hands_over({.timing = timing, .seed = seed}, hazard, true));
      }
    }
    CHECK(lucky > 0);
    CHECK(lucky < kSeeds);
  }
}

TEST_CASE("a copy reads pinned memory when it runs and pageable memory at once") {
  const Rig rig;
  void* memory = nullptr;
  check(cudaMallocHost(&memory, 1), "pin");
  char& pinned = *static_cast<char*>(memory);
  char pageable = pinned = 1;
  char* device = Rig::allocate<char>(2);
  check(cudaMemcpyAsync(device, &pinned, 1, cudaMemcpyHostToDevice, rig.context.stream), "copy");
  CHECK(rig.machine.counters().host_waits == 0);
  check(cudaMemcpyAsync(device + 1, &pageable, 1, cudaMemcpyHostToDevice, rig.context.stream), "copy");
  CHECK(rig.machine.counters().host_waits == 1);
  pageable = pinned = 2;
  CHECK(rig.read(device, 2) == std::vector<char>{2, 1});
}

TEST_CASE("only blocking streams wait for the default stream") {
  const Rig rig;
  bool ran = false;
  check(enqueue(nullptr, "mark", [&] { ran = true; }), "queue");
  check(enqueue(rig.context.stream, "nothing", [] {}), "queue");
  rig.finish();
  CHECK_FALSE(ran);
  cudaStream_t blocking = Rig::new_stream(cudaStreamDefault);
  check(enqueue(blocking, "nothing", [] {}), "queue");
  CHECK(cudaStreamQuery(blocking) == cudaErrorNotReady);
  while (cudaStreamQuery(blocking) == cudaErrorNotReady) continue;
  CHECK(ran);
}

TEST_CASE("a fault in queued work fails every later call") {
  const Rig rig;
  check(enqueue(rig.context.stream, "matmul", [] { throw std::runtime_error("bad operand"); }), "queue");
  CHECK_THROWS_WITH(rig.finish(), mentions("matmul: bad operand") && mentions("cudaErrorLaunchFailure"));
  CHECK_THROWS_WITH(Rig::allocate<char>(1), mentions("bad operand"));
  CHECK(rig.machine.first_fault() == "matmul: bad operand");
}

TEST_CASE("arguments that the runtime documents as invalid are refused") {
  const Rig rig({.gpus = {{.memory_bytes = 1000}, {}}});
  cudaStream_t stream = rig.context.stream;
  char* device = Rig::allocate<char>(600);
  std::array<char, 8> host{};
  void* more = nullptr;
  CHECK(cudaMalloc(&more, 600) == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(cudaMemcpyAsync(device, host.data(), 8, cudaMemcpyDeviceToHost, stream) == cudaErrorInvalidValue);
  CHECK(cudaMemcpyAsync(device + 593, host.data(), 8, cudaMemcpyHostToDevice, stream) == cudaErrorInvalidValue);
  CHECK(cudaMemcpyAsync(device + 4, device, 8, cudaMemcpyDeviceToDevice, stream) == cudaErrorInvalidValue);
  CHECK(cudaMemsetAsync(host.data(), 0, 8, stream) == cudaErrorInvalidValue);
  CHECK(cudaFree(device + 1) == cudaErrorInvalidValue);
  CHECK(cudaFreeHost(device) == cudaErrorInvalidValue);
  CHECK(cudaFree(device) == cudaSuccess);
  CHECK(cudaFree(device) == cudaErrorInvalidValue);
  CHECK(rig.machine.counters().allocations == 1);
  CHECK(rig.machine.counters().live_allocations == 0);

  CHECK(cudaSetDevice(2) == cudaErrorInvalidDevice);
  CHECK(cudaSetDevice(1) == cudaSuccess);
  CHECK(enqueue(stream, "nothing", [] {}) == cudaErrorInvalidResourceHandle);
  CHECK(cudaStreamDestroy(stream) == cudaSuccess);
  CHECK(cudaStreamSynchronize(stream) == cudaErrorInvalidResourceHandle);
}

TEST_CASE("without a driver or a GPU the count of devices stays unwritten") {
  int count = -1;
  const auto count_on = [&](const MachineOptions& options) {
    const Machine machine(options);
    return cudaGetDeviceCount(&count);
  };
  CHECK(cudaGetDeviceCount(&count) == cudaErrorInsufficientDriver);
  CHECK(count_on({.driver_version = 0}) == cudaErrorInsufficientDriver);
  CHECK(count_on({.driver_version = CUDART_VERSION - 1000}) == cudaErrorInsufficientDriver);
  CHECK(count_on({.gpus = {}}) == cudaErrorNoDevice);
  CHECK(count == -1);
}

}  // namespace
}  // namespace fp8train::emulator
