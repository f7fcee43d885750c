// The regular expressions of tokenizer.json, run by PCRE2.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

namespace fp8train::text {

using PieceSink = std::function<void(std::string_view piece)>;

/// GPT-2's words, which the ByteLevel step finds although tokenizer.json does not say how.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kQwen2Pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                                                  R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
/// Those of the Digits step.
inline constexpr std::string_view kDigitPattern = R"(\p{N})";
inline constexpr std::string_view kDigitsPattern = R"(\p{N}+)";

class Regex {
 public:
  /// `pattern` is in Oniguruma's syntax, which Hugging Face uses. A construct that would mean something else to
  /// PCRE2 is translated, or else refused with an InputError.
  explicit Regex(std::string_view pattern);

  /// Cuts well-formed UTF-8 at both ends of every match, and passes on the non-empty pieces in order.
  /// Throws InputError if the pattern takes more than linear time.
  void split(std::string_view text, const PieceSink& sink) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace fp8train::text
