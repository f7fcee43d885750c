// Runs the table of cases on the CPU backend. To run only some, set FP8TRAIN_TEST_CASES to a part of their names.
#include <algorithm>
#include <cstdlib>
#include <set>

#include "backend/watched_backend.hpp"
#include "diagnostics/check/check.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

std::vector<check::Case> chosen_cases() {
  std::vector<check::Case> cases = check::all_cases();
  if (const char* part = std::getenv("FP8TRAIN_TEST_CASES")) {
    std::erase_if(cases, [&](const check::Case& test_case) { return test_case.name.find(part) == std::string::npos; });
  }
  REQUIRE_FALSE(cases.empty());
  return cases;
}

void check_against_reference(Isa isa) {
  if (!is_supported(isa)) SKIP_TEST("this CPU lacks " << to_string(isa));
  const Device device = make_cpu_device({.threads = 2, .isa = isa});
  for (const check::Case& test_case : chosen_cases()) {
    INFO(test_case.name);
    const check::Result result = check::run(test_case, device);
    INFO(describe(result));
    CHECK(result.passed());
  }
}

TEST_CASE("the portable kernels match the FP64 reference") { check_against_reference(Isa::Portable); }
TEST_CASE("the AVX2 kernels match the FP64 reference") { check_against_reference(Isa::Avx2); }
TEST_CASE("the AVX-VNNI kernels match the FP64 reference") { check_against_reference(Isa::AvxVnni); }
TEST_CASE("the AVX-512 kernels match the FP64 reference") { check_against_reference(Isa::Avx512); }
TEST_CASE("the AVX-512 VNNI kernels match the FP64 reference") { check_against_reference(Isa::Avx512Vnni); }
TEST_CASE("the AVX-512 BF16 kernels match the FP64 reference") { check_against_reference(Isa::Avx512Bf16); }
TEST_CASE("the NEON kernels match the FP64 reference") { check_against_reference(Isa::Neon); }

TEST_CASE("no result depends on the number of threads") {
  const Device single = make_cpu_device({.threads = 1});
  const std::vector<Device> others{make_cpu_device({.threads = 2}), make_cpu_device({.threads = 3}),
                                   make_cpu_device({.threads = 7})};
  for (const check::Case& test_case : chosen_cases()) {
    const std::uint64_t digest = check::run(test_case, single).digest;
    for (const Device& device : others) {
      INFO(test_case.name << " on " << backend_of(device).description());
      CHECK(check::run(test_case, device).digest == digest);
    }
  }
}

TEST_CASE("every operation has a case that fails if the operation does nothing") {
  std::set<std::size_t> skipped;
  std::set<std::size_t> noticed;
  const Device idle =
      test::watched_device([&](const op::Operation& operation, Backend&) { skipped.insert(operation.index()); });
  for (const check::Case& test_case : check::all_cases()) {
    skipped.clear();
    if (!check::run(test_case, idle).passed()) noticed.merge(skipped);
  }
  for (std::size_t alternative = 0; alternative < std::variant_size_v<op::Operation>; ++alternative) {
    CAPTURE(alternative);
    CHECK(noticed.contains(alternative));
  }
}

TEST_CASE("no two cases share a name") {
  std::set<std::string> names;
  for (const check::Case& test_case : check::all_cases()) {
    INFO(test_case.name);
    CHECK(names.insert(test_case.name).second);
  }
}

}  // namespace
}  // namespace fp8train
