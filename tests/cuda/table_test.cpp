// Runs the table of cases on the CUDA backend, emulated. To run only some, set FP8TRAIN_TEST_CASES to a part of their
// names.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "backend/backend.hpp"
#include "backend/cpu/cpu_backend.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "diagnostics/check/check.hpp"
#include "emulator/machine.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

using emulator::Timing;

/// The emulator cuts no sum off, so it is held to more than the backend states for a card.
constexpr MatrixAccuracy kEmulatedAccuracy{.narrow_bias = true};

/// Operations whose every bit kernels/common decides.
bool is_bitwise_portable(std::string_view name) {
  constexpr std::array<std::string_view, 10> kOperations{"elementwise ", "transpose ",   "convert ",    "amax ",
                                                         "quantize ",    "store_state ", "sum_states ", "adamw ",
                                                         "master_amax ", "cast_weight "};
  return std::ranges::any_of(kOperations, [&](std::string_view operation) { return name.starts_with(operation); });
}

struct Selection {
  std::string_view operation;  ///< How the names start.
  std::size_t part = 0;        ///< Every `parts`th of those cases, from this one.
  std::size_t parts = 1;
};

std::vector<check::Case> select(const Selection& selection) {
  std::vector<check::Case> cases;
  std::size_t index = 0;
  for (check::Case& test_case : check::all_cases()) {
    if (test_case.name.starts_with(selection.operation) && index++ % selection.parts == selection.part) {
      cases.push_back(std::move(test_case));
    }
  }
  REQUIRE_FALSE(cases.empty());
  if (const char* wanted = std::getenv("FP8TRAIN_TEST_CASES")) {
    std::erase_if(cases,
                  [&](const check::Case& test_case) { return test_case.name.find(wanted) == std::string::npos; });
  }
  return cases;
}

void check_cases(const Selection& selection, int capability, const CudaOptions& options = {}) {
  const emulator::Machine machine({.gpus = {{.capability = capability}},
                                   .timing = selection.part % 2 == 0 ? Timing::Late : Timing::Random,
                                   .seed = selection.part + 1});
  const Device gpu = make_cuda_device(options);
  const Device cpu = make_cpu_device({.threads = 1});
  for (const check::Case& test_case : select(selection)) {
    INFO(test_case.name);
    check::Result result;
    REQUIRE_NOTHROW(result = check::run(test_case, gpu, kEmulatedAccuracy));
    INFO(describe(result));
    CHECK(result.passed());
    if (is_bitwise_portable(test_case.name)) CHECK(result.digest == check::run(test_case, cpu).digest);
  }
}

// In parts, which CTest can run side by side.
void check_part(std::size_t number) { check_cases({.part = number - 1, .parts = 6}, 90); }

TEST_CASE("the table passes on sm_90: part 1 of 6") { check_part(1); }
TEST_CASE("the table passes on sm_90: part 2 of 6") { check_part(2); }
TEST_CASE("the table passes on sm_90: part 3 of 6") { check_part(3); }
TEST_CASE("the table passes on sm_90: part 4 of 6") { check_part(4); }
TEST_CASE("the table passes on sm_90: part 5 of 6") { check_part(5); }
TEST_CASE("the table passes on sm_90: part 6 of 6") { check_part(6); }

TEST_CASE("the table's attention passes without wgmma") { check_cases({"attention bf16 "}, 89); }
TEST_CASE("the table's matmuls pass on sm_80") { check_cases({"matmul "}, 80); }
TEST_CASE("the table's matmuls pass on sm_89") { check_cases({"matmul "}, 89); }
TEST_CASE("the table's matmuls pass on sm_100") { check_cases({"matmul "}, 100); }
TEST_CASE("the table's matmuls pass on sm_120") { check_cases({"matmul "}, 120); }
TEST_CASE("the table's matmuls pass without cuBLASLt") {
  check_cases({"matmul "}, 90, {.slow_matmuls = MatmulFamilies::all()});
}

}  // namespace
}  // namespace fp8train
