#include "diagnostics/selftest/suites.hpp"

#include <set>

#include "backend/watched_backend.hpp"
#include "diagnostics/selftest/result_cache.hpp"
#include "fp8train/error.hpp"
#include "support/catch.hpp"

namespace fp8train::selftest {
namespace {

TEST_CASE("the short form passes on the CPU and runs every operation") {
  std::set<std::size_t> seen;
  const Device device = test::watched_device([&](const op::Operation& operation, Backend& real) {
    seen.insert(operation.index());
    real.run(operation);
  });
  for (const Suite& suite : cpu_suites()) CHECK(run_suite(suite, device, {.short_form = true}).failures.empty());
  CHECK(seen.size() == std::variant_size_v<op::Operation>);
}

TEST_CASE("the short form checks FP8 matmuls with and without the narrower sums") {
  std::set<bool> is_gradient;
  const Device device = test::watched_device([&](const op::Operation& operation, Backend& real) {
    const auto* matmul = std::get_if<op::Matmul>(&operation);
    if (matmul != nullptr && matmul->out.dtype() == DType::BF16 && !matmul->bias.defined()) {
      is_gradient.insert(matmul->is_gradient);
    }
    real.run(operation);
  });
  run_suite(kPlainMatmuls, device, {.short_form = true, .only = {"e4m3/tensor bf16"}});
  CHECK(is_gradient.size() == 2);
}

TEST_CASE("the short form has shapes that a GPU's fused casts take") {
  std::set<std::string> seen;
  const auto is_aligned = [](const op::Quantize& cast) {
    return cast.transposed.defined() && cast.transposed.size(1) % 8 == 0 && cast.in.size(-1) % 8 == 0;
  };
  const Device device = test::watched_device([&](const op::Operation& operation, Backend& real) {
    if (const auto* op = std::get_if<op::QuantizeNorm>(&operation); op != nullptr && is_aligned(op->cast)) {
      seen.insert("norm");
    }
    if (const auto* op = std::get_if<op::QuantizeSwiglu>(&operation); op != nullptr && is_aligned(op->cast)) {
      seen.insert(op->out_grad.defined() ? "backward" : "forward");
    }
    real.run(operation);
  });
  run_suite(kStreaming, device, {.short_form = true, .only = {"quantize_"}});
  CHECK(seen.size() == 3);
}

TEST_CASE("a selection matches the names of suites and cases") {
  const Device cpu = make_cpu_device({.threads = 1});
  const auto count = [&](const Selection& selection) { return run_suite(kStreaming, cpu, selection).cases; };
  CHECK(count({.only = {"streaming: add bf16 [4, 256]"}}) == 1);
  CHECK(count({.only = {"add bf16 [4, 256]", "add fp16 [4, 256]"}}) == 2);
  CHECK(count({.only = {"add bf16 [4, 256]", "add fp16 [4, 256]"}, .skip = {"fp16"}}) == 1);
  CHECK(count({.skip = {"streaming:"}}) == 0);
}

TEST_CASE("an error fails its case unless it is for want of memory") {
  const Selection two{.only = {"add bf16 [4, 256]", "add fp16 [4, 256]"}};
  const auto throwing = [](const auto& error) {
    return test::watched_device([error](const op::Operation&, Backend&) { throw error; });
  };
  const SuiteResult result = run_suite(kStreaming, throwing(Error("no such kernel")), two);
  REQUIRE(result.failures.size() == 2);
  CHECK(result.failures[0].problem == "no such kernel");
  CHECK_FALSE(result.device_lost);
  CHECK_THROWS_AS(run_suite(kStreaming, throwing(OutOfMemoryError("full")), two), OutOfMemoryError);
}

TEST_CASE("the program knows its build id") {
  CHECK(build_id().size() >= 16);
  CHECK(build_id().find_first_not_of("0123456789abcdef") == std::string::npos);
}

}  // namespace
}  // namespace fp8train::selftest
