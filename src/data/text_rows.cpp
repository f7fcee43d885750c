// Rows of plain text, with or without a prompt.
#include "data/row_encoder.hpp"

namespace fp8train::data {
namespace {

using Ids = std::vector<TokenId>;

constexpr EncodeOptions kBare = {.add_special_tokens = false};

Example all_supervised(Ids ids) { return {.input_ids = ids, .labels = std::move(ids)}; }

Example encode_document(std::string_view text, const RowPlace& place, RowEncoder& encoder) {
  Ids ids = encoder.tokenize(place, text);
  ids.push_back(encoder.eos_id(place));
  return all_supervised(std::move(ids));
}

/// Some tokenizers mark a text's start, so a later part is tokenized behind the overlap, whose ids are then left out.
Ids tokenize_part(const Passage& passage, const RowPlace& place, RowEncoder& encoder) {
  const std::string_view text = passage.text;
  const Ids overlap = encoder.tokenize(place, text.substr(0, passage.overlap), kBare);
  Ids ids = encoder.tokenize(place, text, kBare);
  const auto [in_overlap, in_ids] = std::ranges::mismatch(overlap, ids);
  if (in_overlap != overlap.end()) return encoder.tokenize(place, text.substr(passage.overlap), kBare);
  ids.erase(ids.begin(), in_ids);
  return ids;
}

}  // namespace

Example encode_passage(const Passage& passage, const RowPlace& place, RowEncoder& encoder) {
  const bool is_first = passage.overlap == 0;
  if (is_first && passage.is_last) return encode_document(passage.text, place, encoder);

  // The special tokens that belong around the whole document are those around any text.
  constexpr std::string_view kAnyText = "a";
  const Ids framed = encoder.tokenize(place, kAnyText);
  const auto inner = std::ranges::search(framed, encoder.tokenize(place, kAnyText, kBare));
  Ids ids = tokenize_part(passage, place, encoder);
  if (is_first) ids.insert(ids.begin(), framed.begin(), inner.begin());
  if (passage.is_last) {
    ids.insert(ids.end(), inner.end(), framed.end());
    ids.push_back(encoder.eos_id(place));
  }
  return all_supervised(std::move(ids));
}

Example encode_text_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  return encode_document(row.text(keys.first), row.place(), encoder);
}

Example encode_completion_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  if (holds_messages(row, keys)) return encode_chat_row(row, keys, encoder);

  // The two are tokenized apart, so that the prompt has the tokens that it will have when the model is asked.
  Example example{.input_ids = encoder.tokenize(row.place(), row.text(keys.first))};
  Ids completion = encoder.tokenize(row.place(), row.text(keys.second), kBare);
  if (const TokenId eos = encoder.eos_id(row.place()); completion.empty() || completion.back() != eos)
    completion.push_back(eos);

  example.labels.assign(example.input_ids.size(), kIgnoreLabel);
  example.labels.insert(example.labels.end(), completion.begin(), completion.end());
  example.input_ids.insert(example.input_ids.end(), completion.begin(), completion.end());
  return example;
}

}  // namespace fp8train::data
