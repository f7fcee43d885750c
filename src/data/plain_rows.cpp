// Rows that need no chat template: token ids, plain text, and a prompt with its completion.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "data/question.hpp"
#include "data/row_encoder.hpp"
#include "io/ascii.hpp"
#include "text/tokenizer/pipeline.hpp"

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

using Ids = std::vector<TokenId>;

constexpr EncodeOptions kBare = {.add_special_tokens = false};

EncodedRow all_supervised(Ids ids) { return one_example({.input_ids = ids, .labels = std::move(ids)}); }

EncodedRow dropped_as_blank() { return {.examples = {Example()}, .warnings = {{RowWarning::kBlankAnswer, {}}}}; }

/// White space after it does not count: chat templates write a newline there.
bool ends_in(const Ids& ids, TokenId token, const Tokenizer& tokenizer) {
  const auto last = std::find_if_not(
      ids.rbegin(), ids.rend(), [&](TokenId id) { return id != token && ascii::trim(tokenizer.bytes_of(id)).empty(); });
  return last != ids.rend() && *last == token;
}

/// Adds what the tokenizer puts after a text, and EOS, unless the text ends in EOS already.
void end_document(Ids& ids, const RowPlace& place, RowEncoder& encoder) {
  const Tokenizer& tokenizer = encoder.tokenizer(place);
  const TokenId eos = encoder.eos_id(place);
  if (ends_in(ids, eos, tokenizer)) return;
  const Ids& suffix = tokenizer.impl().suffix;
  ids.insert(ids.end(), suffix.begin(), suffix.end());
  if (suffix.empty() || suffix.back() != eos) ids.push_back(eos);
}

/// A later part is tokenized behind the overlap, whose ids are then left out, so that it has the ids of the full text.
Ids tokenize_later_part(const Passage& passage, const Tokenizer& tokenizer) {
  const std::string_view text = passage.text;
  const Ids overlap = tokenizer.encode(text.substr(0, passage.overlap), kBare);
  Ids ids = tokenizer.encode(text, kBare);
  const auto [in_overlap, in_ids] = std::ranges::mismatch(overlap, ids);
  if (in_overlap != overlap.end()) return encode_continuation(tokenizer, text.substr(passage.overlap));
  ids.erase(ids.begin(), in_ids);
  return ids;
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

EncodedRow encode_passage(const Passage& passage, const RowPlace& place, RowEncoder& encoder) {
  const Tokenizer& tokenizer = encoder.tokenizer(place);
  Ids ids = place.with_place([&] {
    return passage.overlap == 0 ? encode_start(tokenizer, passage.text) : tokenize_later_part(passage, tokenizer);
  });
  if (passage.is_last) end_document(ids, place, encoder);
  return all_supervised(std::move(ids));
}

EncodedRow encode_text_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  const Passage document{.text = row.text(keys.first)};
  return is_blank_text(document.text) ? dropped_as_blank() : encode_passage(document, row.place(), encoder);
}

EncodedRow encode_completion_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  if (is_conversation(row, keys)) return encode_chat_row(row, keys, encoder);
  const std::string prompt = row.text(keys.first);
  const std::string answer = row.text(keys.second);
  if (is_blank_text(answer)) return dropped_as_blank();

  // The two are tokenized apart, so that the prompt has the tokens that it will have when the model is asked.
  const Tokenizer& tokenizer = encoder.tokenizer(row.place());
  Example example{.input_ids = row.place().with_place([&] { return encode_start(tokenizer, prompt); })};
  Ids completion = row.place().with_place(
      [&] { return prompt.empty() ? tokenizer.encode(answer, kBare) : encode_continuation(tokenizer, answer); });
  if (const TokenId eos = encoder.eos_id(row.place()); !ends_in(completion, eos, tokenizer)) completion.push_back(eos);

  example.labels.assign(example.input_ids.size(), kIgnoreLabel);
  example.labels.insert(example.labels.end(), completion.begin(), completion.end());
  example.input_ids.insert(example.input_ids.end(), completion.begin(), completion.end());
  return one_example(std::move(example));
}

Question ask_token_row(const Row& row, FormatKeys keys, RowEncoder& encoder) {
  // The answer is the last run of supervised tokens, unless nothing comes before that.
  Example example = std::move(encode_token_row(row, keys, encoder).examples.front());
  const auto is_ignored = [](TokenId label) { return label == kIgnoreLabel; };
  const auto last = std::find_if_not(example.labels.rbegin(), example.labels.rend(), is_ignored);
  const auto before = std::find_if(last, example.labels.rend(), is_ignored);
  if (before == example.labels.rend()) return {.ids = std::move(example.input_ids)};

  const Tokenizer& tokenizer = encoder.tokenizer(row.place());
  const auto end_of_turn =
      std::find_if(before.base(), last.base(), [&](TokenId id) { return tokenizer.is_special(id); });
  example.input_ids.resize(before.base() - example.labels.begin());
  return {.ids = std::move(example.input_ids), .answer = tokenizer.decode(Ids(before.base(), end_of_turn))};
}

Question ask_text_row(const Row& row, FormatKeys keys, RowEncoder& /*encoder*/) {
  Question question;
  question.add_message("user", row.text(keys.first));
  return question;
}

}  // namespace fp8train::data
