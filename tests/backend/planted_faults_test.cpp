// The table is only worth what it catches. Each test plants one fault in the CPU backend.
#include <algorithm>
#include <cmath>

#include "backend/watched_backend.hpp"
#include "diagnostics/check/check.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

/// Runs a case with `fault(operation, real backend)` in place of each Operation. The case must pass without it.
template <class Operation, class Fault>
check::Result run_with(std::string_view name, Fault fault) {
  const std::vector<check::Case> cases = check::all_cases();
  const auto found = std::find_if(cases.begin(), cases.end(), [&](const check::Case& c) { return c.name == name; });
  REQUIRE(found != cases.end());
  const check::Result sound = check::run(*found, make_cpu_device());
  REQUIRE(sound.passed());

  const Device faulty = test::watched_device([&](const op::Operation& operation, Backend& real) {
    if (const auto* target = std::get_if<Operation>(&operation)) {
      fault(*target, real);
    } else {
      real.run(operation);
    }
  });
  check::Result result = check::run(*found, faulty);
  REQUIRE_FALSE(result.passed());
  return result;
}

constexpr std::string_view kAdd = "add fp32 [10, 17] normal";

TEST_CASE("the table names an element that is off by one bit") {
  const check::Result result = run_with<op::Add>(kAdd, [](const op::Add& add, Backend& real) {
    real.run(add);
    add.out.data<float>()[42] = std::nextafter(add.out.data<float>()[42], 100.0F);
  });
  const check::Mismatch& wrong = result.mismatches.front();
  CHECK(wrong.count == 1);
  CHECK(wrong.got == std::nextafter(static_cast<float>(wrong.expected), 100.0F));
  CHECK_THAT(describe(result), mentions("out[42] is "));
  CHECK(result.digest != run_with<op::Add>(kAdd, [](const op::Add&, Backend&) {}).digest);
}

TEST_CASE("the table notices an unwritten tail") {
  const check::Result result = run_with<op::Add>(kAdd, [](const op::Add& add, Backend& real) {
    real.run(op::Add{.a = add.a.slice(0, 9), .b = add.b.slice(0, 9), .out = add.out.slice(0, 9), .amax = add.amax});
  });
  CHECK(result.mismatches.front().index == 153);
  CHECK(result.mismatches.front().count == 17);
}

TEST_CASE("the table notices a write outside an output") {
  const int index = GENERATE(-1, 170);
  const check::Result result = run_with<op::Add>(kAdd, [&](const op::Add& add, Backend& real) {
    real.run(add);
    add.out.data<float>()[index] = add.a.data<float>()[index] + add.b.data<float>()[index];
  });
  CHECK_THAT(describe(result), mentions(index < 0 ? "guard before" : "guard after"));
}

TEST_CASE("the table notices a write to an input") {
  const check::Result result = run_with<op::Add>(kAdd, [](const op::Add& add, Backend& real) {
    real.run(add);
    fill_zero(add.b);
  });
  CHECK_THAT(describe(result), mentions("input"));
}

TEST_CASE("the table notices one term missing from a long product") {
  const auto name = "matmul forward fp32 fp32 fp32 [10, 17, 712] normal normal";
  const check::Result result = run_with<op::Matmul>(name, [](op::Matmul matmul, Backend& real) {
    matmul.a = matmul.a.clone();
    matmul.a.data<float>()[matmul.a.numel() - 1] = 0;
    real.run(matmul);
  });
  CHECK(result.mismatches.front().index / 17 == 9);
}

TEST_CASE("the table notices rounding to nearest where it should be stochastic") {
  const auto name = "store_state stochastic e4m3 [712] normal";
  const check::Result result = run_with<op::StoreState>(name, [](op::StoreState store, Backend& real) {
    store.key = {};
    real.run(store);
  });
  CHECK(result.mismatches.front().output == "state rounded up");
}

TEST_CASE("the table notices random numbers that depend on the shard") {
  const auto name = "store_state stochastic e4m3 [712] normal";
  const check::Result result = run_with<op::StoreState>(name, [](op::StoreState store, Backend& real) {
    store.first_block = 0;
    real.run(store);
  });
  CHECK_THAT(describe(result), mentions("from a later block on"));
}

TEST_CASE("the table notices a softmax scale that is off by a thousandth") {
  const auto name = "attention fp32 [37, 5] heads 6:2x16 dropout 0 normal";
  const check::Result result = run_with<op::AttentionBackward>(name, [](op::AttentionBackward backward, Backend& real) {
    backward.problem.scale *= 1.001F;
    real.run(backward);
  });
  CHECK(result.mismatches.front().output == "qkv_grad");
}

}  // namespace
}  // namespace fp8train
