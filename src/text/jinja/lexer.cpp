#include "text/jinja/lexer.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "text/jinja/limits.hpp"
#include "text/jinja/strings.hpp"
#include "text/unicode.hpp"

namespace fp8train::jinja {
namespace {

constexpr std::size_t kLongestName = 200;
constexpr std::string_view kDigits = "0123456789_";
constexpr std::string_view kNameCharacters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

bool starts_with_digit(std::string_view text) { return !text.empty() && '0' <= text.front() && text.front() <= '9'; }

/// Every line ends with \n alone, and the last with nothing.
std::string normalize_lines(std::string_view source) {
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i)
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

/// The size of `{% word` and the white space after it, if `text` starts so and the tag ends there.
std::size_t match_bare_tag(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return 0;
  std::string_view rest = strip_start(text.substr(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2));
  if (!rest.starts_with(word)) return 0;
  rest = strip_start(rest.substr(word.size()));
  return rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}") ? text.size() - rest.size() : 0;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(normalize_lines(source)), rest_(source_), line_(line) {}

  std::vector<Token> run() {
    for (line_ = 1; !rest_.empty();) {
      std::size_t open = 0;
      while ((open = rest_.find('{', open)) != kNowhere && rest_.substr(open + 1, 1).find_first_of("{%#") != 0) ++open;
      read_text(std::min(open, rest_.size()));
      if (rest_.empty()) break;
      if (const std::size_t size = match_bare_tag(rest_, "raw")) {
        read_raw(size);
      } else {
        rest_[1] == '#' ? read_comment() : read_code();
      }
    }
    add(TokenKind::kEnd, {});
    return std::move(tokens_);
  }

 private:
  void add(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    take(text.size());
    return true;
  }

  void skip_space() { take(rest_.size() - strip_start(rest_).size()); }

  /// Text up to a tag, which decides what becomes of the white space at its end.
  void read_text(std::size_t size) {
    const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
    std::string_view text = rest_.substr(0, size);
    const std::string_view tag = rest_.substr(size, 3);
    if (tag.ends_with('-')) {
      text = strip_end(text);
    } else if (!tag.empty() && !tag.ends_with('+') && !tag.starts_with("{{")) {
      const std::size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip_start(text.substr(last_line)).empty())
        text = text.substr(0, last_line);
    }
    if (!text.empty()) add(TokenKind::kText, text);
    take(size);
  }

  void skip_opening() {
    take(2);
    if (!skip("-")) skip("+");
  }

  /// Passes `closing` and the white space that it removes, if it comes next.
  bool skip_closing(const std::string& closing) {
    const bool is_output = closing == "}}";
    if (skip("-" + closing)) {
      skip_space();
      return true;
    }
    if (!is_output && skip("+" + closing)) return true;
    if (!skip(closing)) return false;
    if (!is_output) skip("\n");
    return true;
  }

  void read_comment() {
    skip_opening();
    const std::size_t end = rest_.find("#}");
    if (end == kNowhere) refuse("a comment is never closed");
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    skip_closing("#}");
  }

  void read_raw(std::size_t tag_size) {
    take(tag_size);
    if (!skip("%}")) skip_closing("%}");
    std::size_t end = 0;
    while ((end = rest_.find("{%", end)) != kNowhere && match_bare_tag(rest_.substr(end), "endraw") == 0) ++end;
    if (end == kNowhere) refuse("'raw' has no 'endraw'");
    read_text(end);
    take(match_bare_tag(rest_, "endraw"));
    skip_closing("%}");
  }

  void read_code() {
    const std::string closing = rest_[1] == '{' ? "}}" : "%}";
    const int first_line = line_;
    add(rest_[1] == '{' ? TokenKind::kOpenOutput : TokenKind::kOpenTag, rest_.substr(0, 2));
    skip_opening();
    for (int braces = 0;;) {
      skip_space();
      if (rest_.empty()) {
        line_ = first_line;
        refuse("a tag is never closed with '{}'", closing);
      }
      if (const int line = line_; braces == 0 && skip_closing(closing)) {
        tokens_.push_back({TokenKind::kClose, closing, line});
        return;
      }
      braces += rest_.front() == '{' ? 1 : rest_.front() == '}' && braces > 0 ? -1 : 0;
      read_token();
    }
  }

  void read_token() {
    static constexpr std::array kPairs{"//", "**", "==", "!=", "<=", ">="};
    if (rest_.front() == '"' || rest_.front() == '\'') return read_string();
    if (starts_with_digit(rest_)) return read_number();
    if (const std::string_view name = take(rest_.find_first_not_of(kNameCharacters)); !name.empty()) {
      if (name.size() > kLongestName) refuse("a name is longer than {} characters", kLongestName);
      return add(TokenKind::kName, name);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(rest_.front()) == kNowhere && !rest_.starts_with("!="))
      refuse("unexpected character '{}'", rest_.substr(0, text::first_character(rest_).size));
    add(TokenKind::kSymbol, take(std::ranges::count(kPairs, rest_.substr(0, 2)) > 0 ? 2 : 1));
  }

  void read_number() {
    const bool is_index = rest_.data()[-1] == '.';
    std::string number(take(rest_.find_first_not_of(kDigits)));
    const std::size_t integer_digits = number.size();
    const auto read_part = [&](std::size_t lead) {
      if (starts_with_digit(rest_.substr(lead))) number += take(rest_.find_first_not_of(kDigits, lead));
    };
    if (!is_index && rest_.starts_with('.')) read_part(1);
    if (!is_index && (rest_.starts_with('e') || rest_.starts_with('E')))
      read_part(rest_.substr(1, 1).find_first_of("+-") == 0 ? 2 : 1);
    const TokenKind kind = number.size() == integer_digits ? TokenKind::kInteger : TokenKind::kFloat;
    std::erase(number, '_');
    add(kind, number);
  }

  void read_string() {
    const int line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.size() < 2) {
        line_ = line;
        refuse("a string is never closed");
      }
      if (skip("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    tokens_.push_back({TokenKind::kString, std::move(text), line});
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    const char letter = rest_.front();
    if (const std::size_t known = kLetters.find(letter); known != kNowhere) {
      take(1);
      text += kMeanings[known];
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      take(1);
      append_character(text, read_code_point(letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16));
    } else if ('0' <= letter && letter <= '7') {
      append_character(text,
                       read_code_point(std::min<std::size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3), 8));
    } else if (letter == 'N' || (letter & 0x80) != 0) {
      refuse("the escape '\\{}' is not supported", rest_.substr(0, text::first_character(rest_).size));
    } else if (!skip("\n")) {
      text += '\\';
    }
  }

  char32_t read_code_point(std::size_t size, int base) {
    const std::string_view digits = take(size);
    std::uint32_t code = 0;
    const char* const end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (std::cmp_not_equal(end - digits.data(), size)) refuse("an escape in a string lacks digits");
    return code;
  }

  std::string source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source, int& line) { return Lexer(source, line).run(); }

}  // namespace fp8train::jinja
