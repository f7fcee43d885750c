// The stages before BPE: finding added tokens, normalising, and splitting into words, across which BPE never merges.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/regex.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace fp8train::text {

/// A token such as <|endoftext|>, which is found in a text as it stands, before that is split into words.
struct AddedToken {
  std::string content;
  TokenId id = 0;
  /// Not found inside a longer word.
  bool single_word = false;
  /// Swallows the white space before it, or after it.
  bool lstrip = false;
  bool rstrip = false;
};

/// Ordinary text, which may be empty, and the added token that follows it, if any.
struct Segment {
  std::string_view text;
  std::optional<TokenId> token;
  /// Where the token stands, without the white space that it swallows.
  ByteRange token_range;
};

class AddedTokens {
 public:
  void add(AddedToken token);
  std::vector<AddedToken> tokens() const;

  /// Cuts well-formed UTF-8 at the tokens. Where several fit, the leftmost wins, and then the longest.
  std::vector<Segment> split(std::string_view text) const;

 private:
  struct TrieNode {
    std::map<char, std::size_t> children;
    std::optional<AddedToken> token;
  };

  /// The longest token that `text` starts with, or null.
  const AddedToken* longest_prefix(std::string_view text) const;

  std::vector<TrieNode> trie_{1};
  /// Lets most positions skip the trie.
  std::bitset<256> first_bytes_;
};

enum class Normalizer {
  None,
  Nfc,
  MarkSpaces,           ///< A space marker for each space.
  MarkSpacesAndPrefix,  ///< The same, and one more before a text that is not empty.
};

/// Takes well-formed UTF-8.
std::string normalize(Normalizer normalizer, std::string_view text);

/// Turns ranges in `normalized` into ranges in the `original` that it was made from.
void undo_normalizer(Normalizer normalizer, std::string_view original, std::string_view normalized,
                     std::span<ByteRange> ranges);

/// What comes before a text. Some tokenizers put a space before a text or after an added token, but never within one.
enum class Start { Text, AfterAddedToken, WithinText };

/// Writes spaces as space markers.
struct Metaspace {
  /// Which stretches between added tokens get a space marker in front, unless they have one.
  enum class Prepend { Never, First, Always };

  Prepend prepend = Prepend::Always;
  /// Whether every space marker starts a word.
  bool split = false;
};

using PieceSink = std::function<void(std::string_view piece)>;

/// Divides a text at delimiters.
struct Split {
  /// What becomes of a delimiter. Contiguous joins those that follow each other.
  enum class Behavior { Isolated, Removed, MergedWithPrevious, MergedWithNext, Contiguous };

  Regex pattern;
  Behavior behavior = Behavior::Isolated;
  /// Whether the delimiters are what the pattern does not match.
  bool invert = false;

  /// Takes well-formed UTF-8, and passes on the non-empty pieces in order.
  void for_each_piece(std::string_view text, const PieceSink& sink) const;
};

/// Has either the steps of a byte-level tokenizer, or those for space markers.
struct PreTokenizer {
  /// The Split, Digits and Punctuation steps. Each one divides the pieces of the one before.
  std::vector<Split> splits;
  /// The final ByteLevel step: a space before each piece that has none, and then one more split.
  bool add_prefix_space = false;
  std::optional<Split> words;

  std::optional<Metaspace> metaspace;
  /// A run of space markers starts a word after these bytes. They are those for which that changes no id, since short
  /// words are quick and are cached.
  std::bitset<256> word_ends;

  void for_each_word(std::string_view text, Start start, const PieceSink& sink) const;
};

}  // namespace fp8train::text
