// The BPE model: its vocabulary, and from one word to its tokens.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/tokenizer/tokenizer.hpp"

namespace fp8train::text {

/// Tokens by spelling and by id.
class Vocabulary {
 public:
  /// `spelling` is the token as tokenizer.json writes it, and `bytes` what it decodes to.
  void add(const std::string& spelling, TokenId id, std::string bytes);

  std::optional<TokenId> find(const std::string& spelling) const;
  /// Empty if no token has this id.
  std::string_view bytes_of(TokenId id) const;

  /// By id. Empty where no token has it.
  std::vector<std::string> spellings() const;

  /// The number of tokens.
  std::int64_t size() const { return static_cast<std::int64_t>(ids_.size()); }
  /// One more than the largest id.
  std::int64_t id_limit() const { return static_cast<std::int64_t>(bytes_.size()); }

 private:
  std::unordered_map<std::string, TokenId> ids_;
  std::vector<std::string> bytes_;
};

inline constexpr TokenId kNoToken = -1;
/// U+2581, which stands for a space in a vocabulary from SentencePiece.
inline constexpr std::string_view kSpaceMarker = "\u2581";

/// The tokens that a word is spelled in before any merge.
struct Alphabet {
  Alphabet() { bytes.fill(kNoToken); }

  /// Whether this is SentencePiece's kind, in which bytes serve only characters that have no token.
  bool by_character() const { return !characters.empty(); }

  /// Appends the word's tokens. What has none is left out, as Hugging Face does.
  void spell(std::string_view word, std::vector<TokenId>& ids) const;

  std::unordered_map<char32_t, TokenId> characters;
  std::array<TokenId, 256> bytes;
  /// Takes the place of `bytes`.
  TokenId unknown = kNoToken;
  /// Whether a run of unknown characters is one token.
  bool fuse_unknown = false;
};

/// How a byte-level vocabulary writes these bytes, each as one visible character: a space is Ġ and a newline Ċ.
std::string spell_bytes(std::string_view bytes);

/// The bytes that a vocabulary entry stands for, or nothing if it has a character from outside the alphabet.
std::optional<std::string> read_spelling(std::string_view spelling);

struct Merge {
  TokenId left = kNoToken;
  TokenId right = kNoToken;
  TokenId merged = kNoToken;
};

class Bpe {
 public:
  Bpe() = default;
  /// Earlier merges are applied first.
  explicit Bpe(std::span<const Merge> merges);

  /// In the order in which they are applied.
  std::vector<Merge> merges() const;

  /// Holds the working memory for a series of words, on one thread.
  class Encoder {
   public:
    explicit Encoder(const Bpe& bpe) : bpe_(bpe) {}

    /// Merges the tokens of a word, which are those of `ids` from `first` on. Takes O(n log n) for n tokens.
    void merge_word(std::vector<TokenId>& ids, std::size_t first);

   private:
    /// A node of a linked list. A symbol that was merged into its left neighbour has kNoToken.
    struct Symbol {
      TokenId id;
      std::int32_t previous;
      std::int32_t next;
    };

    void propose(std::int32_t left);
    void merge(std::int32_t left, std::uint32_t rank);

    const Bpe& bpe_;
    std::vector<Symbol> symbols_;
    /// A min-heap of possible merges: the rank in the high half, the left symbol's index in the low half.
    std::vector<std::uint64_t> candidates_;
  };

 private:
  struct Slot {
    Merge merge;
    std::uint32_t rank = 0;
  };

  /// The slot that holds this pair, or else the empty one where it belongs.
  std::size_t slot_of(TokenId left, TokenId right) const;

  /// A hash table with linear probing, at most half full.
  std::vector<Slot> slots_{1};
};

}  // namespace fp8train::text
