#include "config/errors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/printable.hpp"
#include "io/ascii.hpp"

namespace fp8train::config {

void ErrorList::add(std::string_view origin, std::string_view problem) {
  constexpr std::size_t kMaxErrorsShown = 200;
  std::string text = printable(fmt::format("{}: {}", origin, problem));
  if (std::ranges::count(errors_, text, &Entry::text) > 0) return;
  if (errors_.size() == kMaxErrorsShown) {
    ++left_out_;
    return;
  }
  const std::size_t colon = origin.rfind(':');
  const auto line = ascii::parse_count(origin.substr(colon + 1));
  const std::string_view source = line ? origin.substr(0, colon) : origin;
  const auto index = static_cast<std::size_t>(std::ranges::find(sources_, source) - sources_.begin());
  if (index == sources_.size()) sources_.emplace_back(source);
  errors_.push_back({.source = index, .line = static_cast<std::size_t>(line.value_or(0)), .text = std::move(text)});
}

void ErrorList::throw_if_any() const {
  if (errors_.empty()) return;
  if (errors_.size() == 1) throw ConfigError(errors_[0].text);
  std::vector<Entry> sorted = errors_;
  std::ranges::stable_sort(sorted, {}, [](const Entry& error) { return std::pair(error.source, error.line); });
  std::string message = fmt::format("{} settings need a change:", errors_.size() + left_out_);
  for (const Entry& error : sorted) message += "\n  " + error.text;
  if (left_out_ > 0) message += fmt::format("\n  and {} more", left_out_);
  throw ConfigError(message);
}

}  // namespace fp8train::config
