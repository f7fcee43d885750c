// A Runtime's check of a new GPU, through the real backend. tests/selftest has the rest of its decisions.
#include <cstdlib>
#include <functional>

#include "backend/backend.hpp"
#include "cublaslt/mock.hpp"
#include "diagnostics/selftest/result_cache.hpp"
#include "diagnostics/selftest/suites.hpp"
#include "emulator/machine.hpp"
#include "fp8train/error.hpp"
#include "own_cache_folder.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "trainer/runtime.hpp"

namespace fp8train {
namespace {

using test::OwnCacheFolder;

struct Log : trainer::Observer {
  void on_info(const std::string& message) override { infos += message; }
  void on_warning(const std::string& message) override { warnings += message; }

  std::string infos;
  std::string warnings;
};

bool is_fp8(const emulator::LtCall& call) { return call.a.is_fp8(); }

/// The type in which cuBLASLt is asked to multiply two matrices of `dtype`, if it is asked.
std::optional<cudaDataType> multiplied_in(const Device& device, emulator::LtWatch& watch, DType dtype) {
  const Tensor matrix =
      Tensor::zeros(device, {16, 16}, dtype, size_of(dtype) == 1 ? Scaling::PerTensor : Scaling::None);
  watch.matmuls.clear();
  backend_of(device).run(op::Matmul{.a = matrix, .b = matrix, .out = Tensor::zeros(device, {16, 16}, DType::F32)});
  return watch.matmuls.empty() ? std::nullopt : std::optional(watch.matmuls.front().a.type);
}

void trust_all_but_matmuls() {
  selftest::ResultCache results = selftest::ResultCache::of(probe_gpu().gpu.value());
  for (const selftest::Suite& suite : selftest::gpu_suites()) {
    if (!suite.family) results.record(suite.name, "");
  }
}

TEST_CASE("a first run passes the real kernels and replaces only the matmuls that fail") {
  const OwnCacheFolder cache;
  const emulator::Machine machine;
  emulator::LtWatch watch;
  watch.has_algorithm = [](const emulator::LtCall& call) { return call.a.type != CUDA_R_16F; };
  for (const bool first : {true, false}) {
    const std::int64_t launches = machine.counters().launches;
    Log log;
    const Runtime runtime = trainer::open_runtime({}, log);
    CHECK((machine.counters().launches > launches) == first);
    CHECK_THAT(log.warnings, mentions("using the plain kernel for fp16") && mentions("cuBLASLt has no algorithm"));
    CHECK(runtime.warnings().size() == 1);
    CHECK_THAT(backend_of(runtime.device()).description(), mentions("GiB; slower fp16 matmuls)"));
    CHECK(runtime.device().peak_memory_bytes() == 0);
    CHECK_FALSE(multiplied_in(runtime.device(), watch, DType::F16));
    CHECK(multiplied_in(runtime.device(), watch, DType::BF16) == CUDA_R_16BF);
    CHECK(multiplied_in(runtime.device(), watch, DType::E4M3) == CUDA_R_8F_E4M3);
  }
}

TEST_CASE("FP8 matmuls that are wrong give way to cuBLASLt's BF16") {
  const OwnCacheFolder cache;
  const emulator::Machine machine({.gpus = {{.capability = 100}}});
  trust_all_but_matmuls();
  emulator::LtWatch watch;
  watch.miscomputes = is_fp8;
  const Runtime runtime;
  REQUIRE(runtime.warnings().size() == 3);
  CHECK_THAT(runtime.warnings()[0], mentions("using BF16 for fp8 matmuls"));
  CHECK_THAT(runtime.warnings()[1], mentions("using BF16 for blockwise fp8 matmuls"));
  CHECK_THAT(runtime.warnings()[2], mentions("using BF16 for mxfp8 matmuls"));
  CHECK(multiplied_in(runtime.device(), watch, DType::E4M3) == CUDA_R_16BF);
}

TEST_CASE("without an FP8 algorithm a run falls back, and the selftest fails") {
  const OwnCacheFolder cache;
  const emulator::Machine machine({.gpus = {{.capability = 120}}});
  trust_all_but_matmuls();
  emulator::LtWatch watch;
  watch.has_algorithm = std::not_fn(is_fp8);
  const Runtime runtime;
  CHECK(multiplied_in(runtime.device(), watch, DType::E4M3) == CUDA_R_16BF);
  CHECK_THAT(backend_of(runtime.device()).take_warnings().at(0), mentions("no FP8 algorithm"));

  for (const selftest::Suite& suite : selftest::kFastMatmuls) {
    const selftest::SuiteResult result = run_suite(suite, make_cuda_device(), {.short_form = true});
    CHECK(result.cases > 0);
    REQUIRE(result.failures.empty() == (suite.family < MatmulFamily::Fp8));
    if (!result.failures.empty()) CHECK_THAT(result.failures.front().problem, mentions("no FP8 algorithm"));
  }
}

TEST_CASE("a variable switches graphs off together with their check") {
  const OwnCacheFolder cache;
  const emulator::Machine machine;
  selftest::ResultCache results = selftest::ResultCache::of(probe_gpu().gpu.value());
  for (const selftest::Suite& suite : selftest::gpu_suites()) {
    if (suite.name != selftest::kGraphs.name) results.record(suite.name, "");
  }
  const auto description = [] { return backend_of(Runtime().device()).description(); };
  setenv("FP8TRAIN_CUDA_GRAPHS", "0", 1);
  CHECK_THAT(description(), mentions("no CUDA graphs"));
  CHECK(machine.counters().launches == 0);
  setenv("FP8TRAIN_CUDA_GRAPHS", "no", 1);
  CHECK_THROWS_AS(description(), InputError);
  unsetenv("FP8TRAIN_CUDA_GRAPHS");
  CHECK_THAT(description(), !mentions("no CUDA graphs"));
  CHECK(machine.counters().graph_launches > 0);
}

TEST_CASE("another card or driver has results of its own") {
  const OwnCacheFolder cache;
  const GpuInfo gpu{.name = "GPU", .uuid = "01", .capability = 90, .driver_version = 13000};
  selftest::ResultCache::of(gpu).record("suite", "");
  CHECK(selftest::ResultCache::of(gpu).find("suite"));
  CHECK(selftest::ResultCache::of(gpu).file().parent_path() == cache.path() / "fp8train/selftest");
  CHECK_FALSE(selftest::ResultCache::of({.name = "GPU", .uuid = "02", .capability = 90, .driver_version = 13000})
                  .find("suite"));
  CHECK_FALSE(selftest::ResultCache::of({.name = "GPU", .uuid = "01", .capability = 90, .driver_version = 13010})
                  .find("suite"));
}

TEST_CASE("the log says why auto takes the CPU") {
  Log log;
  trainer::open_runtime({.device = "cpu"}, log);
  CHECK(log.infos.empty());
  CHECK(trainer::open_runtime({}, log).device().name() == "cpu");
  CHECK_THAT(log.infos, mentions("no NVIDIA driver"));
}

}  // namespace
}  // namespace fp8train
