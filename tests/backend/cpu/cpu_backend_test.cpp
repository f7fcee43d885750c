#include "backend/cpu/cpu_backend.hpp"

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <thread>

#include "backend/backend.hpp"
#include "backend/cpu/resources.hpp"
#include "core/host_memory.hpp"
#include "fp8train/error.hpp"
#include "kernels/cpu/simd.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train {
namespace {

/// Sets FP8TRAIN_CPU_ISA until the end of the scope.
class ForcedIsa {
 public:
  explicit ForcedIsa(const std::string& name) {
    if (const char* before = std::getenv(kVariable)) before_ = before;
    setenv(kVariable, name.c_str(), 1);
  }
  ~ForcedIsa() { setenv(kVariable, before_.c_str(), 1); }

 private:
  static constexpr const char* kVariable = "FP8TRAIN_CPU_ISA";
  std::string before_;
};

std::string description_of(const CpuOptions& options) { return backend_of(make_cpu_device(options)).description(); }

TEST_CASE("the best instruction set is the default and the environment can force any other") {
  const ForcedIsa empty("");
  CHECK_THAT(description_of({}), mentions(std::string(to_string(supported_isas().back()))));
  for (const Isa isa : supported_isas()) {
    const std::string name(to_string(isa));
    const ForcedIsa forced(name);
    CHECK(description_of({.threads = 3}) == "cpu (" + name + ", 3 threads)");
    CHECK(description_of({.threads = 1, .isa = Isa::Portable}) == "cpu (portable, 1 thread)");
  }
}

TEST_CASE("an instruction set that is unknown or that the CPU lacks is refused with the choices") {
  const ForcedIsa forced(GENERATE("sse2", is_supported(Isa::Neon) ? "avx2" : "neon"));
  CHECK_THROWS_AS(make_cpu_device(), InputError);
  CHECK_THROWS_WITH(make_cpu_device(), mentions("FP8TRAIN_CPU_ISA") && mentions("one of: portable"));
}

TEST_CASE("a negative thread count is refused") { CHECK_THROWS_AS(make_cpu_device({.threads = -1}), InputError); }

TEST_CASE("the tightest quota of a cgroup and its ancestors limits the cores") {
  const test::TempDir root;
  CHECK_FALSE(cgroup_cores(root.path()).has_value());

  SECTION("v2") {
    root.write("proc/self/cgroup", "0::/jobs/mine\n");
    root.write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
    CHECK_FALSE(cgroup_cores(root.path()).has_value());
    root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
    root.write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
    CHECK(cgroup_cores(root.path()) == 3);
  }
  SECTION("v1 in a container that sees only its own group") {
    root.write("proc/self/cgroup", "5:cpuset:/docker/1\n4:cpu,cpuacct:/docker/1\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    CHECK_FALSE(cgroup_cores(root.path()).has_value());
    root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    CHECK(cgroup_cores(root.path()) == 1);
  }
}

TEST_CASE("the tightest limit of a cgroup and its ancestors limits the memory") {
  const test::TempDir root;
  SECTION("v2") {
    root.write("proc/self/cgroup", "0::/jobs/mine\n");
    root.write("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
    CHECK_FALSE(cgroup_memory(root.path()).has_value());
    root.write("sys/fs/cgroup/jobs/memory.max", "8589934592\n");
  }
  SECTION("v1") {
    root.write("proc/self/cgroup", "5:cpu:/other\n4:memory:/jobs\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    root.write("sys/fs/cgroup/memory/jobs/memory.limit_in_bytes", "8589934592\n");
  }
  CHECK(cgroup_memory(root.path()) == 8'589'934'592);
}

TEST_CASE("the page cache counts as available memory, also within a cgroup") {
  const test::TempDir root;
  root.write("proc/meminfo",
             "MemTotal: 64 kB\nMemFree: 1 kB\nMemAvailable: 32 kB\nHugePages_Free: 0\nSwapFree: 8 kB\n");
  const auto state = [&] {
    const HostMemoryState memory = host_memory_state(root.path());
    return std::vector{memory.total, memory.available, memory.free_swap};
  };
  CHECK(state() == std::vector<std::int64_t>{65536, 32768, 8192});
  SECTION("v2") {
    root.write("proc/self/cgroup", "0::/job\n");
    root.write("sys/fs/cgroup/job/memory.max", "10000\n");
    root.write("sys/fs/cgroup/job/memory.current", "9000\n");
    root.write("sys/fs/cgroup/job/memory.stat", "anon 3000\ninactive_file 4000\nactive_file 2000\n");
    root.write("sys/fs/cgroup/job/memory.swap.max", "0\n");
    CHECK(state() == std::vector<std::int64_t>{10000, 7000, 0});
  }
  SECTION("v1") {
    root.write("proc/self/cgroup", "4:memory:/job\n");
    root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "10000\n");
    root.write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "9000\n");
    root.write("sys/fs/cgroup/memory/job/memory.stat",
               "active_file 1\ntotal_inactive_file 4000\ntotal_active_file 2000\n");
    CHECK(state() == std::vector<std::int64_t>{10000, 7000, 8192});
  }
}

TEST_CASE("a parallel loop visits each item once and lends each worker to one chunk at a time") {
  constexpr int kThreads = 5;
  Pool pool(make_host_memory());
  std::vector<int> visits(GENERATE(0, 1, 7, 1000));
  std::atomic<bool> busy[kThreads] = {};
  std::atomic<int> faults = 0;
  cpu::parallel_for({.threads = kThreads, .pool = pool}, std::ssize(visits), 7, [&](const cpu::Chunk& chunk) {
    if (chunk.begin != 7 * chunk.index || busy[chunk.worker].exchange(true)) ++faults;
    std::this_thread::yield();
    for (std::int64_t i = chunk.begin; i < chunk.end; ++i) ++visits[i];
    busy[chunk.worker] = false;
  });
  CHECK(faults == 0);
  CHECK(visits == std::vector<int>(visits.size(), 1));
}

TEST_CASE("the vector exponential is accurate and has the right limits") {
  const auto exp = [](float x) { return cpu::portable::exp(cpu::portable::broadcast(x))[0]; };
  double worst = 0;
  for (int step = -87'000; step <= 88'000; ++step) {
    const float x = static_cast<float>(step) / 1000;
    worst = std::max(worst, std::abs(exp(x) / std::exp(double{x}) - 1));
  }
  CHECK(worst < 3e-7);
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  CHECK(exp(0) == 1);
  CHECK(exp(-kInfinity) == 0);
  CHECK(exp(kInfinity) == kInfinity);
  CHECK(std::isnan(exp(std::numeric_limits<float>::quiet_NaN())));
}

}  // namespace
}  // namespace fp8train
