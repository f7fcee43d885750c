// Usage: table_test ISA STRIDE
// Runs the table of cases on the default CPU device, which must be that of ISA: against the FP64 reference, and again
// on another number of threads. Of the cases of matmul and attention, which take most of the time, it runs one in every
// STRIDE. It does without Catch2, which takes long to compile.
#include <fmt/core.h>

#include <string>

#include "backend/backend.hpp"
#include "backend/cpu/cpu_backend.hpp"
#include "diagnostics/check/check.hpp"
#include "fp8train/error.hpp"

namespace fp8train {

/// In place of the one in core/printable.cpp, which needs utf8proc.
Error::Error(const std::string& message) : std::runtime_error(message) {}

namespace {

bool passes(const check::Case& test_case, const Device& single, const Device& several) {
  const check::Result result = check::run(test_case, single);
  std::string faults = describe(result);
  if (check::run(test_case, several).digest != result.digest) faults += "the result depends on the number of threads\n";
  if (!faults.empty()) fmt::print("FAILED on {}: {}\n{}", backend_of(single).description(), test_case.name, faults);
  return faults.empty();
}

bool table_passes(const std::string& isa, int stride) {
  const Device single = make_cpu_device({.threads = 1});
  const Device several = make_cpu_device({.threads = 3});
  if (backend_of(single).description() != fmt::format("cpu ({}, 1 thread)", isa)) {
    fmt::print("FAILED: expected {}, but the device is {}\n", isa, backend_of(single).description());
    return false;
  }
  int slow_cases = 0;
  int passed = 0;
  int failed = 0;
  for (const check::Case& test_case : check::all_cases()) {
    const bool slow = test_case.name.starts_with("matmul ") || test_case.name.starts_with("attention ");
    if (slow && slow_cases++ % stride != 0) continue;
    ++(passes(test_case, single, several) ? passed : failed);
  }
  fmt::print("{}: {} cases passed, and {} failed\n", isa, passed, failed);
  return failed == 0;
}

}  // namespace
}  // namespace fp8train

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const int stride = argc == 3 ? std::stoi(argv[2]) : 0;
  if (stride < 1) {
    fmt::print(stderr, "usage: table_test ISA STRIDE\n");
    return 2;
  }
  return fp8train::table_passes(argv[1], stride) ? 0 : 1;
}
