#include "config/unknown_key.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>
#include <utility>

#include "io/ascii.hpp"

namespace fp8train::job {
namespace {

constexpr auto kShortForms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"adam_eps", "adam_epsilon"},
    {"epochs", "num_train_epochs"},
    {"lr", "learning_rate"},
    {"max_len", "max_length"},
    {"model", "model_name_or_path"},
    {"model_name", "model_name_or_path"},
    {"revision", "model_revision"},
    {"train_batch_size", "per_device_train_batch_size"},
});

/// Levenshtein's distance.
std::size_t edits_between(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j] ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replaced, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

/// Without the section: "recipe" for "fp8.recipe".
std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

std::string_view key_probably_meant(std::string_view name, std::span<const Key> keys) {
  constexpr std::size_t kLettersPerEdit = 3;
  constexpr std::size_t kMostEdits = 2;
  const std::string lower = ascii::lower(name);
  for (const auto& [form, key] : kShortForms) {
    if (lower == form) return key;
  }
  std::string_view best;
  std::size_t fewest = std::min(last_part(lower).size() / kLettersPerEdit, kMostEdits) + 1;
  for (const Key& key : keys) {
    if (last_part(lower) == last_part(key.name)) return key.name;  // Its section is missing or wrong.
    if (lower.size() > key.name.size() + kMostEdits) continue;
    const std::size_t edits = edits_between(lower, key.name);
    if (edits < fewest) std::tie(best, fewest) = std::pair(key.name, edits);
  }
  return best;
}

std::string explain_unknown_key(std::string_view name, std::span<const Key> keys) {
  const std::string lower = ascii::lower(name);
  for (const Key& key : keys) {
    if (key.name.starts_with(lower + '.'))
      return fmt::format("'{}' takes no value of its own; set the keys under it, such as '{}'", name, key.name);
  }
  const std::string_view closest = key_probably_meant(name, keys);
  if (closest.empty())
    return fmt::format("unknown key '{}'; it is not supported, and 'fp8train --help' lists those that are", name);
  return fmt::format("unknown key '{}'; did you mean '{}'?", name, closest);
}

}  // namespace fp8train::job
