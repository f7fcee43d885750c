#include "apps/fp8train/bench.hpp"

#include "apps/fp8train/text.hpp"
#include "backend/backend.hpp"
#include "trainer/format.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::cli {
namespace {

std::string line_of(const bench::Measurement& measured) {
  const bool is_step = measured.unit == bench::Unit::Tokens;
  const double scale = is_step ? 1 : 1e-9;
  const char* kernel_unit = measured.unit == bench::Unit::Bytes ? "GB/s" : "GFLOP/s";
  std::string line = fmt::format("{:<54} {:9.3f} ms {:9.1f} {:<8} best {:9.1f}", measured.name, measured.seconds * 1e3,
                                 measured.rate * scale, is_step ? "tokens/s" : kernel_unit, measured.best_rate * scale);
  if (measured.ceiling) line += fmt::format(" {:4.0f}% of ceiling", 100 * measured.rate / *measured.ceiling);
  if (is_step) line += fmt::format("  peak {}", trainer::byte_size(measured.peak_memory_bytes));
  return line + '\n';
}

}  // namespace

void run_bench(const bench::Options& options, Console& console) {
  print(
      fmt::format("device: {}\n", backend_of(trainer::open_runtime(options.runtime, console).device()).description()));
  bench::run(options, [](const bench::Measurement& measurement) { print(line_of(measurement)); });
}

}  // namespace fp8train::cli
