// A tokenizer small enough to work out on paper.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "text/tokenizer/tokenizer.hpp"

namespace fp8train::test {

/// Ids 0 to 255 are the bytes, so 'a' is its own id. Then come the merges in order, and then the added tokens.
/// The other strings are JSON.
struct SmallTokenizer {
  std::vector<std::pair<std::string, std::string>> merges;
  bool merges_as_pairs = true;
  /// Bytes that have no token.
  std::string missing_bytes;
  /// More fields of "model", each followed by a comma.
  std::string model_fields;
  std::string added_tokens = "[]";
  std::string normalizer = "null";
  std::string pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": false})";
  std::string post_processor = "null";
  std::string decoder = R"({"type": "ByteLevel"})";
  /// The names and contents of files beside tokenizer.json.
  std::vector<std::pair<std::string, std::string>> files;

  Tokenizer load() const;
};

/// An entry of "added_tokens", with one of single_word, lstrip, rstrip and normalized turned on.
std::string added_token(const std::string& content, const std::string& flag = "");

/// A post-processor that puts `before` and `after`, which are JSON lists of ids, around a text.
std::string template_processor(const std::string& before, const std::string& after);

}  // namespace fp8train::test
