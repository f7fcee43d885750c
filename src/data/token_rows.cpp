// Rows that are already tokenized.
#include <fmt/core.h>

#include <utility>

#include "data/row_encoder.hpp"

namespace fp8train::data {
namespace {

std::vector<bool> mask_of(const Row& row, std::string_view key, const Example& example) {
  std::vector<bool> mask = row.mask(key);
  if (mask.size() != example.input_ids.size())
    row.reject(fmt::format("'{}' has {} values for {} input_ids", key, mask.size(), example.input_ids.size()));
  return mask;
}

/// Batches have no padding, so what a tokenizer padded would otherwise be attended to and trained on.
Example without_padding(const Example& padded, const std::vector<bool>& attention_mask) {
  Example kept;
  for (std::size_t i = 0; i < attention_mask.size(); ++i) {
    if (!attention_mask[i]) continue;
    kept.input_ids.push_back(padded.input_ids[i]);
    kept.labels.push_back(padded.labels[i]);
  }
  return kept;
}

}  // namespace

EncodedRow encode_token_row(const Row& row, FormatKeys keys, RowEncoder& /*encoder*/) {
  Example example{.input_ids = row.ids(keys.first)};
  example.labels = row.is_filled("labels") ? row.ids("labels") : example.input_ids;
  if (example.labels.size() != example.input_ids.size()) {
    row.reject(fmt::format("there are {} labels for {} input_ids; give one for each, unshifted, or {} to leave it out",
                           example.labels.size(), example.input_ids.size(), kIgnoreLabel));
  }
  for (const std::string_view key : kLossMaskKeys) {
    if (!row.is_filled(key)) continue;
    const std::vector<bool> is_trained = mask_of(row, key, example);
    for (std::size_t i = 0; i < is_trained.size(); ++i) {
      if (!is_trained[i]) example.labels[i] = kIgnoreLabel;
    }
  }
  if (row.is_filled("attention_mask")) example = without_padding(example, mask_of(row, "attention_mask", example));
  return one_example(std::move(example));
}

}  // namespace fp8train::data
