#include "diagnostics/selftest/first_run.hpp"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "core/check.hpp"
#include "diagnostics/selftest/suites.hpp"
#include "io/files.hpp"

namespace fp8train::selftest {
namespace {

constexpr std::size_t kMostNamedCases = 3;

/// Empty if none failed.
std::string name_failures(const SuiteResult& result) {
  const std::vector<Failure>& failures = result.failures;
  if (failures.empty()) return {};
  std::string text = fmt::format("{} of {} cases", failures.size(), result.cases);
  for (std::size_t i = 0; i < std::min(failures.size(), kMostNamedCases); ++i) {
    text += fmt::format("{} '{}'", i == 0 ? ", such as" : ",", failures[i].name);
  }
  const std::string& problem = (result.device_lost ? failures.back() : failures.front()).problem;
  return fmt::format("{} ({})", text, problem.substr(0, problem.find('\n')));
}

class KernelChooser {
 public:
  KernelChooser(const OpenGpu& open, ResultCache& results) : open_(open), results_(results) {}

  /// `before` tells of the failure that made this suite necessary.
  void require(const Suite& suite, const std::string& before = "") {
    if (const auto known = results_.find(suite.name); known && known->empty()) return;
    if (const std::string failures = name_failures(run(suite)); !failures.empty()) {
      fail<Error>(
          "this GPU gives wrong results, so the run is refused: {}the '{}' suite failed {}; "
          "'fp8train selftest' shows every case, and 'device: cpu' runs without the GPU",
          before, suite.name, failures);
    }
    results_.record(suite.name, "");
  }

  /// Whether the kernels of `slow` must take the place of those that the `fast` suites test.
  bool falls_back(std::initializer_list<Suite> fast, const Suite& slow) {
    for (const Suite& suite : fast) {
      const std::string failures = failures_of(suite);
      if (failures.empty()) continue;
      const std::string finding = fmt::format("the '{}' suite failed {}", suite.name, failures);
      require(slow, finding + ", and ");
      warnings_.push_back(fmt::format("using {}, which is slower: on this GPU {}; see 'fp8train selftest'{}", slow.name,
                                      finding, how_to_check_again()));
      return true;
    }
    return false;
  }

  /// Each family has a result of its own, so that a fault in one slows no other.
  MatmulFamilies slow_matmuls() {
    MatmulFamilies slow;
    for (const Suite& fast : kFastMatmuls) {
      const MatmulFamily family = fast.family.value_or(MatmulFamily::F32);
      const bool decodes = family >= MatmulFamily::Fp8 && !slow.contains(MatmulFamily::BF16);
      const std::string name = fmt::format("{} for {} matmuls", decodes ? "BF16" : "the plain kernel",
                                           kMatmulFamilyNames.at(static_cast<std::size_t>(family)));
      if (falls_back({fast}, {name, fast.subject, {.slow_matmuls = slow.with(family)}, family}))
        slow = slow.with(family);
    }
    return slow;
  }

  /// Whether graphs of those kernels must fall back to plain launches.
  bool graphs_fail(const CudaOptions& kernels) {
    const std::string failures = failures_of({kGraphs.name, kGraphs.subject, kernels});
    if (failures.empty()) return false;
    warnings_.push_back(
        fmt::format("using no CUDA graphs: on this GPU the '{}' suite failed {}; see 'fp8train selftest'{}",
                    kGraphs.name, failures, how_to_check_again()));
    return true;
  }

  std::vector<std::string> warnings() && { return std::move(warnings_); }

 private:
  /// A shape that lacks an algorithm falls back by itself, and is no reason to slow all the others.
  SuiteResult run(const Suite& suite) const {
    return run_suite(suite, open_(suite.kernels), {.short_form = true, .allows_fallbacks = true});
  }

  std::string failures_of(const Suite& suite) {
    if (std::optional<std::string> known = results_.find(suite.name)) return *std::move(known);
    const SuiteResult result = run(suite);
    std::string failures = name_failures(result);
    results_.record(suite.name, failures);
    if (result.device_lost) {
      fail<Error>("the '{}' suite failed {}, which left the GPU unusable in this process; {}", suite.name, failures,
                  is_kept() ? "run again to use the plain kernel instead"
                            : "set XDG_CACHE_HOME to a writable folder, so that a later run can use the plain kernel");
    }
    return failures;
  }

  bool is_kept() const { return is_file(results_.file()); }

  std::string how_to_check_again() const {
    return is_kept() ? fmt::format(", and remove {} to check again", results_.file().string()) : "";
  }

  const OpenGpu& open_;
  ResultCache& results_;
  std::vector<std::string> warnings_;
};

}  // namespace

KernelChoice choose_kernels(const OpenGpu& open, ResultCache& results, bool wants_graphs) {
  KernelChooser chooser(open, results);
  chooser.require(kStreaming);
  CudaOptions kernels{.plain_attention = chooser.falls_back({kInstructions, kFastAttention}, kPlainAttention),
                      .slow_matmuls = chooser.slow_matmuls()};
  kernels.plain_launches = !wants_graphs || chooser.graphs_fail(kernels);
  return {kernels, std::move(chooser).warnings()};
}

}  // namespace fp8train::selftest
