// The harness can fail: each test plants a fault in a kernel or its launch, beside the correct form where there is one.
#include <numeric>

#include "backend/cuda/cuda_backend.hpp"
#include "emulator/sanitizer.hpp"
#include "fp8train/tensor.hpp"
#include "kernels/cuda/launch.cuh"
#include "rig.hpp"
#include "support/catch.hpp"

namespace fp8train::cuda {
namespace {

using test::failure_of;
using test::Rig;

constexpr int kThreads = 64;
constexpr int kSeeds = 20;

enum class Barrier : std::uint8_t { None, Warp, Block };

/// Each thread reads what the thread `distance` away wrote.
__global__ void swap_values(Barrier barrier, int distance, int* out) {
  __shared__ int values[kThreads];
  const int me = static_cast<int>(threadIdx.x);
  values[me] = me ^ distance;
  if (barrier == Barrier::Warp) __syncwarp();
  if (barrier == Barrier::Block) __syncthreads();
  out[me] = values[me ^ distance];
}

int wrong_runs(Barrier barrier, int distance) {
  std::vector<int> expected(kThreads);
  std::iota(expected.begin(), expected.end(), 0);
  int wrong = 0;
  for (std::uint64_t seed = 1; seed <= kSeeds; ++seed) {
    const Rig rig({.seed = seed});
    int* out = Rig::allocate<int>(kThreads);
    launch(rig.context, {.grid = 1, .block = kThreads}, swap_values, barrier, distance, out);
    wrong += rig.read(out, kThreads) != expected;
  }
  return wrong;
}

TEST_CASE("a missing barrier gives a wrong result under every seed") {
  CHECK(wrong_runs(Barrier::Block, kWarpSize) == 0);
  CHECK(wrong_runs(Barrier::Warp, kWarpSize) == kSeeds);
  CHECK(wrong_runs(Barrier::Warp, 1) == 0);
  CHECK(wrong_runs(Barrier::None, 1) == kSeeds);
}

__global__ void return_before_barrier() {
  if (threadIdx.x >= 40) return;
  __syncthreads();
}

__global__ void wait_at_two_barriers() {
  if (threadIdx.x < kWarpSize) {  // NOLINT(bugprone-branch-clone)
    __syncthreads();
  } else {
    __syncthreads();
  }
}

__global__ void shuffle_in_branch() {
  if (threadIdx.x % 2 == 0) __shfl_xor_sync(kFullWarp, 1, 1);
}

__global__ void shuffle_with_half_a_mask() { __shfl_xor_sync(0xffff, 1, 1); }

void run_alone(void (*kernel)()) {
  const Rig rig;
  launch(rig.context, {.grid = 1, .block = kThreads}, kernel);
  rig.finish();
}

TEST_CASE("threads that part ways at a barrier or a shuffle are reported") {
  CHECK_THROWS_WITH(run_alone(return_before_barrier),
                    mentions("kernel return_before_barrier") && mentions("only 40 of 64 threads reach the barrier"));
  CHECK_THROWS_WITH(run_alone(wait_at_two_barriers), mentions("different barriers"));
  CHECK_THROWS_WITH(run_alone(shuffle_in_branch), mentions("0x55555555 of its warp reach __shfl_xor_sync"));
  CHECK_THROWS_WITH(run_alone(shuffle_with_half_a_mask), mentions("not the whole warp"));
  CHECK(wrong_runs(Barrier::Block, 1) == 0);  // Nothing of the abandoned blocks is left.
}

enum class Access : std::uint8_t { ReadGlobal, WriteGlobal, ReadVector, StaticShared, DynamicShared };

__global__ void touch(Access access, float* data, int index) {
  __shared__ float array[kThreads];
  if (access == Access::ReadGlobal) data[0] = data[index];
  if (access == Access::WriteGlobal) data[index] = 1;
  if (access == Access::ReadVector) *reinterpret_cast<float4*>(data) = *reinterpret_cast<const float4*>(data + index);
  if (access == Access::StaticShared) data[0] = array[index], array[0] = 1;
  if (access == Access::DynamicShared) dynamic_shared<float>()[index] = 1;
}

std::string failure_of_access(Access access, int size, int index) {
  return failure_of([=] {
    const Rig rig;
    launch(rig.context, {.grid = 1, .block = 1, .shared_bytes = size * std::int64_t{sizeof(float)}}, touch, access,
           Rig::allocate<float>(size), index);
    rig.finish();
  });
}

#ifdef FP8TRAIN_ASAN  // The sanitizers get there first, and have their own words.
constexpr const char* kNearMiss = "use-after-poison";
constexpr const char* kBadIndex = "out of bounds";
#else
constexpr const char* kNearMiss = "wrote outside an allocation";
constexpr const char* kBadIndex = "indexed outside an array";
#endif

TEST_CASE("an overrun of device memory is caught") {
  CHECK(failure_of_access(Access::WriteGlobal, 64, 63).empty());
  CHECK_THAT(failure_of_access(Access::WriteGlobal, 64, 64), mentions("reached outside an allocation"));
  CHECK_THAT(failure_of_access(Access::ReadGlobal, 64, 64), mentions("reached outside an allocation"));
  CHECK_THAT(failure_of_access(Access::WriteGlobal, 61, 61), mentions(kNearMiss));
  CHECK_THAT(failure_of_access(Access::WriteGlobal, 61, -1), mentions(kNearMiss));
}

TEST_CASE("an overrun of shared memory is caught") {
  CHECK(failure_of_access(Access::StaticShared, kThreads, kThreads - 1).empty());
  CHECK_THAT(failure_of_access(Access::StaticShared, kThreads, kThreads), mentions(kBadIndex));
  CHECK(failure_of_access(Access::DynamicShared, kThreads, kThreads - 1).empty());
  CHECK_THAT(failure_of_access(Access::DynamicShared, kThreads, kThreads), mentions("not its own"));
}

TEST_CASE("a misaligned vector access is caught") {
  CHECK(failure_of_access(Access::ReadVector, 64, 4).empty());
  CHECK_THAT(failure_of_access(Access::ReadVector, 64, 2), mentions("misaligned"));
}

TEST_CASE("host code that touches device memory is caught") {
  const auto peek = [] {
    const Rig rig;
    volatile float* data = Rig::allocate<float>(1);
    launch(rig.context, {.grid = 1, .block = 1}, touch, Access::WriteGlobal, const_cast<float*>(data), 0);
    rig.finish();
    *data = 2;
  };
  CHECK_THAT(failure_of(peek), mentions("Host code touched device memory"));
}

TEST_CASE("a launch beyond the limits of the GPU is refused") {
  constexpr std::int64_t kKibibyte = 1024;
  const Rig rig({.gpus = {{.capability = 89}}});
  auto* data = Rig::allocate<float>(1);
  const auto start = [&](const Launch& shape) { launch(rig.context, shape, touch, Access::WriteGlobal, data, 0); };
  CHECK_THROWS_WITH(start({.grid = {1, 65536}, .block = 1}), mentions("grid") && mentions("kernel_faults_test.cu:"));
  CHECK_THROWS_WITH(start({.grid = (std::int64_t{1} << 32) + 1, .block = 1}), mentions("grid"));
  CHECK_THROWS_WITH(start({.grid = 1, .block = {33, 32}}), mentions("1024 threads"));
  CHECK_THROWS_WITH(start({.grid = 1, .block = 1, .shared_bytes = 99 * kKibibyte}), mentions("shared memory"));
  float on_host = 0;
  CHECK_THROWS_WITH(launch(rig.context, {.grid = 1, .block = 1}, touch, Access::WriteGlobal, &on_host, 0),
                    mentions("cannot reach"));
  start({.grid = 0, .block = 1});
  CHECK(rig.machine.counters().launches == 0);
  start({.grid = 1, .block = 1, .shared_bytes = 98 * kKibibyte});
  CHECK(rig.read(data, 1).front() == 1);
}

TEST_CASE("a smaller launch leaves a kernel's limit on shared memory, which a graph may need") {
  constexpr int kLarger = 80 << 10;
  const Rig rig;
  auto* data = Rig::allocate<float>(1);
  for (const int bytes : {kLarger, 60 << 10}) {
    launch(rig.context, {.grid = 1, .block = 1, .shared_bytes = bytes}, touch, Access::WriteGlobal, data, 0);
  }
  cudaFuncAttributes attributes{};
  REQUIRE(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(touch)) == cudaSuccess);
  CHECK(attributes.maxDynamicSharedSizeBytes == kLarger);
}

// ---- The harness sees the bounds of tensors too, though the pool cuts many from one allocation.

constexpr int kSize = 64;

__global__ void copy_element(float* data, int to, int from) { data[to] = from < 0 ? 1 : data[from]; }

/// Drops the tensor while the kernel is still queued, as the backend's callers do.
std::string failure_of_copy(int to, int from) {
  return failure_of([=] {
    const Rig rig;
    const Device device = make_cuda_device();
    launch(rig.context, {.grid = 1, .block = 1}, copy_element, Tensor::empty(device, {kSize}, DType::F32).data<float>(),
           to, from);
    rig.finish();
  });
}

TEST_CASE("an overrun of a tensor is caught") {
  CHECK(failure_of_copy(kSize - 1, -1).empty());
#ifdef FP8TRAIN_ASAN
  CHECK_THAT(failure_of_copy(kSize, -1), mentions("use-after-poison"));
  CHECK_THAT(failure_of_copy(0, kSize), mentions("use-after-poison"));
#else
  CHECK_THAT(failure_of_copy(kSize, -1), mentions("kernel copy_element: it wrote past the end of a tensor"));
#endif
}

TEST_CASE("a tensor that reuses the memory of another starts as NaN") {
  const emulator::Machine machine;
  const Device device = make_cuda_device();
  const void* address = Tensor::zeros(device, {1}, DType::F32).data();
  const Tensor fresh = Tensor::empty(device, {1}, DType::F32);
  REQUIRE(fresh.data() == address);
  CHECK(std::isnan(fresh.item()));
}

}  // namespace
}  // namespace fp8train::cuda
