// UTF-8, the byte alphabet and patterns.
#include "text/unicode.hpp"

#include <vector>

#include "support/catch.hpp"
#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/regex.hpp"

namespace fp8train::text {
namespace {

using Pieces = std::vector<std::string>;

Pieces split(std::string_view pattern, std::string_view text, Split::Behavior behavior = Split::Behavior::Isolated,
             bool invert = false) {
  Pieces pieces;
  Split{Regex(pattern), behavior, invert}.for_each_piece(text,
                                                         [&](std::string_view piece) { pieces.emplace_back(piece); });
  return pieces;
}

TEST_CASE("overlong forms and surrogates and codes past Unicode are not UTF-8") {
  for (const std::string good :
       {"\x7F", "\xC2\x80", "\xE0\xA0\x80", "\xED\x9F\xBF", "\xF0\x90\x80\x80", "\xF4\x8F\xBF\xBF"}) {
    CHECK(valid_utf8_prefix(good) == good.size());
  }
  for (const std::string bad : {"\x80", "\xC1\xBF", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF0\x8F\xBF\xBF",
                                "\xF4\x90\x80\x80", "\xF5\x80\x80\x80", "\xE2\x82"}) {
    CHECK(valid_utf8_prefix("ab" + bad) == 2);
  }
}

TEST_CASE("each maximal ill-formed sequence becomes one replacement character") {
  CHECK(replace_invalid_utf8("\xF0\x9F\xA6x\x80\x80\xE2\x82\xAC") == "\uFFFDx\uFFFD\uFFFD\u20AC");
  CHECK(replace_invalid_utf8("\xED\xA0\x80") == "\uFFFD\uFFFD\uFFFD");
}

TEST_CASE("NFC orders and composes and keeps compatibility characters") {
  CHECK(to_nfc("a\u0302\u0323") == "\u1EAD");
  CHECK(to_nfc("\u1100\u1161\u11A8") == "\uAC01");
  CHECK(to_nfc("\u212B\uFB01") == "\u00C5\uFB01");
  CHECK(to_nfc("\u0958") == "\u0915\u093C");
  CHECK(to_nfc(std::string("\u00E9\0x", 4)) == std::string("\u00E9\0x", 4));
}

TEST_CASE("NFC sorts a long run of marks") {
  std::string mixed;
  std::string below;
  std::string above;
  for (int i = 0; i < 100'000; ++i) {
    mixed += "\u0301\u0323";
    below += "\u0323";
    above += "\u0301";
  }
  CHECK((to_nfc(mixed) == below + above));
}

TEST_CASE("the byte alphabet is GPT-2's") {
  const std::string bytes("\0 \n!~\x7F\xA0\xA1\xAD\xFF", 10);
  const std::string spelling = "\u0100\u0120\u010A!~\u0121\u0142\u00A1\u0143\u00FF";
  CHECK(spell_bytes(bytes) == spelling);
  CHECK(read_spelling(spelling) == bytes);
  CHECK(!read_spelling("a b"));
  CHECK(!read_spelling("\u2581"));
}

TEST_CASE("a pattern cuts at both ends of each match") {
  CHECK(split("b+", "abbcb") == Pieces{"a", "bb", "c", "b"});
  CHECK(split("b*", "\u00E9abb") == Pieces{"\u00E9", "a", "bb"});
  CHECK(split("b", "").empty());
}

TEST_CASE("a split keeps or drops or merges its delimiters") {
  using enum Split::Behavior;
  CHECK(split("-", "-a--b-", Removed) == Pieces{"a", "b"});
  CHECK(split("-", "-a--b-", Removed, true) == Pieces{"-", "-", "-", "-"});
  CHECK(split("-", "-a--b-", MergedWithPrevious) == Pieces{"-", "a-", "-", "b-"});
  CHECK(split("-", "-a--b-", MergedWithNext) == Pieces{"-a", "-", "-b", "-"});
  CHECK(split("-", "-a--b-", Contiguous) == Pieces{"-", "a", "--", "b", "-"});
}

TEST_CASE("anchors hold at each line feed, as in Oniguruma") {
  CHECK(split("a$", "aa\naa\raa") == Pieces{"a", "a", "\naa\ra", "a"});
  CHECK(split("^a", "aa\naa\raa") == Pieces{"a", "a\n", "a", "a\raa"});
  CHECK(split(R"(\Aa|a\z)", "aa\naa") == Pieces{"a", "a\na", "a"});
  CHECK(split(R"([$^]\$)", "a^$b") == Pieces{"a", "^$", "b"});
}

TEST_CASE("a literal pattern matches only its text") {
  const std::string text = R"(^[a]{,1}+.\w|(b*?)$)";
  CHECK(split(literal_pattern(text), "a" + text + "b") == Pieces{"a", text, "b"});
}

TEST_CASE("white space in a pattern leaves out the Mongolian vowel separator") {
  const std::string text = "\u180E \u3000\n\u180E";
  for (const char* pattern : {R"(\s+)", R"(\S+)", R"([^\s]+)"}) {
    CHECK(split(pattern, text) == Pieces{"\u180E", " \u3000\n", "\u180E"});
  }
}

TEST_CASE("a pattern that PCRE2 would read differently is refused") {
  const char* pattern = GENERATE(R"(\w)", R"([\S])", "[a[b]]", "[a&&b]", "a{1,3}+", "a{,3}", "(?m:.)");
  CHECK_THROWS_WITH(Regex(pattern), mentions("not supported"));
}

TEST_CASE("a pattern may take only linear time") {
  const std::string letters(20'000, 'a');
  CHECK(split("a+|b", letters + "b").size() == 2);
  CHECK(split("a|b", letters).size() == letters.size());
  CHECK_THROWS_WITH(split("a*[bc]|a", letters), mentions("more than 1000 steps for each byte"));
  CHECK_THROWS_WITH(split("(a|aa)+[bc]", letters.substr(0, 50)), mentions("more than 1000 steps for each byte"));
  CHECK_THROWS_WITH(Regex(letters), mentions("more than 4096 bytes"));
}

TEST_CASE("a broken pattern is named") { CHECK_THROWS_WITH(Regex("(a"), mentions("'(a' is not valid")); }

}  // namespace
}  // namespace fp8train::text
