#include "text/tokenizer/pipeline.hpp"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/bpe.hpp"
#include "text/unicode.hpp"

namespace fp8train::text {
namespace {

/// How much of the start of `text` an unknown token stands for.
std::size_t unknown_size(const Alphabet& alphabet, std::string_view text) {
  std::size_t size = first_character(text).size;
  while (alphabet.fuse_unknown && size < text.size()) {
    const Character next = first_character(text.substr(size));
    if (next.code == ' ' || alphabet.characters.contains(next.code)) break;
    size += next.size;
  }
  return size;
}

/// The same for a token of these bytes.
std::size_t known_size(const Alphabet& alphabet, std::string_view bytes, std::string_view text) {
  std::size_t size = 0;
  for (const char byte : bytes) {
    const std::string_view rest = text.substr(size);
    if (byte == ' ' && !rest.starts_with(' ')) {
      if (alphabet.by_character() && rest.starts_with(kSpaceMarker)) size += kSpaceMarker.size();
    } else if (!rest.empty()) {
      size += std::min(rest.find(byte), rest.size() - 1) + 1;
    }
  }
  return size;
}

/// Appends the range in `text` of each of `ids`, which spell its part `part`. They may have spaces that the text
/// lacks, and lack bytes that have no token.
void align_tokens(std::span<const TokenId> ids, const Vocabulary& vocabulary, const Alphabet& alphabet,
                  std::string_view text, std::string_view part, std::vector<ByteRange>& ranges) {
  for (const TokenId id : ids) {
    const auto begin = static_cast<std::size_t>(part.data() - text.data());
    const std::size_t size =
        id == alphabet.unknown ? unknown_size(alphabet, part) : known_size(alphabet, vocabulary.bytes_of(id), part);
    ranges.push_back({begin, begin + size});
    part.remove_prefix(size);
  }
}

}  // namespace

void Pipeline::encode(std::string_view text, Start start, std::vector<TokenId>& ids,
                      std::vector<ByteRange>* ranges) const {
  Bpe::Encoder encoder(bpe);
  const auto encode_anew = [&](std::string_view word) {
    if (ignore_merges) {
      const auto id = vocabulary.find(alphabet.by_character() ? std::string(word) : spell_bytes(word));
      if (id) return ids.push_back(*id);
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
    const bool drops_prefix =
        starts_text && start == Start::WithinText && normalizer == Normalizer::MarkSpacesAndPrefix;
    const Normalizer applied = drops_prefix ? Normalizer::MarkSpaces : normalizer;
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
