// Tokenizers with blanks, and those in vocab.json, against transformers. See make_tokenizer_fixtures.py.
#include <algorithm>

#include "io/json.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace fp8train {
namespace {

using Ids = std::vector<TokenId>;
using Texts = std::vector<std::string>;

const Json& fixture() {
  static const Json json = read_json(test::source_path("tests/fixtures/tokenizers.json"));
  return json;
}

Tokenizer load(const std::string& name) {
  const Json& cases = fixture()["cases"];
  const Json& found = *std::find_if(cases.begin(), cases.end(), [&](const Json& c) { return c["name"] == name; });
  Json files = fixture()["bases"][found["base"].get<std::string>()];
  files.merge_patch(found["files"]);
  const test::TempDir folder;
  for (const auto& [file, content] : files.get_ref<const Json::object_t&>())
    folder.write(file, content.is_string() ? content.get<std::string>() : content.dump());
  return Tokenizer(folder.path());
}

/// The part of `text` that each token stands for.
Texts sources(const std::string& name, const std::string& text) {
  Texts texts;
  for (const ByteRange& range : locate_tokens(load(name), text).ranges)
    texts.push_back(text.substr(range.begin, range.end - range.begin));
  return texts;
}

TEST_CASE("ids and decoded texts are those of AutoTokenizer") {
  const auto texts = fixture()["texts"].get<Texts>();
  for (const Json& expected : fixture()["cases"]) {
    const auto name = expected["name"].get<std::string>();
    const Tokenizer tokenizer = load(name);
    CAPTURE(name);
    CHECK(tokenizer.eos_id() == expected["eos"].get<TokenId>());
    for (std::size_t i = 0; i < texts.size(); ++i) {
      CAPTURE(texts[i]);
      CHECK(tokenizer.encode(texts[i]) == expected["ids"][i].get<Ids>());
      CHECK(tokenizer.decode(locate_tokens(tokenizer, texts[i]).ids) == expected["decoded"][i].get<std::string>());
    }
  }
}

TEST_CASE("offsets lead from blanks and fallbacks back to the text") {
  CHECK(sources("Prepend and Replace", "the the<s>Z\u2581the") == Texts{"the", " the", "<s>", "", "Z", "\u2581the"});
  CHECK(sources("Metaspace first", "Z the<s>Z\u2581the") == Texts{"", "Z", " the", "<s>", "Z", "\u2581the"});
  CHECK(sources("Llama", " the\u00fc") == Texts{" the", "\xC3", "\xBC"});
  CHECK(sources("fused unknowns", "the\u00fcZ the") == Texts{"the", "\u00fcZ", " the"});
  CHECK(sources("single unknowns", "the\u00fcZ the") == Texts{"the", "\u00fc", "Z", " the"});
  CHECK(sources("Metaspace that splits", "Z the") == Texts{"", "Z", " the"});
}

TEST_CASE("a stream drops the first blank only at the start of a text") {
  const Tokenizer tokenizer = load("Llama");
  const TokenId word = tokenizer.encode("the").back();
  CHECK(StreamDecoder(tokenizer).push(word) == " the");
  StreamDecoder reply(tokenizer, /*starts_text=*/true);
  CHECK(reply.push(word) == "the");
  CHECK(reply.push(word) == " the");
}

// Quadratic work on this would take hours.
TEST_CASE("a megabyte is tokenized as one word of blanks") {
  const std::size_t size = 1 << 20;
  CHECK(load("Replace alone").encode(std::string(size, ' '), {.add_special_tokens = false}).size() == size / 2);
}

}  // namespace
}  // namespace fp8train
