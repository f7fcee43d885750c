// Real tokenizers, where the public test data is at hand.
#include <sstream>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace fp8train {
namespace {

using Ids = std::vector<TokenId>;

Ids read_ids(std::istream& lines) {
  std::string line;
  std::getline(lines, line);
  std::istringstream numbers(line);
  Ids ids;
  for (TokenId id = 0; numbers >> id;) ids.push_back(id);
  return ids;
}

TEST_CASE("GPT-2 and Qwen2 give the ids of llama.cpp's test vectors") {
  const auto folder = test::public_data("tokenizers");
  if (!folder) SKIP_TEST("FP8TRAIN_TEST_DATA is not set");
  const bool qwen = GENERATE(false, true);  // Qwen's folder has vocab.json and merges.txt.
  const Tokenizer tokenizer(*folder / (qwen ? "qwen2.5" : "gpt2"));
  const auto vectors = *folder / "test_vectors" / (qwen ? "ggml-vocab-qwen2.gguf" : "ggml-vocab-gpt-2.gguf");
  const std::string texts = read_file(vectors.string() + ".inp");
  std::istringstream expected(read_file(vectors.string() + ".out"));

  const std::string separator = "\n__ggml_vocab_test__\n";
  int count = 0;
  for (std::size_t start = 0, end; (end = texts.find(separator, start)) != std::string::npos;
       start = end + separator.size()) {
    const std::string text = texts.substr(start, end - start);
    const Ids ids = read_ids(expected);
    CHECK(tokenizer.encode(text) == ids);
    CHECK(tokenizer.decode(ids) == text);
    ++count;
  }
  CHECK(count > 40);
}

TEST_CASE("SmolLM2 gives Hugging Face's ids") {
  const auto folder = test::public_data("tokenizers/smollm2");
  if (!folder) SKIP_TEST("FP8TRAIN_TEST_DATA is not set");
  const Tokenizer tokenizer(*folder);
  CHECK(tokenizer.encode("<|im_start|>It's  2024, caf\u00e9 \u4f60\u597d!<|im_end|>\n") ==
        Ids{1, 1589, 506, 256, 34, 32, 34, 36, 28, 37366, 216, 18645, 250, 48392, 138, 17, 2, 198});
  CHECK(tokenizer.eos_id() == 0);
  CHECK(tokenizer.vocab_size() == 49152);
}

}  // namespace
}  // namespace fp8train
