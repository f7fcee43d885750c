#include "text/small_tokenizer.hpp"

#include <fmt/core.h>

#include "support/files.hpp"
#include "text/tokenizer/bpe.hpp"

namespace fp8train::test {
namespace {

/// The bytes as the vocabulary spells them, escaped for a JSON string.
std::string spell(const std::string& bytes) {
  std::string escaped;
  for (const char c : text::spell_bytes(bytes)) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

void append_item(std::string& list, const std::string& item) { list.append(list.empty() ? "" : ", ").append(item); }

}  // namespace

Tokenizer SmallTokenizer::load() const {
  std::string vocabulary;
  int id = 0;
  for (; id < 256; ++id) {
    const std::string byte(1, static_cast<char>(id));
    if (missing_bytes.find(byte) == std::string::npos)
      append_item(vocabulary, fmt::format(R"("{}": {})", spell(byte), id));
  }
  std::string merge_list;
  for (const auto& [left, right] : merges) {
    append_item(vocabulary, fmt::format(R"("{}": {})", spell(left + right), id++));
    append_item(merge_list, merges_as_pairs ? fmt::format(R"(["{}", "{}"])", spell(left), spell(right))
                                            : fmt::format(R"("{} {}")", spell(left), spell(right)));
  }

  const TempDir folder;
  // Of two equal keys the later counts, so `model_fields` can replace the vocabulary and the merges.
  folder.write("tokenizer.json",
               fmt::format(R"({{"added_tokens": {}, "normalizer": {}, "pre_tokenizer": {}, "post_processor": {},
                               "decoder": {}, "model": {{"vocab": {{{}}}, "merges": [{}], {} "fuse_unk": false}}}})",
                           added_tokens, normalizer, pre_tokenizer, post_processor, decoder, vocabulary, merge_list,
                           model_fields));
  for (const auto& [name, content] : files) folder.write(name, content);
  return Tokenizer(folder.path());
}

std::string added_token(const std::string& content, const std::string& flag) {
  return fmt::format(R"({{"content": "{}", "single_word": {}, "lstrip": {}, "rstrip": {}, "normalized": {}}})", content,
                     flag == "single_word", flag == "lstrip", flag == "rstrip", flag == "normalized");
}

std::string template_processor(const std::string& before, const std::string& after) {
  return R"({"type": "TemplateProcessing",
             "single": [{"SpecialToken": {"id": "before"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "after"}}],
             "special_tokens": {"before": {"ids": )" +
         before + R"(}, "after": {"ids": )" + after + "}}}";
}

}  // namespace fp8train::test
