// The mock's captures and graphs keep the real runtime's rules, and expose what a graph has frozen.
#include "rig.hpp"
#include "support/catch.hpp"

namespace fp8train::emulator {
namespace {

using cuda::check;

struct CaptureRig : test::Rig {
  cudaGraph_t captured(const std::function<void()>& calls) const {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin");
    calls();
    check(cudaStreamEndCapture(stream, &graph), "end");
    return graph;
  }

  cudaGraphExec_t instantiated(const std::function<void()>& calls) const {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiateWithFlags(&executable, captured(calls), 0), "instantiate");
    return executable;
  }

  void fill(int index, int value, std::size_t count = 1) const {
    check(cudaMemsetAsync(bytes + index, value, count, stream), "fill");
  }

  cudaStream_t stream = context.stream;
  char* bytes = allocate<char>(3);
};

TEST_CASE("a graph runs only when launched and with the arguments of its capture") {
  const CaptureRig rig;
  rig.fill(0, 0, 3);
  int index = 0;
  const auto calls = [&] { rig.fill(index, index + 1); };
  cudaGraphExec_t executable = rig.instantiated(calls);
  CHECK(rig.read(rig.bytes, 3) == std::vector<char>{0, 0, 0});

  index = 2;
  check(cudaGraphLaunch(executable, rig.stream), "launch");
  CHECK(rig.read(rig.bytes, 3) == std::vector<char>{1, 0, 0});

  rig.fill(0, 0);
  check(cudaGraphLaunch(executable, rig.stream), "launch");
  check(cudaGraphExecDestroy(executable), "destroy");
  CHECK(rig.read(rig.bytes, 3) == std::vector<char>{1, 0, 0});
  CHECK(cudaGraphLaunch(executable, rig.stream) == cudaErrorInvalidValue);
}

TEST_CASE("a call that a capture forbids invalidates it") {
  const CaptureRig rig;
  cudaGraphExec_t executable = rig.instantiated([&] { rig.fill(0, 1); });
  char pageable = 0;
  void* memory = nullptr;
  const std::vector<std::function<cudaError_t()>> forbidden{
      [&] { return cudaStreamSynchronize(rig.stream); },
      [&] { return cudaStreamQuery(rig.stream); },
      [&] { return cudaDeviceSynchronize(); },
      [&] { return cudaMalloc(&memory, 1); },
      [&] { return cudaFree(rig.bytes); },
      [&] { return cudaMemcpyAsync(&pageable, rig.bytes, 1, cudaMemcpyDeviceToHost, rig.stream); },
      [&] { return cudaGraphLaunch(executable, rig.stream); }};
  for (const auto& call : forbidden) {
    const auto calls = [&] {
      CHECK(call() == cudaErrorStreamCaptureUnsupported);
      CHECK(cudaMemsetAsync(rig.bytes, 0, 1, rig.stream) == cudaErrorStreamCaptureInvalidated);
    };
    CHECK_THROWS_WITH(rig.captured(calls), mentions("could not end") && mentions("invalidated"));
  }
  CHECK_NOTHROW(rig.finish());
  CHECK(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeRelaxed) == cudaErrorStreamCaptureUnsupported);
  check(cudaStreamBeginCapture(test::Rig::new_stream(cudaStreamDefault), cudaStreamCaptureModeRelaxed), "begin");
  CHECK(cudaMalloc(&memory, 1) == cudaSuccess);
  CHECK(cudaMemsetAsync(rig.bytes, 0, 1, nullptr) == cudaErrorStreamCaptureImplicit);
}

TEST_CASE("a graph over freed memory is refused") {
  const CaptureRig rig;
  cudaGraphExec_t executable = rig.instantiated([&] { rig.fill(0, 1); });
  check(cudaFree(rig.bytes), "free");
  CHECK_THROWS_WITH(check(cudaGraphLaunch(executable, rig.stream), "launch"), mentions("has been freed"));
}

}  // namespace
}  // namespace fp8train::emulator
