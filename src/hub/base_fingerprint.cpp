#include "hub/base_fingerprint.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "hub/lora.hpp"
#include "kernels/common/random.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

/// Training moves nearly every element of a weight, so a few will do, and a large base is not read twice.
constexpr std::int64_t kSampled = 1024;

}  // namespace

Attachments base_fingerprint(const CausalLm& model) {
  const bool adapted = has_adapters(model);
  RandomKey hash;
  std::vector<float> values;
  for (const NamedParameter& named : model.parameters()) {
    if (adapted && !named.parameter.impl().frozen) continue;
    const std::int64_t count = named.parameter.numel();
    values.resize(std::min(count, kSampled));
    named.parameter.impl().initializer({.seed = 0, .first = (count - std::ssize(values)) / 2, .values = values});
    for (const float value : values) hash = hash.with(std::bit_cast<std::uint32_t>(value));
  }
  return {{kBaseFingerprintFile, fmt::format("{:016x}\n", hash.value)}};
}

bool has_other_base(const Attachments& saved, const Attachments& current) {
  return saved.contains(kBaseFingerprintFile) && current.contains(kBaseFingerprintFile) &&
         saved.at(kBaseFingerprintFile) != current.at(kBaseFingerprintFile);
}

}  // namespace fp8train
