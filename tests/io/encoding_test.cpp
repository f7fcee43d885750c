#include "io/encoding.hpp"

#include <random>
#include <vector>

#include "fp8train/error.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

using namespace std::string_literals;

std::string little_endian(std::u16string_view text) {
  std::string bytes;
  for (const char16_t unit : text) bytes += {static_cast<char>(unit), static_cast<char>(unit >> 8)};
  return bytes;
}

std::string big_endian(std::u16string_view text) {
  std::string bytes = little_endian(text);
  for (std::size_t i = 0; i < bytes.size(); i += 2) std::swap(bytes[i], bytes[i + 1]);
  return bytes;
}

/// The text, or else "refused", when the bytes come `step` at a time.
std::string streamed(std::string_view bytes, std::size_t step, const std::string& encoding = "") try {
  TextDecoder decoder("a", encoding);
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += step) text += decoder.push(bytes.substr(at, step));
  for (std::string rest; !(rest = decoder.finish()).empty();) text += rest;
  return text;
} catch (const InputError&) {
  return "refused";
}

TEST_CASE("encodings and line ends all give the same UTF-8") {
  const std::string expected = "name: “café” 日本語 🙂\n\nend\n";
  const std::u16string wide = u"name: “café” 日本語 🙂\r\n\rend\n";
  for (const std::string& bytes : {expected, "\xEF\xBB\xBFname: “café” 日本語 🙂\r\n\r\nend\r"s,
                                   little_endian(u"\uFEFF" + wide), big_endian(u"\uFEFF" + wide)}) {
    CHECK(decode_text(bytes, "a") == expected);
  }
  CHECK(decode_text("\xFF\xFE\0\0\xE9\0\0\0"s, "a") == "é");
  CHECK(decode_text("", "a").empty());
  CHECK(streamed(little_endian(wide), 3, "utf-16le") == expected);
}

TEST_CASE("a named encoding is used unless the file has a byte order mark") {
  const std::size_t step = GENERATE(1, 100);
  CHECK(streamed("\x93\xE8\xF8\x94", step, "windows-1252") == "“èø”");
  CHECK(streamed("\x93\xE8\xF8\x94", step, "cp1250") == "“čř”");
  CHECK(streamed("\x93\xFA\x96\x7B\r\n\x8C\xEA", step, "shift_jis") == "日本\n語");
  CHECK(streamed("Viet", step, "cp1258") == "Viet");  // iconv holds each letter back, in case an accent follows.
  CHECK(streamed("\xEF\xBB\xBFé", step, "windows-1252") == "é");
  CHECK(streamed(big_endian(u"\uFEFFé"), step, "utf-16le") == "é");
  CHECK(streamed("\x81", step, "windows-1252") == "refused");
  CHECK(streamed("\x93\xFA\x96", step, "shift_jis") == "refused");
  CHECK(streamed("text", step, "klingon") == "refused");
}

TEST_CASE("only the names of encodings are known") {
  for (const char* name : {"utf-8", "Latin1", "GB18030"}) CHECK(is_known_encoding(name));
  for (const std::string& name : {""s, " "s, "//IGNORE"s, "auto"s, "utf-8\0x"s}) CHECK_FALSE(is_known_encoding(name));
}

TEST_CASE("bytes that are not text are refused with their line") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"é\ncaf\xE9 ", "a:2: this is not valid UTF-8; save the file as UTF-8"},
      {"\xEF\xBB\xBF\ncaf\xE9 ", "a:2: this is not valid UTF-8; its byte order mark"},
      {"\r\xCF\xF0\xE8\xE2\xE5\xF2", "a:2: this is not valid UTF-8"},
      {std::string(100'000, '\n') + "\x81", "a:100001: this is not valid UTF-8"},
      {"é \xED\xA0\x80", "not valid UTF-8"},
      {"é \xC0\x80", "not valid UTF-8"},
      {"é \xF4\x90\x80\x80", "not valid UTF-8"},
      {"é \xF8\x88\x80\x80\x80", "not valid UTF-8"},
      {"é \xF0\x9F\x99", "the UTF-8 text ends inside a character"},
      {"some text\nthen \0 more"s, "a:2: there is a zero byte"},
      {little_endian(u"no mark"), "a:1: there is a zero byte"},
      {little_endian(u"\uFEFFa\n") + "\x00\xD8x\0"s, "a:2: this is not valid UTF-16"},
      {little_endian(u"\uFEFFa") + "b", "ends inside a character"},
  };
  for (const auto& [bytes, message] : cases) CHECK_THROWS_WITH(decode_text(bytes, "a"), mentions(message));
  CHECK(decode_text("\xF4\x8F\xBF\xBF", "a") == "\U0010FFFF");
}

TEST_CASE("decoding does not depend on how the bytes are divided") {
  const std::vector<std::vector<std::string>> alphabets = {
      {"a", "\r", "\n", "é", "日本語", "🙂"},
      {"a", " b", "\r", "\n", "\xE9 ", "\x93\xE9x"},
      {"a", "\n", "é", "🙂", "\xE9", "\x99", "\xF0\x9F"},
      {little_endian(u"a"), little_endian(u"\r"), little_endian(u"\n"), little_endian(u"🙂")}};
  std::mt19937 random(1);
  for (std::size_t trial = 0; trial < 400; ++trial) {
    const auto& alphabet = alphabets[trial % alphabets.size()];
    std::string bytes = &alphabet == &alphabets.back() ? "\xFF\xFE" : alphabet[0];
    for (auto count = random() % 12; count > 0; --count) bytes += alphabet[random() % alphabet.size()];
    REQUIRE(streamed(bytes, 1 + trial % 7) == streamed(bytes, bytes.size()));
  }
}

}  // namespace
}  // namespace fp8train
