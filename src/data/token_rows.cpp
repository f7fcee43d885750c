// Rows that are already tokenized.
#include <fmt/core.h>

#include "data/row_encoder.hpp"

namespace fp8train::data {
namespace {

/// Batches have no padding, so what a tokenizer padded would otherwise be attended to and trained on.
Example without_padding(const Row& row, const Example& padded) {
  const std::vector<TokenId> mask = row.ids("attention_mask");
  if (mask.size() != padded.input_ids.size())
    row.reject(fmt::format("'attention_mask' has {} values for {} input_ids", mask.size(), padded.input_ids.size()));
  Example kept;
  for (std::size_t i = 0; i < mask.size(); ++i) {
    if (mask[i] == 0) continue;
    if (mask[i] != 1) row.reject(fmt::format("'attention_mask' must hold only 0 and 1, not {}", mask[i]));
    kept.input_ids.push_back(padded.input_ids[i]);
    kept.labels.push_back(padded.labels[i]);
  }
  return kept;
}

}  // namespace

Example encode_token_row(const Row& row, FormatKeys keys, RowEncoder& /*encoder*/) {
  Example encoded{.input_ids = row.ids(keys.first)};
  encoded.labels = row.is_filled("labels") ? row.ids("labels") : encoded.input_ids;
  if (encoded.labels.size() != encoded.input_ids.size()) {
    row.reject(fmt::format("there are {} labels for {} input_ids; give one for each, unshifted, or {} to leave it out",
                           encoded.labels.size(), encoded.input_ids.size(), kIgnoreLabel));
  }
  return row.is_filled("attention_mask") ? without_padding(row, encoded) : encoded;
}

}  // namespace fp8train::data
