// Finding and opening a GPU, and moving bytes to and from it.
#include "backend/backend.hpp"

#include <numeric>

#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/stream.hpp"
#include "emulator/machine.hpp"
#include "engine/runtime_info.hpp"
#include "fp8train/error.hpp"
#include "fp8train/runtime.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

using emulator::Machine;
using emulator::Timing;

void check_no_gpu(const emulator::MachineOptions& options, const std::string& cause) {
  const Machine machine(options);
  CHECK(Runtime().device().name() == "cpu");
  CHECK_THROWS_AS(Runtime({.device = "cuda"}), InputError);
  CHECK_THROWS_WITH(Runtime({.device = "cuda"}), mentions(cause) && mentions("use 'cpu'"));
  CHECK(machine.counters().allocations == 0);
}

TEST_CASE("without a usable GPU auto takes the CPU and cuda gives the cause") {
  check_no_gpu({.driver_version = 0}, "no NVIDIA driver is installed");
  check_no_gpu({.driver_version = 11040}, "runs CUDA 11.4 at most");
  check_no_gpu({.gpus = {}}, "finds no GPU");
  check_no_gpu({.gpus = {{.capability = 75, .name = "Old Card"}}}, "the Old Card is sm_75");
  check_no_gpu({.gpus = {{.capability = 110}}}, "kernels only for sm_80, sm_89, sm_90, sm_100, sm_120, compute_120");
}

TEST_CASE("the probe describes a GPU without opening it") {
  const Machine machine({.gpus = {{}, {.capability = 120, .memory_bytes = 1 << 30, .name = "Second"}}});
  const GpuInfo gpu = probe_gpu(1).gpu.value();
  CHECK(gpu.name == "Second");
  CHECK(gpu.capability == 120);
  CHECK(gpu.memory_bytes == 1 << 30);
  CHECK_THAT(probe_gpu(2).problem, mentions("no GPU 2"));
  CHECK(machine.counters().allocations == 0);
  CHECK_THAT(build_info(), mentions("backends: cpu, cuda") && mentions("cuda kernels: CUDA "));
}

TEST_CASE("uploads do not wait and keep their own copy of the bytes") {
  const Machine machine;
  const Device device = make_cuda_device();
  const std::int64_t waits = machine.counters().host_waits;
  std::vector<Tensor> tensors;
  for (float value = 0; tensors.size() < 100; ++value) {
    tensors.push_back(Tensor::from_host(device, {1}, std::vector{value}));
  }
  CHECK(machine.counters().host_waits == waits);
  for (std::size_t i = 0; i < tensors.size(); ++i) REQUIRE(tensors[i].item() == static_cast<double>(i));
}

TEST_CASE("a transfer that is larger than the pinned buffers arrives whole") {
  const Machine machine({.timing = GENERATE(Timing::Late, Timing::Random)});
  const Device device = make_cuda_device();
  std::vector<std::int32_t> sent(3 * cuda::Stream::kBufferBytes / sizeof(std::int32_t) + 5);
  std::iota(sent.begin(), sent.end(), 1);
  const Tensor first = Tensor::from_host(device, {1}, std::vector{-1.0F});
  std::vector<std::int32_t> received(sent.size());
  download(Tensor::from_host(device, {std::ssize(sent)}, sent), received.data());
  CHECK((received == sent));
  CHECK(first.item() == -1);
}

TEST_CASE("memory that shorter batches left behind serves a longer one") {
  const Machine machine({.gpus = {{.memory_bytes = 40 << 20}}});
  const Device device = make_cuda_device();
  for (const std::int64_t mebibytes : {12, 14, 30}) {
    CHECK_NOTHROW(Tensor::zeros(device, {mebibytes << 20}, DType::U8));
  }
  CHECK_THROWS_AS(Tensor::empty(device, {41 << 20}, DType::U8), OutOfMemoryError);
  CHECK(Tensor::from_host(device, {1}, std::vector{3.0F}).to(DType::BF16).item() == 3);
}

TEST_CASE("a device gives back all its memory even with work in the queue") {
  const Machine machine;
  {
    const Tensor matrix = Tensor::zeros(make_cuda_device(), {8, 8}, DType::F32);
    backend_of(matrix).run(op::Matmul{.a = matrix, .b = matrix, .out = empty_like(matrix)});
    CHECK(machine.counters().live_allocations > 0);
  }
  CHECK(machine.counters().live_allocations == 0);
  CHECK(machine.first_fault().empty());
}

}  // namespace
}  // namespace fp8train
