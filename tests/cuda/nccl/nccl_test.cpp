// The NCCL communicator against the mock, on three ranks.
#include <mpi.h>

#include <cstdlib>

#include "backend/backend.hpp"
#include "backend/cpu/cpu_backend.hpp"
#include "backend/cuda/stream.hpp"
#include "comm/job.hpp"
#include "comm/nccl_communicator.hpp"
#include "diagnostics/selftest/result_cache.hpp"
#include "diagnostics/selftest/suites.hpp"
#include "emulator/machine.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "tests/comm/contract.hpp"

namespace fp8train::test {
namespace {

using emulator::Machine;
using emulator::Timing;

int my_rank() { return find_launch().rank; }

/// This rank's own GPU, which skips the first run's check. The ranks are a copy of the world, which a failure would
/// end.
struct OnGpu {
  explicit OnGpu(Timing timing = Timing::Late, std::uint64_t seed = 1)
      : machine({.gpus = {{.serial = my_rank()}}, .timing = timing, .seed = seed + my_rank()}) {}

  Machine machine;
  Device gpu = make_cuda_device();
  std::shared_ptr<MpiCommunicator> started = join_ranks();
  MPI_Comm world = MPI_COMM_WORLD;
  Runtime runtime{
      gpu, make_nccl_communicator(join_ranks({.timeout = 120, .adopted = static_cast<const void*>(&world)}), gpu)};
  Communicator& ranks = *runtime.communicator();
  int next = (my_rank() + 1) % 3;
  int previous = (my_rank() + 2) % 3;
};

void check_contract(const Runtime& runtime) {
  check_exchange(runtime, 50'000);
  check_gather(runtime);
  check_maximize(runtime);
  check_lifetimes(runtime);
}

/// A Runtime as users make it, on GPUs whose first run has passed.
Runtime open(const RuntimeOptions& options = {}) {
  static const TempDir cache;
  setenv("XDG_CACHE_HOME", cache.path().c_str(), 1);
  for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
    selftest::ResultCache results = selftest::ResultCache::of(probe_gpu(ordinal).gpu.value_or(GpuInfo()));
    for (const selftest::Suite& suite : selftest::gpu_suites()) results.record(suite.name, "");
  }
  return Runtime(options);
}

TEST_CASE("NCCL moves tensors whenever the streams run") {
  check_contract(OnGpu(Timing::Late).runtime);
  check_contract(OnGpu(Timing::Early).runtime);
  check_contract(OnGpu(my_rank() == 0 ? Timing::Early : Timing::Late).runtime);
  for (const std::uint64_t seed : {10, 20, 30}) check_contract(OnGpu(Timing::Random, seed).runtime);
}

TEST_CASE("MPI moves a GPU's tensors too") {
  const Machine machine;
  check_contract({make_cuda_device(), join_ranks({.timeout = 120})});
}

TEST_CASE("a transfer starts behind queued work, and the host waits for neither") {
  const OnGpu on;
  const Tensor sent = pattern(on.gpu, 100, my_rank());
  const Tensor received = Tensor::empty(on.gpu, {100}, DType::I32);
  const std::int64_t waits = on.machine.counters().host_waits;
  on.ranks.all_to_all({{{on.next, sent}}}, {{{on.previous, received}}})->wait();
  CHECK(on.machine.counters().host_waits == waits);
  on.runtime.sum(0);
  CHECK(holds_pattern(received, on.previous));
}

TEST_CASE("the mock shows a missing wait") {
  const OnGpu on;
  const Tensor received = Tensor::zeros(on.gpu, {100}, DType::I32);
  const auto transfer = on.ranks.all_to_all({{{on.next, pattern(on.gpu, 100, 1)}}}, {{{on.previous, received}}});
  CHECK_FALSE(holds_pattern(received, 1));
  on.runtime.sum(0);
  transfer->wait();
  CHECK(holds_pattern(received, 1));
}

TEST_CASE("the mock shows ranks that differ in order or size") {
  const OnGpu on;
  const Tensor tensor = Tensor::zeros(on.gpu, {8}, DType::I32);
  std::vector<Message> pieces = {{0, tensor.slice(0, 4)}, {1, tensor.slice(4, 8)}};
  const bool in_order = GENERATE(false, true);
  if (my_rank() == 2 && in_order) pieces.back().tensor = tensor.slice(4, 7);
  if (my_rank() == 2 && !in_order) std::swap(pieces.front(), pieces.back());
  const auto transfer = on.ranks.all_gather_tensors(pieces);
  on.runtime.sum(0);
  CHECK_THROWS_WITH((transfer->wait(), holds_pattern(tensor, 0)), mentions("the ranks disagree"));
}

TEST_CASE("a failure of NCCL is thrown by all later calls and waits") {
  const OnGpu on;
  const Tensor tensor = Tensor::zeros(on.gpu, {8}, DType::F32);
  CHECK_THROWS_WITH(on.ranks.all_gather_tensors({{{0, pattern(make_cpu_device(), 1, 0)}}}),
                    mentions("not on this rank's GPU"));
  CHECK_THROWS_WITH(on.ranks.all_gather_tensors({{{0, tensor}, {1, tensor}}}), mentions("NCCL failed on rank"));
  CHECK_THROWS_WITH(on.runtime.sum(0), mentions("writes what another of its group uses"));
  CHECK_THROWS_WITH(tensor.to_floats(), mentions("writes what another of its group uses"));
}

TEST_CASE("each rank takes the GPU of its place on the node") {
  const Machine machine({.gpus = {{.name = "A"}, {.name = "B"}, {.name = "C"}, {.name = "D"}}});
  const Runtime runtime = open({.threads = 5});
  CHECK_THAT(backend_of(runtime.device()).description(), mentions(std::string("(") + "ABC"[my_rank()]));
  CHECK_THAT(runtime.communicator()->description(), mentions("NCCL 2."));
  CHECK(backend_of(runtime.device()).host_threads() == 5);
  check_gather(runtime);
}

TEST_CASE("a launcher may show each rank only its own GPU") {
  const Machine machine({.gpus = {{.serial = my_rank()}}});
  check_gather(open());
}

TEST_CASE("ranks may not share a GPU") {
  const Machine machine({.gpus = {{}, {}}});
  CHECK_THROWS_WITH(open(), mentions("rank 0 (") && mentions("rank 2 (") && mentions("would share a GPU"));
}

TEST_CASE("ranks may not mix GPUs and CPUs") {
  const Machine machine({.gpus = std::vector<emulator::Gpu>(my_rank() == 1 ? 0 : 3)});
  CHECK_THROWS_WITH(open(), mentions("would use a GPU and rank 1 (") && mentions("the CPU"));
  CHECK_THROWS_WITH(open({.device = "cuda"}), mentions("rank 1: device: cannot use 'cuda'"));
}

TEST_CASE("a host program's stream orders its work with the library's, on its GPU") {
  const Machine machine({.gpus = {{}, {}, {}}});
  cudaSetDevice(2 - my_rank());
  const cuda::OwnedStream stream = cuda::make_stream();
  {
    const Runtime runtime = open({.cuda_stream = stream.get()});
    CHECK(cuda::stream_of(runtime.device()).gpu() == 2 - my_rank());
    const Tensor tensor = Tensor::zeros(runtime.device(), {1}, DType::F32);
    emulator::enqueue(stream.get(), "the host's kernel",
                      [value = tensor.data<float>()] { *value += 1.0F + static_cast<float>(my_rank()); });
    runtime.communicator()->all_reduce_max(tensor);
    CHECK(tensor.item() == 3);
  }
  CHECK(cudaStreamSynchronize(stream.get()) == cudaSuccess);
  CHECK_THROWS_WITH(open({.device = "cpu", .cuda_stream = stream.get()}), mentions("cuda_stream"));
}

}  // namespace
}  // namespace fp8train::test
