#include "text/tokenizer/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <new>
#include <optional>
#include <string>

#include "core/check.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/unicode.hpp"

namespace fp8train::text {
namespace {

/// Oniguruma's \s. PCRE2's also matches U+180E.
constexpr std::string_view kWhiteSpace = R"(\t-\r\x{85}\p{Z})";
/// The escaped letters that mean the same to both engines.
constexpr std::string_view kPortableEscapes = "AdDfnpPrtzZ";
constexpr std::size_t kLongestPattern = 4096;
/// A step is an item of the pattern that is tried, or a byte that the match moves over in either direction.
constexpr std::size_t kMatchStepsPerByte = 1000;

/// These take linear time on any text, so they are spared the cost of counting their steps.
constexpr std::array kLinearPatterns = {kGpt2Pattern,  kQwen2Pattern, kQwen35Pattern, kLlama3Pattern,
                                        kO200kPattern, kDigitPattern, kDigitsPattern, kPunctuationPattern};

[[noreturn]] void refuse_pattern(std::string_view pattern, std::string_view construct) {
  fail<InputError>("'{}' in the pattern '{}' is not supported", construct, pattern);
}

std::string translate_escape(std::string_view pattern, std::string_view escape, bool in_class) {
  if (escape == "\\s") return in_class ? std::string(kWhiteSpace) : fmt::format("[{}]", kWhiteSpace);
  if (escape == "\\S" && !in_class) return fmt::format("[^{}]", kWhiteSpace);
  const bool alphanumeric = std::isalnum(static_cast<unsigned char>(escape.back())) != 0;
  if (alphanumeric && kPortableEscapes.find(escape.back()) == std::string_view::npos) refuse_pattern(pattern, escape);
  return std::string(escape);
}

/// Refuses what the two engines read differently at the start of `rest`: nested and intersected classes, flags,
/// and a plus after a counted repeat, which only PCRE2 takes as possessive.
void check_portable(std::string_view pattern, std::string_view rest, bool in_class) {
  const bool differs = in_class ? rest.starts_with('[') || rest.starts_with("&&")
                                : rest.starts_with("}+") || rest.starts_with("{,") || rest.starts_with("(?m");
  if (differs) refuse_pattern(pattern, rest.substr(0, 2));
}

std::string to_pcre2_syntax(std::string_view pattern) {
  std::string result = "(*LF)";  // What ends a line depends otherwise on how PCRE2 was built.
  bool in_class = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    std::size_t size = 1;
    if (rest.starts_with("\\p{") || rest.starts_with("\\P{")) {
      size = std::min(rest.find('}'), rest.size() - 1) + 1;
      result += rest.substr(0, size);
    } else if (rest.starts_with('\\') && rest.size() > 1) {
      size = 2;
      result += translate_escape(pattern, rest.substr(0, size), in_class);
    } else if (!in_class && (rest[0] == '^' || rest[0] == '$')) {
      result += fmt::format("(?m:{})", rest[0]);  // Oniguruma's anchors hold at every line.
    } else {
      check_portable(pattern, rest, in_class);
      in_class = rest[0] == '[' || (in_class && rest[0] != ']');
      result += rest[0];
    }
    rest.remove_prefix(size);
  }
  return result;
}

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> buffer{};
  pcre2_get_error_message(code, buffer.data(), buffer.size());
  return reinterpret_cast<const char*>(buffer.data());
}

PCRE2_SPTR as_subject(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

/// Splits nest, so a match must be copied out of this before it is passed on.
pcre2_match_data* match_data_of_this_thread() {
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  return data.get();
}

/// Bounds the steps of all matches in one text. PCRE2's own limit holds for each attempt apart.
class StepMeter {
 public:
  explicit StepMeter(std::size_t text_bytes) : left_(kMatchStepsPerByte * (text_bytes + 1)) {
    if (!context_) throw std::bad_alloc();
    pcre2_set_callout(context_.get(), count, this);
  }
  StepMeter(const StepMeter&) = delete;
  StepMeter& operator=(const StepMeter&) = delete;

  pcre2_match_context* context() const { return context_.get(); }

 private:
  static int count(pcre2_callout_block* block, void* self) {
    StepMeter& meter = *static_cast<StepMeter*>(self);
    const std::size_t now = block->current_position;
    const std::size_t steps = 1 + std::max(now, meter.position_) - std::min(now, meter.position_);
    if (steps > meter.left_) return PCRE2_ERROR_CALLOUT;
    meter.left_ -= steps;
    meter.position_ = now;
    return 0;
  }

  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context_{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
  std::size_t left_;
  std::size_t position_ = 0;
};

}  // namespace

std::string literal_pattern(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(byte) != std::string_view::npos) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

struct Regex::Compiled {
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code{nullptr, pcre2_code_free};
  decltype(&pcre2_match) match = pcre2_match;
  bool is_metered = false;
};

Regex::Regex(std::string_view pattern) : source_(pattern) {
  if (pattern.size() > kLongestPattern) fail<InputError>("a pattern has more than {} bytes", kLongestPattern);
  const std::string source = to_pcre2_syntax(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  auto compiled = std::make_shared<Compiled>();
  compiled->is_metered = std::ranges::count(kLinearPatterns, pattern) == 0;
  const std::uint32_t options = PCRE2_UTF | PCRE2_UCP | (compiled->is_metered ? PCRE2_AUTO_CALLOUT : 0);
  compiled->code.reset(pcre2_compile(as_subject(source), source.size(), options, &error, &offset, nullptr));
  if (!compiled->code) fail<InputError>("the pattern '{}' is not valid: {}", pattern, error_text(error));
  // Without a JIT, matching uses the interpreter.
  if (pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE) == 0) compiled->match = pcre2_jit_match;
  compiled_ = std::move(compiled);
}

void Regex::partition(std::string_view text, const PartSink& sink) const {
  pcre2_match_data* match = match_data_of_this_thread();
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match);
  std::optional<StepMeter> meter;
  pcre2_match_context* context = compiled_->is_metered ? meter.emplace(text.size()).context() : nullptr;

  std::size_t done = 0;
  bool has_matched = false;
  for (std::size_t from = 0; from < text.size();) {
    // Checking the encoding again at each match would take quadratic time.
    const int status = compiled_->match(compiled_->code.get(), as_subject(text), text.size(), from, PCRE2_NO_UTF_CHECK,
                                        match, context);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status == PCRE2_ERROR_CALLOUT)
      fail<InputError>("a pattern in tokenizer.json takes more than {} steps for each byte of this text",
                       kMatchStepsPerByte);
    if (status < 0) fail<InputError>("the tokenizer's pattern cannot split this text: {}", error_text(status));
    const ByteRange found = {bounds[0], bounds[1]};
    if (found.begin > done) sink(text.substr(done, found.begin - done), false);
    // An empty match does not count directly after another match.
    if (found.end > done || !has_matched) sink(text.substr(found.begin, found.end - found.begin), true);
    has_matched = true;
    done = found.end;
    from = done + (found.begin == found.end ? first_character(text.substr(done)).size : 0);
  }
  if (done < text.size()) sink(text.substr(done), false);
}

}  // namespace fp8train::text
