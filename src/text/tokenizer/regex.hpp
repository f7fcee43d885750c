// The regular expressions of tokenizer.json, run by PCRE2.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace fp8train::text {

using PartSink = std::function<void(std::string_view part, bool is_match)>;

/// GPT-2's words, which the ByteLevel step finds although tokenizer.json does not say how.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen2Pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                                                  R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen35Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kO200kPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
/// Those of the Digits step.
inline constexpr std::string_view kDigitPattern = R"(\p{N})";
inline constexpr std::string_view kDigitsPattern = R"(\p{N}+)";
/// That of the Punctuation step, which counts ASCII's symbols too.
inline constexpr std::string_view kPunctuationPattern = R"([\p{P}$+<=>^`|~])";

/// The pattern that matches just `text`.
std::string literal_pattern(std::string_view text);

class Regex {
 public:
  /// `pattern` is in Oniguruma's syntax, which Hugging Face uses. A construct that would mean something else to
  /// PCRE2 is translated, or else refused with an InputError.
  explicit Regex(std::string_view pattern);

  /// Passes on each match in well-formed UTF-8 and the text between matches, in order. Only a match can be empty.
  /// Throws InputError if the pattern takes more than linear time.
  void partition(std::string_view text, const PartSink& sink) const;

  /// The pattern as it was given.
  const std::string& source() const { return source_; }

 private:
  std::string source_;
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace fp8train::text
