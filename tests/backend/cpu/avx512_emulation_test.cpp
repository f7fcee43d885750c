// Runs the table on the AVX-512 sources with their intrinsics computed in software. That checks their logic on any
// CPU, but neither the machine code nor its speed.
#include "backend/cpu/devices.hpp"
#include "diagnostics/check/check.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

TEST_CASE("the emulated AVX-512 kernels match the FP64 reference bitwise identically on any number of threads") {
  const Device few = test::emulated_device(2);
  const Device many = test::emulated_device(7);
  for (const check::Case& test_case : check::all_cases()) {
    INFO(test_case.name);
    const check::Result result = check::run(test_case, few);
    INFO(describe(result));
    CHECK(result.passed());
    CHECK(check::run(test_case, many).digest == result.digest);
  }
}

}  // namespace
}  // namespace fp8train
