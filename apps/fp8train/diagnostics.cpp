// fp8train selftest and fp8train bench.
#include <algorithm>
#include <chrono>
#include <sstream>

#include "apps/fp8train/commands.hpp"
#include "backend/backend.hpp"
#include "backend/cpu/cpu_backend.hpp"
#include "core/check.hpp"
#include "diagnostics/bench/bench.hpp"
#include "diagnostics/selftest/suites.hpp"
#include "engine/runtime_info.hpp"
#include "trainer/format.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::cli {
namespace {

/// For each suite. A broken kernel fails hundreds of cases alike.
constexpr std::size_t kMaxShownFailures = 25;

std::string report_of(const selftest::Suite& suite, const selftest::SuiteResult& result, double seconds) {
  const std::vector<selftest::Failure>& failures = result.failures;
  std::string text =
      fmt::format("{:<6} {:<23} {:>5} of {:>5} cases passed in {:.1f} s\n", failures.empty() ? "ok" : "FAILED",
                  suite.name, result.cases - std::ssize(failures), result.cases, seconds);
  for (std::size_t i = 0; i < failures.size(); ++i) {
    // The last may be the one that stopped the device.
    if (i >= kMaxShownFailures && i + 1 < failures.size()) {
      if (i == kMaxShownFailures) text += "  ...; --only TEXT shows others\n";
      continue;
    }
    text += fmt::format("  {}\n", failures[i].name);
    std::istringstream lines(failures[i].problem);
    for (std::string line; std::getline(lines, line);) text += fmt::format("    {}\n", line);
  }
  return text;
}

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

std::string line_of(const bench::Measurement& measured) {
  const bool is_step = measured.unit == bench::Unit::Tokens;
  const double scale = is_step ? 1 : 1e-9;
  const char* kernel_unit = measured.unit == bench::Unit::Bytes ? "GB/s" : "GFLOP/s";
  std::string line = fmt::format("{:<54} {:9.3f} ms {:9.1f} {:<8} best {:9.1f}", measured.name, measured.seconds * 1e3,
                                 measured.rate * scale, is_step ? "tokens/s" : kernel_unit, measured.best_rate * scale);
  if (measured.peak) line += fmt::format(" {:4.0f}% of peak", 100 * measured.rate / *measured.peak);
  if (is_step) line += fmt::format("  peak memory {}", trainer::byte_size(measured.peak_memory_bytes));
  return line + '\n';
}

}  // namespace

int selftest_command(const Words& words, Console& console) {
  CLI::App app("Checks every operation of a device against an FP64 reference.", "fp8train selftest");
  RunConfig config;
  selftest::Selection selection;
  add_device_options(app, config);
  app.add_flag("--short", selection.short_form, "Only the cases that a GPU's first run checks");
  app.add_option("--only", selection.only, "Only the cases whose 'suite: name' contains one of these");
  app.add_option("--skip", selection.skip, "Not the cases whose 'suite: name' contains one of these");
  if (parse(app, words)) run_selftest(config.runtime, selection, console);
  return kExitDone;
}

int bench_command(const Words& words, Console& console) {
  CLI::App app("Measures a device's peak rates, each kernel against them, and training steps.", "fp8train bench");
  RunConfig config;
  std::vector<std::string> only;
  add_device_options(app, config);
  app.add_option("--only", only, "Beside the peaks, only the benchmarks whose names contain one of these");
  if (!parse(app, words)) return kExitDone;
  print(fmt::format("device: {}\n", backend_of(trainer::open_runtime(config.runtime, console).device()).description()));
  bench::run({.runtime = config.runtime, .only = only},
             [](const bench::Measurement& result) { print(line_of(result)); });
  return kExitDone;
}

}  // namespace fp8train::cli
