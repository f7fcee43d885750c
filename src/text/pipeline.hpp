// The stages that turn a text into ids, in the order they run.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/added_tokens.hpp"
#include "text/alphabet.hpp"
#include "text/bpe.hpp"
#include "text/normalizer.hpp"
#include "text/pre_tokenizer.hpp"
#include "text/vocabulary.hpp"
#include "text/word_cache.hpp"

namespace fp8train::text {

/// What decoding drops from a text's first token, to undo the blank that encoding put before it.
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
  /// Added tokens that the normalizer puts a blank before. They take a space from the text, and decode to one.
  std::set<TokenId> spaced_ids;

  std::optional<TokenId> bos_id;
  std::optional<TokenId> eos_id;
  /// The added tokens that are marked as special.
  std::set<TokenId> special_ids;
  /// Such as "pad_token", with its text.
  std::map<std::string, std::string> named_tokens;

  /// Appends the ids of well-formed UTF-8, without the prefix and suffix, and to `ranges` where each stands in it.
  void encode(std::string_view text, Start start, std::vector<TokenId>& ids,
              std::vector<ByteRange>* ranges = nullptr) const;
};

}  // namespace fp8train::text
