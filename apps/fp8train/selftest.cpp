#include "apps/fp8train/selftest.hpp"

#include <algorithm>
#include <chrono>
#include <sstream>

#include "apps/fp8train/text.hpp"
#include "backend/backend.hpp"
#include "backend/cpu/cpu_backend.hpp"
#include "core/check.hpp"
#include "engine/device_choice.hpp"
#include "trainer/format.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::cli {
namespace {

/// For each suite. A broken kernel fails hundreds of cases alike.
constexpr std::size_t kMostShownFailures = 25;

std::string report_of(const selftest::Suite& suite, const selftest::SuiteResult& result, double seconds) {
  const std::vector<selftest::Failure>& failures = result.failures;
  std::string text =
      fmt::format("{:<6} {:<23} {:>5} of {:>5} cases passed in {:.1f} s\n", failures.empty() ? "ok" : "FAILED",
                  suite.name, result.cases - std::ssize(failures), result.cases, seconds);
  for (std::size_t i = 0; i < failures.size(); ++i) {
    // The last may be the one that stopped the device.
    if (i >= kMostShownFailures && i + 1 < failures.size()) {
      if (i == kMostShownFailures) text += "  ...; --only TEXT shows others\n";
      continue;
    }
    text += fmt::format("  {}\n", failures[i].name);
    std::istringstream lines(failures[i].problem);
    for (std::string line; std::getline(lines, line);) text += fmt::format("    {}\n", line);
  }
  return text;
}

}  // namespace

void run_selftest(const RuntimeOptions& options, const selftest::Selection& selection, Console& console) {
  // Not through a Runtime, which would refuse a failing GPU, or replace the kernels that are in question.
  const bool on_gpu = chooses_gpu(options);
  const auto open = [&](const CudaOptions& kernels) {
    return on_gpu ? make_cuda_device(kernels) : make_cpu_device({.threads = options.threads});
  };
  trainer::explain_auto_device(options, console);
  print(fmt::format("device: {}\n", backend_of(open({})).description()));

  std::int64_t cases = 0;
  std::int64_t failed = 0;
  for (const selftest::Suite& suite : on_gpu ? selftest::gpu_suites() : selftest::cpu_suites()) {
    const auto start = std::chrono::steady_clock::now();
    const selftest::SuiteResult result =
        run_suite(suite, open(suite.kernels), selection,
                  [&](std::int64_t done, std::int64_t total) { console.on_progress(suite.name, done, total); });
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    console.clear_live_line();
    if (result.cases > 0) print(report_of(suite, result, time.count()));
    if (result.device_lost) {
      fail<Error>("'{}' left the device unusable; to check the other suites, add --skip '{}:'",
                  result.failures.back().name, suite.name);
    }
    cases += result.cases;
    failed += std::ssize(result.failures);
  }
  if (cases == 0) fail<InputError>("command line: --only and --skip leave no case to run");
  if (failed > 0) fail<Error>("{} of {} failed", failed, trainer::counted(cases, "case"));
  print(fmt::format("{} passed\n", trainer::counted(cases, "case")));
}

}  // namespace fp8train::cli
