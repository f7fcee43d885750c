// Splitting a text into words. BPE never merges across two of them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/regex.hpp"

namespace fp8train::text {

/// What comes before a text. Some tokenizers put a space before a text or after an added token, but never within one.
enum class Start { Text, AfterAddedToken, WithinText };

/// Writes spaces as blanks.
struct Metaspace {
  /// Which stretches between added tokens get a blank in front, unless they have one.
  enum class Prepend { Never, First, Always };

  Prepend prepend = Prepend::Always;
  /// Whether every blank starts a word.
  bool split = false;
};

/// Has either the steps of a byte-level tokenizer, or those for blanks.
struct PreTokenizer {
  /// The Split and Digits steps. Each one divides the pieces of the one before.
  std::vector<Regex> splits;
  /// The final ByteLevel step: a space before each piece that has none, and then one more split.
  bool add_prefix_space = false;
  std::optional<Regex> word_pattern;

  std::optional<Metaspace> metaspace;
  /// Starts a word at each run of blanks. Set where that changes no id, since short words are quick and are cached.
  bool split_at_runs = false;

  void for_each_word(std::string_view text, Start start, const PieceSink& sink) const;
};

}  // namespace fp8train::text
