// The table is only worth what it catches. Each test plants one fault in the CPU backend.
#include "diagnostics/check/check.hpp"

#include <algorithm>
#include <cmath>

#include "backend/watched_backend.hpp"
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

TEST_CASE("the table notices one term missing from a long matmul") {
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

// ---- The table must admit what tensor cores do, which no emulated kernel shows, and still see their real faults.

constexpr MatrixAccuracy kStated{.fp8_bits = 13, .half_bits = 22, .narrow_bias = true};
constexpr std::int64_t kTermsAtOnce = 32;

/// Adds a group of terms to `sum`, with all of them and the result cut off `bits` below the largest's leading bit.
double add_truncated(double sum, std::vector<double> terms, int bits) {
  const auto cut = [bits](double value, double largest) {
    if (largest == 0 || !std::isfinite(largest)) return value;
    const double unit = std::ldexp(1.0, std::ilogb(largest) - bits);
    return std::trunc(value / unit) * unit;
  };
  terms.push_back(sum);
  double largest = 0;
  for (const double term : terms) largest = std::max(largest, std::abs(term));
  double total = 0;
  for (const double term : terms) total += cut(term, largest);
  return cut(total, total);
}

std::vector<float> values_of(const Tensor& tensor) { return tensor.to_floats(); }

/// Multiplies as tensor cores do, from first term to last without a wider sum, and leaves out the last `dropped`.
void multiply(const op::Matmul& op, std::int64_t dropped) {
  const std::vector<float> a = values_of(op.a);
  const std::vector<float> b = values_of(op.b);
  const std::vector<float> bias = op.bias.defined() ? values_of(op.bias.to(op.out.dtype())) : std::vector<float>();
  std::vector<float> out = values_of(op.out);
  const std::int64_t rows = rows_of(op.out);
  const std::int64_t columns = columns_of(op.out);
  const std::int64_t depth = op.a_transposed ? rows_of(op.a) : columns_of(op.a);
  const int bits = size_of(op.a.dtype()) == 1 ? 13 : 23;
  for (std::int64_t i = 0; i < std::ssize(out); ++i) {
    const std::int64_t r = i / columns;
    const std::int64_t c = i % columns;
    double sum = 0;
    for (std::int64_t first = 0; first < depth - dropped; first += kTermsAtOnce) {
      std::vector<double> terms;
      for (std::int64_t k = first; k < std::min(first + kTermsAtOnce, depth - dropped); ++k) {
        terms.push_back(double{a[op.a_transposed ? k * rows + r : r * depth + k]} *
                        b[op.b_transposed ? k * columns + c : c * depth + k]);
      }
      sum = add_truncated(sum, std::move(terms), bits);
    }
    if (std::abs(sum) < 0x1p-110) sum = 0;  // As if the product of the scales were flushed.
    out[i] = static_cast<float>(sum + (bias.empty() ? 0 : bias[c]) + (op.accumulate ? out[i] : 0));
  }
  backend_of(op.out).convert(Tensor::from_host(op.out.device(), op.out.shape(), out), op.out);
}

Device tensor_cores(std::int64_t dropped = 0) {
  return test::watched_device([dropped](const op::Operation& operation, Backend& real) {
    const auto* matmul = std::get_if<op::Matmul>(&operation);
    if (matmul == nullptr) return real.run(operation);
    multiply(*matmul, dropped);
  });
}

/// Those of 8- and 16-bit operands, of one of these sizes.
std::vector<check::Case> matmuls(std::initializer_list<const char*> sizes) {
  std::vector<check::Case> cases = check::all_cases();
  std::erase_if(cases, [&](const check::Case& test_case) {
    const auto has = [&](const char* part) { return test_case.name.find(part) != std::string::npos; };
    return !test_case.name.starts_with("matmul ") || has("fp32 fp32") || std::ranges::none_of(sizes, has);
  });
  REQUIRE(cases.size() > 10);
  return cases;
}

TEST_CASE("sums that are cut off pass only on a backend that states it") {
  const Device device = tensor_cores();
  int failed_unstated = 0;
  for (const check::Case& test_case :
       matmuls({"[1, 1, 1]", "[10, 17, 1]", "[17, 1, 10]", "[7, 19, 150]", "[10, 17, 712]", "[1, 3, 50257]"})) {
    const check::Result result = check::run(test_case, device, kStated);
    INFO(test_case.name << ": " << describe(result));
    CHECK(result.passed());
    failed_unstated += check::run(test_case, device).passed() ? 0 : 1;
  }
  CHECK(failed_unstated > 30);
}

TEST_CASE("the stated accuracy does not hide one missing term") {
  const Device device = tensor_cores(1);
  for (const check::Case& test_case : matmuls({"[32, 144, 272]", "[32, 48, 80]", "[10, 17, 712]"})) {
    INFO(test_case.name);
    CHECK_FALSE(check::run(test_case, device, kStated).passed());
  }
}

}  // namespace
}  // namespace fp8train
