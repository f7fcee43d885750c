#include "diagnostics/selftest/suites.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

#include "backend/backend.hpp"
#include "diagnostics/check/check.hpp"
#include "fp8train/error.hpp"
#include "kernels/common/random.hpp"

namespace fp8train::selftest {
namespace {

using Subject = Suite::Subject;

// ---- The graphs suite

struct Passes {
  const char* name;
  std::int64_t width;
  std::vector<std::int64_t> tokens;  ///< Of each pass.
};

Tensor noise(const Device& device, std::int64_t rows, std::int64_t columns) {
  constexpr float kRange = 0x1p32F;
  std::vector<float> values(rows * columns);
  const RandomKey key = RandomKey{}.with(rows);
  for (std::uint32_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(key.bits(i)) / kRange - 0.5F;
  return Tensor::from_host(device, {rows, columns}, values).to(DType::BF16);
}

Tensor in_fp8(const Tensor& matrix) {
  const Tensor amax = Tensor::empty(matrix.device(), {1}, DType::F32);
  Tensor out = Tensor::empty(matrix.device(), matrix.shape(), DType::E4M3, Scaling::PerTensor);
  backend_of(matrix).run(op::Amax{.in = matrix, .amax = amax});
  backend_of(matrix).run(op::Quantize{.in = matrix, .amax = amax, .out = out});
  return out;
}

Tensor one_pass(const Tensor& x, const Tensor& weight) {
  const Tensor hidden = empty_like(x);
  Tensor sums = Tensor::zeros(x.device(), x.shape(), DType::F32);
  backend_of(x).run(op::Matmul{.a = in_fp8(x), .b = in_fp8(weight), .out = hidden});
  backend_of(x).run(
      op::Matmul{.a = hidden.clone(), .b = weight, .b_transposed = true, .out = sums, .accumulate = true});
  return sums;
}

/// All passes are queued before the one wait, so a graph may be launched again before it has run.
std::vector<float> results_of(const Passes& passes, const Tensor& inputs, const Tensor& weight, bool in_regions) {
  Backend& backend = backend_of(inputs);
  const Tensor results = Tensor::zeros(inputs.device(), inputs.shape(), DType::F32);
  std::int64_t first = 0;
  for (const std::int64_t tokens : passes.tokens) {
    const Tensor x = inputs.slice(first, first + tokens).clone();
    std::optional<CaptureRegion> region;
    if (in_regions) region.emplace(backend);
    const Tensor sums = one_pass(x, weight);
    region.reset();
    backend.convert(sums, results.slice(first, first + tokens));
    first += tokens;
  }
  return results.to_floats();
}

std::string compare_passes(const Passes& passes, const Device& device) {
  std::int64_t rows = 0;
  for (const std::int64_t tokens : passes.tokens) rows += tokens;
  const Tensor inputs = noise(device, rows, passes.width);
  const Tensor weight = noise(device, passes.width, passes.width);

  const std::vector<float> plain = results_of(passes, inputs, weight, /*in_regions=*/false);
  backend_of(device).take_warnings();
  const std::vector<float> captured = results_of(passes, inputs, weight, /*in_regions=*/true);
  if (const std::vector<std::string> warnings = backend_of(device).take_warnings(); !warnings.empty()) {
    return warnings.front();
  }
  const auto [wanted, got] = std::ranges::mismatch(plain, captured);
  if (wanted == plain.end()) return {};
  return fmt::format("element {} is {} from a graph, and {} from plain launches", wanted - plain.begin(), *got,
                     *wanted);
}

/// Each runs passes of casts, matmuls, copies and fills on new values, first as they come and then in graph capture
/// regions, and requires bitwise identical results and no warning.
std::vector<Probe> graph_probes(const Device& device, bool short_form) {
  std::vector<Passes> all{{"replayed", 64, {32, 32, 32, 32}}, {"alternating", 64, {48, 7, 48, 7, 48, 7, 48}}};
  if (!short_form) {  // Large enough for cuBLASLt's clustered kernels.
    all.push_back({"replayed", 1536, {2048, 2048, 2048, 2048}});
    all.push_back({"alternating", 1536, {3777, 130, 3777, 130, 3777, 130, 3777}});
  }
  std::vector<Probe> probes;
  probes.reserve(all.size());
  for (const Passes& passes : all) {
    probes.push_back({fmt::format("{} at width {}", passes.name, passes.width),
                      [passes, &device] { return compare_passes(passes, device); }});
  }
  return probes;
}

// ---- The suites of the table of cases

/// Parts of the names of the short form's cases. Every kernel gets each of its dtypes, with a shape that takes its
/// aligned path and one that does not.
constexpr std::array<std::string_view, 37> kShortForm{
    // Matrices, of which one tests that NaN is kept.
    "[4, 256] normal", "[10, 17] normal", "[5, 150] nan-inside", "[130, 133] wide", "[144, 136] wide",
    // Fused casts, whose transposed copies are aligned too.
    "[130, 128] wide", "[130, 136] normal",
    // Primitives.
    "elementwise tanh", "scalar first", "six dimensions", "[2, 700, 3]", "[2, 11000, 3]",
    // Matmuls.
    "[32, 144, 272]", "[32, 48, 80]", "[10, 17, 712]", "1029",
    // Attention.
    "[70, 3, 33]", "[70, 0, 9, 65]", "[131, 13]", "[75, 5]", "[198, 10]", "[35, 2]", "[70, 9, 129]", "after 37 ",
    // DeltaNet and routing.
    "lengths 3,0,1 ", "lengths 70,1 ", "lengths 2,0,1,30,40 ", "lengths 1 after 3 ", "[11, 60]",
    // Convolution and pooling.
    "[2, 6, 6, 16]", "[2, 9, 7, 5]",
    // Parameter state.
    "[712] normal", "mixed normal", "ordinary mixed", "ordinary even", "even vectors", "middle [135, 150]"};

bool contains_any(std::string_view text, const auto& parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

Subject subject_of(const check::Case& test_case) {
  if (test_case.name.starts_with("attention ")) return Subject::Attention;
  const bool multiplies = test_case.name.starts_with("matmul ") || test_case.name.starts_with("convolve ");
  return multiplies ? Subject::Matmuls : Subject::Streaming;
}

/// A name gives the operands' storage before the result's dtype.
MatmulFamily family_of(std::string_view name) {
  if (contains_any(name, std::array{"e4m3", "e5m2"})) {
    if (contains_any(name, std::array{"/mx"})) return MatmulFamily::MxFp8;
    return contains_any(name, std::array{"block", "tile"}) ? MatmulFamily::BlockFp8 : MatmulFamily::Fp8;
  }
  return std::ranges::min({MatmulFamily::F32, MatmulFamily::F16, MatmulFamily::BF16}, {}, [&](MatmulFamily family) {
    return name.find(kMatmulFamilyNames.at(static_cast<std::size_t>(family)));
  });
}

std::vector<Probe> probes_of(const Suite& suite, const Device& device, const Selection& selection) {
  const bool short_form = selection.short_form;
  if (suite.subject == Subject::Instructions) return backend_of(device).instruction_probes();
  if (suite.subject == Subject::Graphs) return graph_probes(device, short_form);
  std::vector<Probe> probes;
  for (const check::Case& test_case : check::all_cases()) {
    if (subject_of(test_case) != suite.subject || (short_form && !contains_any(test_case.name, kShortForm))) continue;
    if (suite.family && family_of(test_case.name) != suite.family) continue;
    probes.push_back({test_case.name, [test_case, &device, strict = suite.family && !selection.allows_fallbacks] {
                        const std::string problem = describe(check::run(test_case, device));
                        const std::vector<std::string> fallbacks = backend_of(device).take_warnings();
                        return problem.empty() && strict && !fallbacks.empty() ? fallbacks.front() : problem;
                      }});
  }
  return probes;
}

/// A GPU refuses all work after a fault in a kernel.
bool still_works(const Device& device) try {
  backend_of(device).synchronize();
  return true;
} catch (const Error&) {
  return false;
}

void run_probe(const Probe& probe, const Device& device, SuiteResult& result) {
  ++result.cases;
  try {
    if (std::string problem = probe.run(); !problem.empty())
      result.failures.push_back({probe.name, std::move(problem)});
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error& error) {
    result.failures.push_back({probe.name, error.what()});
    result.device_lost = !still_works(device);
  }
}

}  // namespace

std::span<const Suite> cpu_suites() {
  static constexpr std::array kSuites{kStreaming, Suite{"attention", Subject::Attention},
                                      Suite{"products", Subject::Matmuls}};
  return kSuites;
}

std::span<const Suite> gpu_suites() {
  static constexpr std::array kSuites{kStreaming,      kPlainAttention, kPlainMatmuls,   kInstructions,
                                      kFastAttention,  kFastMatmuls[0], kFastMatmuls[1], kFastMatmuls[2],
                                      kFastMatmuls[3], kFastMatmuls[4], kFastMatmuls[5], kGraphs};
  return kSuites;
}

SuiteResult run_suite(const Suite& suite, const Device& device, const Selection& selection,
                      const OnProgress& on_progress) {
  std::vector<Probe> probes = probes_of(suite, device, selection);
  std::erase_if(probes, [&](const Probe& probe) {
    const std::string name = fmt::format("{}: {}", suite.name, probe.name);
    return (!selection.only.empty() && !contains_any(name, selection.only)) || contains_any(name, selection.skip);
  });
  SuiteResult result;
  for (const Probe& probe : probes) {
    if (on_progress) on_progress(result.cases, std::ssize(probes));
    run_probe(probe, device, result);
    if (result.device_lost) break;
  }
  return result;
}

}  // namespace fp8train::selftest
