#include "config/faults.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/printable.hpp"
#include "io/ascii.hpp"

namespace fp8train::config {

void Faults::add(std::string_view origin, std::string_view problem) {
  constexpr std::size_t kMostFaultsShown = 200;
  std::string text = printable(fmt::format("{}: {}", origin, problem));
  if (std::ranges::count(faults_, text, &Fault::text) > 0) return;
  if (faults_.size() == kMostFaultsShown) {
    ++left_out_;
    return;
  }
  const std::size_t colon = origin.rfind(':');
  const auto line = ascii::parse_count(origin.substr(colon + 1));
  const std::string_view source = line ? origin.substr(0, colon) : origin;
  const auto index = static_cast<std::size_t>(std::ranges::find(sources_, source) - sources_.begin());
  if (index == sources_.size()) sources_.emplace_back(source);
  faults_.push_back({.source = index, .line = static_cast<std::size_t>(line.value_or(0)), .text = std::move(text)});
}

void Faults::throw_if_any() const {
  if (faults_.empty()) return;
  if (faults_.size() == 1) throw ConfigError(faults_[0].text);
  std::vector<Fault> sorted = faults_;
  std::ranges::stable_sort(sorted, {}, [](const Fault& fault) { return std::pair(fault.source, fault.line); });
  std::string message = fmt::format("{} settings need a change:", faults_.size() + left_out_);
  for (const Fault& fault : sorted) message += "\n  " + fault.text;
  if (left_out_ > 0) message += fmt::format("\n  and {} more", left_out_);
  throw ConfigError(message);
}

}  // namespace fp8train::config
