#include "diagnostics/selftest/suites.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "backend/backend.hpp"
#include "diagnostics/check/check.hpp"
#include "diagnostics/selftest/span_probes.hpp"
#include "fp8train/error.hpp"

namespace fp8train::selftest {
namespace {

using Subject = Suite::Subject;

/// Parts of the names of the short form's cases. Every kernel gets each of its dtypes, with a shape that takes its
/// aligned path and one that does not.
constexpr std::array<std::string_view, 32> kShortForm{
    // Matrices, of which one tests that NaN is kept.
    "[4, 256] normal", "[10, 17] normal", "[5, 150] nan-inside", "[130, 133] wide", "[144, 136] wide",
    // Fused casts, whose transposed copies are aligned too.
    "[130, 128] wide", "[130, 136] normal",
    // Primitives.
    "elementwise tanh", "scalar first", "six dimensions", "[2, 700, 3]", "[2, 11000, 3]",
    // Products.
    "[32, 144, 272]", "[32, 48, 80]", "[10, 17, 712]", "1029",
    // Attention.
    "[70, 3, 33]", "[70, 0, 9, 65]", "[131, 13]", "[75, 5]", "[198, 10]", "[35, 2]", "[70, 9, 129]", "after 37 ",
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
  return multiplies ? Subject::Products : Subject::Streaming;
}

/// A name gives the operands' storage before the result's dtype.
MatmulFamily family_of(std::string_view name) {
  if (contains_any(name, std::array{"e4m3", "e5m2"})) {
    return contains_any(name, std::array{"block", "tile"}) ? MatmulFamily::BlockFp8 : MatmulFamily::Fp8;
  }
  return std::ranges::min({MatmulFamily::F32, MatmulFamily::F16, MatmulFamily::BF16}, {}, [&](MatmulFamily family) {
    return name.find(kMatmulFamilyNames.at(static_cast<std::size_t>(family)));
  });
}

std::vector<Probe> probes_of(const Suite& suite, const Device& device, const Selection& selection) {
  const bool short_form = selection.short_form;
  if (suite.subject == Subject::Instructions) return backend_of(device).instruction_probes();
  if (suite.subject == Subject::Spans) return span_probes(device, short_form);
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
                                      Suite{"products", Subject::Products}};
  return kSuites;
}

std::span<const Suite> gpu_suites() {
  static constexpr std::array kSuites{kStreaming,       kPlainAttention,  kPlainProducts,   kInstructions,
                                      kFastAttention,   kFastProducts[0], kFastProducts[1], kFastProducts[2],
                                      kFastProducts[3], kFastProducts[4], kGraphs};
  return kSuites;
}

SuiteResult run_suite(const Suite& suite, const Device& device, const Selection& selection,
                      const Progress& on_progress) {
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
