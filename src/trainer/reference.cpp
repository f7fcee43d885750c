#include "trainer/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "comm/communicator.hpp"

namespace fp8train::trainer {
namespace {

constexpr float kUnknown = std::numeric_limits<float>::quiet_NaN();

}  // namespace

ReferenceLogProbabilities::ReferenceLogProbabilities(std::string file, const std::string& fingerprint,
                                                     std::int64_t pairs)
    : file_(std::move(file)), header_(fingerprint + '\n'), values_(2 * pairs, kUnknown) {}

void ReferenceLogProbabilities::restore(const Attachments& saved) {
  if (!saved.contains(file_)) return;
  const std::string& bytes = saved.at(file_);
  if (bytes.starts_with(header_) && bytes.size() == header_.size() + std::span(values_).size_bytes())
    std::ranges::copy(std::string_view(bytes).substr(header_.size()), reinterpret_cast<char*>(values_.data()));
}

void ReferenceLogProbabilities::save(Attachments& saved) const {
  if (values_.empty()) return;
  saved[file_] = header_ + std::string(reinterpret_cast<const char*>(values_.data()), std::span(values_).size_bytes());
}

void ReferenceLogProbabilities::clear() { std::ranges::fill(values_, kUnknown); }

bool ReferenceLogProbabilities::knows(const Selection& pairs) const {
  return std::ranges::none_of(of(pairs), [](float value) { return std::isnan(value); });
}

std::vector<float> ReferenceLogProbabilities::of(const Selection& pairs) const {
  std::vector<float> values;
  for (const std::int64_t pair : pairs.examples)
    values.insert(values.end(), {values_[2 * pair], values_[2 * pair + 1]});
  return values;
}

void ReferenceLogProbabilities::add(const Runtime& runtime, std::span<const Selection> mine,
                                    std::span<const float> values) {
  struct Entry {
    std::int64_t pair;
    float chosen;
    float rejected;
  };
  std::vector<Entry> entries;
  for (const Selection& pairs : mine) {
    for (const std::int64_t pair : pairs.examples)
      entries.push_back({pair, values[2 * entries.size()], values[2 * entries.size() + 1]});
  }
  for (const auto& of_rank : runtime.communicator()->all_gather_values<Entry>("sharing the reference", entries)) {
    for (const auto& [pair, chosen, rejected] : of_rank) {
      values_[2 * pair] = chosen;
      values_[2 * pair + 1] = rejected;
    }
  }
}

}  // namespace fp8train::trainer
