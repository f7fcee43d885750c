// The table of cases, divided by the kernels that a failure would count against, and run on a real device.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/cuda/cuda_backend.hpp"

namespace fp8train::selftest {

struct Suite {
  std::string_view name;
  enum class Subject : std::uint8_t { Streaming, Instructions, Attention, Matmuls, Graphs } subject;
  CudaOptions kernels;                 ///< What a GPU is opened with for it.
  std::optional<MatmulFamily> family;  ///< Narrows the matmuls to one.
};

/// Every operation that has only one kernel.
inline constexpr Suite kStreaming{"streaming", Suite::Subject::Streaming};
/// The instructions that fast attention is made of.
inline constexpr Suite kInstructions{"instructions", Suite::Subject::Instructions};
inline constexpr Suite kFastAttention{"fast attention", Suite::Subject::Attention};
inline constexpr Suite kPlainAttention{"plain attention", Suite::Subject::Attention, {.plain_attention = true}};
/// BF16 comes before FP8, which falls back on it.
inline constexpr std::array kFastMatmuls{
    Suite{"fp32 fast products", Suite::Subject::Matmuls, {}, MatmulFamily::F32},
    Suite{"fp16 fast products", Suite::Subject::Matmuls, {}, MatmulFamily::F16},
    Suite{"bf16 fast products", Suite::Subject::Matmuls, {}, MatmulFamily::BF16},
    Suite{"fp8 fast products", Suite::Subject::Matmuls, {}, MatmulFamily::Fp8},
    Suite{"blockwise fast products", Suite::Subject::Matmuls, {}, MatmulFamily::BlockFp8},
    Suite{"mxfp8 fast products", Suite::Subject::Matmuls, {}, MatmulFamily::MxFp8}};
inline constexpr Suite kPlainMatmuls{
    "plain products", Suite::Subject::Matmuls, {.slow_matmuls = MatmulFamilies::all()}};
/// Work in graph capture regions, against the same work launched piece by piece.
inline constexpr Suite kGraphs{"graphs", Suite::Subject::Graphs};

std::span<const Suite> cpu_suites();
/// Those whose failure could leave the GPU unusable for the others, and has a fallback, come last.
std::span<const Suite> gpu_suites();

/// The texts are looked for in "suite: case".
struct Selection {
  bool short_form = false;        ///< Only the cases of a GPU's first run.
  std::vector<std::string> only;  ///< One of them must occur, if there are any.
  std::vector<std::string> skip;  ///< None may occur.
  bool allows_fallbacks = false;  ///< Otherwise a matmul that a slower kernel had to take fails its case.
};

struct Failure {
  std::string name;
  std::string problem;  ///< One or more lines.
};

struct SuiteResult {
  std::int64_t cases = 0;  ///< That ran.
  std::vector<Failure> failures;
  bool device_lost = false;  ///< The last failure left the device unusable for the rest of this process.
};

using OnProgress = std::function<void(std::int64_t done, std::int64_t total)>;

/// An Error from the device fails its case. Only OutOfMemoryError, which says nothing of a kernel, is passed on.
SuiteResult run_suite(const Suite& suite, const Device& device, const Selection& selection,
                      const OnProgress& on_progress = {});

}  // namespace fp8train::selftest
