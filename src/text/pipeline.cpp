#include "text/pipeline.hpp"

#include <string>

#include "text/byte_alphabet.hpp"
#include "text/offsets.hpp"

namespace fp8train::text {

void Pipeline::encode(std::string_view text, Start start, std::vector<TokenId>& ids,
                      std::vector<ByteRange>* ranges) const {
  Bpe::Encoder encoder(bpe);
  const auto encode_anew = [&](std::string_view word) {
    if (ignore_merges) {
      const auto whole = vocabulary.find(alphabet.by_character() ? std::string(word) : spell_bytes(word));
      if (whole) return ids.push_back(*whole);
    }
    const std::size_t first = ids.size();
    alphabet.spell(word, ids);
    encoder.merge_word(ids, first);
  };
  WordCache& cache = WordCache::of_this_thread();
  const PieceSink encode_word = [&](std::string_view word) {
    cache.append(cache_owner, word, ids, [&] { encode_anew(word); });
  };
  const auto add_token = [&](const Segment& segment) {
    if (!segment.token) return;
    ids.push_back(*segment.token);
    if (ranges) ranges->push_back(segment.token_range);
  };

  for (const Segment& raw : raw_tokens.split(text)) {
    const bool starts_text = raw.text.data() == text.data();
    const bool drops_prefix = starts_text && start == Start::WithinText && normalizer == Normalizer::BlanksWithPrefix;
    const Normalizer applied = drops_prefix ? Normalizer::Blanks : normalizer;
    const std::string normalized = normalize(applied, raw.text);
    const std::size_t first_range = ranges ? ranges->size() : 0;
    for (const Segment& segment : normalized_tokens.split(normalized)) {
      const std::size_t first_id = ids.size();
      const bool is_first = starts_text && segment.text.data() == normalized.data();
      pre_tokenizer.for_each_word(segment.text, is_first ? start : Start::AfterAddedToken, encode_word);
      if (ranges)
        align_tokens(std::span(ids).subspan(first_id), vocabulary, alphabet, normalized, segment.text, *ranges);
      add_token(segment);
    }
    if (ranges) {
      const std::span added = std::span(*ranges).subspan(first_range);
      undo_normalizer(applied, raw.text, normalized, added);
      const auto offset = static_cast<std::size_t>(raw.text.data() - text.data());
      for (ByteRange& range : added) range = {range.begin + offset, range.end + offset};
    }
    add_token(raw);
  }
}

}  // namespace fp8train::text
