// The stages that turn a text into ids, in the order they run.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace fp8train::text {

/// The tokens of short words that a thread has seen recently. Most of a text is a few thousand words, over and over.
/// A word has one place in the table, and takes it from whatever was there. All tokenizers share a thread's table.
class WordCache {
 public:
  /// Tells one tokenizer's entries from another's.
  using Owner = std::uint32_t;

  static Owner new_owner() {
    static std::atomic<Owner> last = 0;
    return ++last;
  }

  static WordCache& of_this_thread() {
    thread_local WordCache cache;
    return cache;
  }

  /// Appends the word's tokens to `ids`, which `encode` does for a word that is not in the cache.
  template <class Encode>
  void append(Owner owner, std::string_view word, std::vector<TokenId>& ids, const Encode& encode) {
    if (word.size() > kLongestWord) return encode();
    Entry& entry = entries_[std::hash<std::string_view>{}(word) % kEntries];
    if (entry.owner == owner && std::string_view(entry.word.data(), entry.word_size) == word) {
      for (const TokenId id : std::span(entry.ids).first(entry.id_count)) ids.push_back(id);
      return;
    }
    const std::size_t first = ids.size();
    encode();
    const std::span<const TokenId> added = std::span(ids).subspan(first);
    if (added.size() > kMostIds) return;
    entry.owner = owner;
    entry.word_size = static_cast<std::uint8_t>(word.copy(entry.word.data(), kLongestWord));
    entry.id_count = static_cast<std::uint8_t>(added.size());
    std::copy(added.begin(), added.end(), entry.ids.begin());
  }

 private:
  static constexpr std::size_t kEntries = 1 << 15;  // 2 MB.
  static constexpr std::size_t kLongestWord = 26;
  static constexpr std::size_t kMostIds = 8;

  /// Fills one line of the processor's cache.
  struct alignas(64) Entry {
    Owner owner = 0;
    std::uint8_t word_size = 0;
    std::uint8_t id_count = 0;
    std::array<char, kLongestWord> word{};
    std::array<TokenId, kMostIds> ids{};
  };

  std::vector<Entry> entries_ = std::vector<Entry>(kEntries);
};

/// What decoding drops from a text's first token, to undo the space marker that encoding put before it.
enum class FirstSpaces { Keep, DropLeading, DropAll };

/// Must not change once it has encoded a text.
struct Pipeline {
  Vocabulary vocabulary;

  AddedTokens raw_tokens;
  Normalizer normalizer = Normalizer::None;
  AddedTokens normalized_tokens;
  PreTokenizer pre_tokenizer;
  WordCache::Owner cache_owner = WordCache::new_owner();
  /// A word that is in the vocabulary is one token, even if no merges lead to it.
  bool ignore_merges = false;
  Alphabet alphabet;
  Bpe bpe;

  /// The special tokens that the post-processor puts around a text.
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
  FirstSpaces first_spaces = FirstSpaces::Keep;
  /// Added tokens that the normalizer puts a space marker before. They take a space from the text, and decode to one.
  std::set<TokenId> spaced_ids;

  std::optional<TokenId> bos_id;
  std::optional<TokenId> eos_id;
  std::vector<ListedToken> listed_tokens;
  TokenId first_new_id = 0;
  /// The added tokens that are marked as special.
  std::set<TokenId> special_ids;
  /// Such as "pad_token", with its text.
  std::map<std::string, std::string> named_tokens;

  /// Appends the ids of well-formed UTF-8, without the prefix and suffix, and to `ranges` where each lies in it.
  void encode(std::string_view text, Start start, std::vector<TokenId>& ids,
              std::vector<ByteRange>* ranges = nullptr) const;
};

}  // namespace fp8train::text
