#include "text/tokenizer/tokenizer.hpp"

#include <random>

#include "fp8train/error.hpp"
#include "io/json.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "text/small_tokenizer.hpp"
#include "text/tokenizer/regex.hpp"

namespace fp8train {
namespace {

using test::added_token;
using test::SmallTokenizer;
using Ids = std::vector<TokenId>;

/// A pre-tokenizer of `step`, followed by a ByteLevel that splits no further.
std::string before_byte_level(const std::string& step) {
  return R"({"type": "Sequence", "pretokenizers": [)" + step +
         R"(, {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})";
}

/// The message of the InputError that loading throws.
std::string refusal(const SmallTokenizer& files) {
  try {
    files.load();
  } catch (const InputError& error) {
    return error.what();
  }
  return "it loaded";
}

TEST_CASE("merges apply by rank and then from the left in either notation") {
  const bool as_pairs = GENERATE(false, true);
  const auto tokenizer = SmallTokenizer{.merges = {{"b", "c"}, {"a", "b"}, {"a", "a"}, {"a", "bc"}, {" ", "a"}},
                                        .merges_as_pairs = as_pairs}
                             .load();
  CHECK(tokenizer.encode("abc") == Ids{259});
  CHECK(tokenizer.encode("abd") == Ids{257, 'd'});
  CHECK(tokenizer.encode("aaa") == Ids{258, 'a'});
  CHECK(tokenizer.encode("a a") == Ids{'a', 260});
  CHECK(tokenizer.encode("").empty());
  CHECK(tokenizer.vocab_size() == 261);
}

TEST_CASE("merges stop at the ends of words") {
  const auto tokenizer = SmallTokenizer{.merges = {{"a", "1"}, {"a", "'"}, {"'", "s"}, {"a", " "}}}.load();
  CHECK(tokenizer.encode("a1") == Ids{'a', '1'});
  CHECK(tokenizer.encode("a's") == Ids{'a', 258});
  CHECK(tokenizer.encode("a ") == Ids{'a', ' '});
}

// Quadratic work on these would take hours.
TEST_CASE("a megabyte of one character is tokenized") {
  const std::string one = GENERATE("a", " ");
  const std::size_t size = 1 << 20;
  const Ids ids =
      SmallTokenizer{.merges = {{one, one}, {one + one, one + one}}}.load().encode(std::string(size, one[0]));
  CHECK((ids == Ids(size / 4, 257)));
}

TEST_CASE("a megabyte of any one kind of character comes back from its tokens") {
  const std::string one = GENERATE("7", "東", "🙂", "\u3000", "\r\n", "\u0301");
  const Json split = {{"type", "Split"}, {"pattern", {{"Regex", text::kQwen2Pattern}}}, {"behavior", "Isolated"}};
  const Tokenizer tokenizer =
      SmallTokenizer{.normalizer = R"({"type": "NFC"})", .pre_tokenizer = before_byte_level(split.dump())}.load();
  std::string complete;
  while (complete.size() < 1 << 20) complete += one;
  CHECK((tokenizer.decode(tokenizer.encode(complete)) == complete));
}

TEST_CASE("ignore_merges takes a word from the vocabulary as one token") {
  SmallTokenizer files{.merges = {{"a", "b"}, {"b", "c"}, {"a", "bc"}}};
  CHECK(files.load().encode("abc") == Ids{256, 'c'});
  files.model_fields = R"("ignore_merges": true,)";
  CHECK(files.load().encode("abc") == Ids{258});
  CHECK(files.load().encode("abcd") == Ids{256, 'c', 'd'});
}

TEST_CASE("a byte without a token is left out as Hugging Face does") {
  const auto tokenizer = SmallTokenizer{.merges = {{"a", "b"}}, .missing_bytes = "x"}.load();
  CHECK(tokenizer.encode("axb") == Ids{256});
  CHECK(tokenizer.encode("x").empty());
}

TEST_CASE("add_prefix_space starts each stretch of text with one space") {
  const auto tokenizer = SmallTokenizer{.added_tokens = "[" + added_token("<s>") + "]",
                                        .pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": true})"}
                             .load();
  CHECK(tokenizer.encode("a<s>b<s> c<s>") == Ids{' ', 'a', 256, ' ', 'b', 256, ' ', 'c', 256});
  CHECK(tokenizer.encode("").empty());
}

TEST_CASE("Digits and Split divide the text before ByteLevel") {
  const auto encode = [](const std::string& step) {
    return SmallTokenizer{.merges = {{"a", "1"}, {"1", "2"}, {"12", "3"}}, .pre_tokenizer = before_byte_level(step)}
        .load()
        .encode("a123");
  };
  CHECK(encode(R"({"type": "Digits", "individual_digits": true})") == Ids{'a', '1', '2', '3'});
  CHECK(encode(R"({"type": "Digits", "individual_digits": false})") == Ids{'a', 258});
  CHECK(encode(R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "\\p{N}{1,2}"}})") ==
        Ids{'a', 257, '3'});
}

TEST_CASE("the leftmost and then longest added token wins") {
  const auto tokenizer = SmallTokenizer{.added_tokens = "[" + added_token("<a") + "," + added_token("<ab>") + "," +
                                                        added_token("b>>") + "," + added_token("z") + "]"}
                             .load();
  CHECK(tokenizer.encode("<ab>>") == Ids{257, '>'});
  CHECK(tokenizer.encode("<<abc") == Ids{'<', 256, 'b', 'c'});
  CHECK(tokenizer.encode("zb>>") == Ids{'z', 258});
}

TEST_CASE("added tokens follow their flags") {
  const auto encode = [](const std::string& flag, const std::string& text) {
    return SmallTokenizer{.added_tokens = "[" + added_token("XY", flag) + "]"}.load().encode(text);
  };
  CHECK(encode("", "a XY b") == Ids{'a', ' ', 256, ' ', 'b'});
  CHECK(encode("lstrip", "a\u3000 XY b") == Ids{'a', 256, ' ', 'b'});
  CHECK(encode("rstrip", "a XY \nb") == Ids{'a', ' ', 256, 'b'});
  CHECK(encode("single_word", "XY-XY") == Ids{256, '-', 256});
  CHECK(encode("single_word", "_XY XY1") == Ids{'_', 'X', 'Y', ' ', 'X', 'Y', '1'});
}

TEST_CASE("NFC comes after raw added tokens and before normalized ones") {
  const auto encode = [](const std::string& flag) {
    return SmallTokenizer{.added_tokens = "[" + added_token("\u1EA1", flag) + "]", .normalizer = R"({"type": "NFC"})"}
        .load()
        .encode("\u1EA1a\u0323");
  };
  CHECK(encode("") == Ids{256, 0xE1, 0xBA, 0xA1});
  CHECK(encode("normalized") == Ids{256, 256});
}

TEST_CASE("a template adds its special tokens only on request") {
  const auto tokenizer =
      SmallTokenizer{.post_processor = R"({"type": "Sequence", "processors": [{"type": "ByteLevel"}, )" +
                                       test::template_processor("[1, 2]", "[3]") + "]}"}
          .load();
  CHECK(tokenizer.encode("a") == Ids{1, 2, 'a', 3});
  CHECK(tokenizer.encode("a", {.add_special_tokens = false}) == Ids{'a'});
}

TEST_CASE("EOS and BOS come from the file that transformers prefers") {
  SmallTokenizer small;
  CHECK(!small.load().eos_id());
  small.files = {{"config.json", R"({"eos_token_id": 50256})"}};
  CHECK(!small.load().eos_id());
  small.files = {{"config.json", R"({"eos_token_id": [7, 8], "bos_token_id": 9})"}};
  CHECK(small.load().eos_id() == 7);
  small.files.emplace_back("tokenizer_config.json", R"({"eos_token": "a", "bos_token": null})");
  CHECK(small.load().eos_id() == 'a');
  small.files.emplace_back("special_tokens_map.json", R"({"eos_token": {"content": "b"}})");
  CHECK(small.load().eos_id() == 'b');
  small.files.emplace_back("tokenizer_config.json", R"({"eos_token": "a", "added_tokens_decoder": {}})");
  CHECK(small.load().eos_id() == 'a');
  CHECK(small.load().bos_id() == 9);
}

TEST_CASE("an unsupported feature is refused by name") {
  CHECK_THAT(refusal({.model_fields = R"("type": "Unigram",)"}), mentions("Unigram"));
  CHECK_THAT(refusal({.model_fields = R"("byte_fallback": true,)"}), mentions("byte_fallback"));
  CHECK_THAT(refusal({.model_fields = R"("dropout": 0.1,)"}), mentions("dropout"));
  CHECK_THAT(refusal({.model_fields = R"("end_of_word_suffix": "</w>",)"}), mentions("end_of_word_suffix"));
  CHECK_THAT(refusal({.missing_bytes = "x", .model_fields = R"("unk_token": "a",)"}), mentions("unk_token"));
  CHECK_THAT(refusal({.normalizer = R"({"type": "NFKC"})"}), mentions("tokenizer.json: the normalizer 'NFKC'"));
  CHECK_THAT(refusal({.pre_tokenizer = R"({"type": "Whitespace"})"}), mentions("Whitespace"));
  CHECK_THAT(refusal({.pre_tokenizer = R"({"type": "Metaspace", "replacement": "_"})"}), mentions("replacement"));
  CHECK_THAT(refusal({.normalizer = R"({"type": "Replace", "pattern": {"Regex": " +"}})"}), mentions("Regex"));
  CHECK_THAT(refusal({.pre_tokenizer = "null"}), mentions("ByteLevel"));
  CHECK_THAT(refusal({.pre_tokenizer = before_byte_level(R"({"type": "Punctuation", "behavior": "Twice"})")}),
             mentions("Twice"));
  CHECK_THAT(refusal({.pre_tokenizer = before_byte_level(R"({"type": "Split", "pattern": {"Regex": "\\h"}})")}),
             mentions("tokenizer.json: '\\h'"));
  CHECK_THAT(refusal({.post_processor = R"({"type": "RobertaProcessing"})"}), mentions("RobertaProcessing"));
  CHECK_THAT(refusal({.decoder = R"({"type": "WordPiece"})"}), mentions("WordPiece"));
  for (const std::string key : {"add_prefix_space", "split_special_tokens"}) {
    CHECK_THAT(refusal({.files = {{"tokenizer_config.json", "{\"" + key + "\": true}"}}}), mentions(key));
  }
}

TEST_CASE("a damaged or missing tokenizer is named") {
  CHECK_THAT(refusal({.model_fields = R"("merges": ["q q"],)"}), mentions("lacks \"qq\""));
  CHECK_THAT(refusal({.model_fields = R"("merges": [["a"]],)"}), mentions("not two tokens"));
  CHECK_THAT(refusal({.model_fields = R"("vocab": {"a": -1},)"}), mentions("model.vocab.a"));
  CHECK_THAT(refusal({.model_fields = R"("vocab": {"a": 4000000000},)"}), mentions("4000000000"));
  CHECK_THAT(refusal({.added_tokens = "[{"}), mentions("tokenizer.json:1"));
  CHECK_THAT(refusal({.files = {{"tokenizer_config.json", R"({"eos_token": "</s>"})"}}}), mentions("</s>"));
  CHECK_THROWS_WITH(Tokenizer(test::TempDir().path()), mentions("tokenizer.json is missing"));

  const test::TempDir folder;
  folder.write("tokenizer.model", "");
  CHECK_THROWS_WITH(Tokenizer(folder.path()),
                    mentions("tokenizer.model is not supported") && mentions("save_pretrained"));
  folder.write("vocab.json", R"({"a": 0})");
  folder.write("merges.txt", "#version: 0.2\r\na a\r\n");
  CHECK_THROWS_WITH(Tokenizer(folder.path()), mentions("tokenizer_class"));
  folder.write("config.json", R"({"model_type": "opt"})");
  CHECK_THROWS_WITH(Tokenizer(folder.path()), mentions("merges.txt: ") && mentions("lacks \"aa\""));
}

TEST_CASE("a tokenizer beyond a limit is refused with its file and the limit") {
  const auto list_of = [](int count, const auto& item) {
    std::string items = item(0);
    for (int i = 1; i < count; ++i) items.append(",").append(item(i));
    return items;
  };
  const std::string steps = list_of(32, [](int) { return R"({"type": "Digits", "individual_digits": true})"; });
  CHECK_THAT(refusal({.pre_tokenizer = before_byte_level(steps)}),
             mentions("tokenizer.json: 'pre_tokenizer' has more than 32 steps"));
  const std::string ids = "[" + list_of(33, [](int) { return "1"; }) + "]";
  CHECK_THAT(refusal({.post_processor = test::template_processor(ids, ids)}), mentions("more than 64 tokens"));
  CHECK_THAT(refusal({.files = {{"added_tokens.json", "{\"" + std::string(1025, 'x') + "\": 300}"}}}),
             mentions("added_tokens.json: the added token") && mentions("more than 1024 bytes"));
  const std::string tokens =
      list_of(4200, [](int i) { return test::added_token(std::string(1000, 'x') + std::to_string(i)); });
  CHECK_THAT(refusal({.added_tokens = "[" + tokens + "]"}),
             mentions("tokenizer.json: the added tokens have more than 4194304 bytes"));

  const test::TempDir folder;
  folder.write("config.json", R"({"model_type": "opt"})");
  folder.write("vocab.json", R"({"a": 0})");
  std::filesystem::resize_file(folder.write("merges.txt", ""), (128 << 20) + 1);
  CHECK_THROWS_WITH(Tokenizer(folder.path()), mentions("merges.txt: too large; the limit"));
}

TEST_CASE("text that is not UTF-8 is refused") {
  CHECK_THROWS_WITH(SmallTokenizer{}.load().encode("ab\xFF"), mentions("UTF-8 at byte 3"));
}

TEST_CASE("decoding gives the text back and skips ids without a token") {
  const auto tokenizer =
      SmallTokenizer{.merges = {{" ", "\xC3"}}, .added_tokens = "[" + added_token("<\u00e9>") + "]"}.load();
  const std::string text = "C\u00f4te \u00e9t\u00e9\n\t\U0001F999<\u00e9>";
  CHECK(tokenizer.decode(tokenizer.encode(text)) == text);
  CHECK(tokenizer.decode(Ids{'a', 258, -1, 'b'}) == "ab");
}

TEST_CASE("a stream holds a character back until it is complete") {
  StreamDecoder stream(SmallTokenizer{.merges = {{"a", "\xE2"}}}.load());
  CHECK(stream.push(256) == "a");
  CHECK(stream.push(0x82).empty());
  CHECK(stream.push(0xAC) == "\u20ac");
  CHECK(stream.push(0xE2).empty());
  CHECK(stream.push('b') == "\uFFFDb");
  CHECK(stream.push(0xF0).empty());
  CHECK(stream.finish() == "\uFFFD");
  CHECK(stream.finish().empty());
}

TEST_CASE("a stream of random bytes adds up to the one-shot decoding") {
  const auto tokenizer = SmallTokenizer{}.load();
  std::mt19937 random(1);
  StreamDecoder stream(tokenizer);
  Ids ids(5000);
  std::string streamed;
  for (TokenId& id : ids) {
    id = static_cast<TokenId>(0x70 + random() % 0x90);
    streamed += stream.push(id);
  }
  CHECK(streamed + stream.finish() == tokenizer.decode(ids));
}

}  // namespace
}  // namespace fp8train
