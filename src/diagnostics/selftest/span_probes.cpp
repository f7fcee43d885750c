#include "diagnostics/selftest/span_probes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "kernels/common/random.hpp"

namespace fp8train::selftest {
namespace {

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
std::vector<float> results_of(const Passes& passes, const Tensor& inputs, const Tensor& weight, bool in_spans) {
  Backend& backend = backend_of(inputs);
  const Tensor results = Tensor::zeros(inputs.device(), inputs.shape(), DType::F32);
  std::int64_t first = 0;
  for (const std::int64_t tokens : passes.tokens) {
    const Tensor x = inputs.slice(first, first + tokens).clone();
    std::optional<CaptureRegion> span;
    if (in_spans) span.emplace(backend);
    const Tensor sums = one_pass(x, weight);
    span.reset();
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

  const std::vector<float> plain = results_of(passes, inputs, weight, /*in_spans=*/false);
  backend_of(device).take_warnings();
  const std::vector<float> spanned = results_of(passes, inputs, weight, /*in_spans=*/true);
  if (const std::vector<std::string> warnings = backend_of(device).take_warnings(); !warnings.empty()) {
    return warnings.front();
  }
  const auto [wanted, got] = std::ranges::mismatch(plain, spanned);
  if (wanted == plain.end()) return {};
  return fmt::format("element {} is {} from a graph, and {} from plain launches", wanted - plain.begin(), *got,
                     *wanted);
}

}  // namespace

std::vector<Probe> span_probes(const Device& device, bool short_form) {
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

}  // namespace fp8train::selftest
