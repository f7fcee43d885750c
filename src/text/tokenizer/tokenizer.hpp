// What the library adds to the public Tokenizer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "fp8train/tokenizer.hpp"

namespace fp8train {

/// A token's index in the vocabulary.
using TokenId = std::int32_t;

/// Bytes of a text, from `begin` to before `end`.
struct ByteRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool operator==(const ByteRange&) const = default;
};

inline constexpr std::string_view kTokenizerConfigFile = "tokenizer_config.json";

struct LocatedTokens {
  std::vector<TokenId> ids;
  /// The bytes of the text that each id stands for, before any normalisation. Tokens that share a normalised character
  /// share its bytes, and a space that the tokenizer adds has none.
  std::vector<ByteRange> ranges;
};

/// Tokenizer::encode() without the tokens around a text, and with each token's place in it.
LocatedTokens locate_tokens(const Tokenizer& tokenizer, std::string_view text);

/// The ids of a text that goes on, such as a prompt. They start with what the tokenizer puts before a text, such as
/// BOS, once even if the text has that already. Nothing is put after them.
std::vector<TokenId> encode_start(const Tokenizer& tokenizer, std::string_view text);
/// The ids of a text that follows another. No token is put around it, and no space before it.
std::vector<TokenId> encode_continuation(const Tokenizer& tokenizer, std::string_view text);

/// "bos_token", "pad_token" and the like, with their texts, as a chat template sees them.
const std::map<std::string, std::string>& named_tokens(const Tokenizer& tokenizer);

/// An entry of tokenizer.json's `added_tokens`.
struct ListedToken {
  TokenId id = 0;
  std::string content;
  bool single_word = false;
  bool lstrip = false;
  bool rstrip = false;
  bool normalized = false;
  bool special = false;
};

/// From all of the files and from additional_special_tokens, by id.
const std::vector<ListedToken>& added_tokens(const Tokenizer& tokenizer);
/// The ids from this one to vocab_size() are of those additional_special_tokens that the files lack.
TokenId first_new_id(const Tokenizer& tokenizer);

/// Decodes a reply token by token, never splitting a character.
class StreamDecoder {
 public:
  /// With `starts_text`, it drops the space that SentencePiece puts before a text, and its outputs add up to
  /// Tokenizer::decode's. Without, the tokens continue a text and keep every space.
  explicit StreamDecoder(Tokenizer tokenizer, bool starts_text = false)
      : tokenizer_(std::move(tokenizer)), at_start_(starts_text) {}

  /// The text that this token completes, which may be none.
  std::string push(TokenId id);
  /// U+FFFD if the last character was left incomplete, or else nothing.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool at_start_;
  std::string pending_;
};

}  // namespace fp8train
