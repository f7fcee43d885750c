// fp8train's side of tokenize.sh: encodes each line of a file once, and prints "SECONDS TOKENS CHECKSUM".
#include <fmt/core.h>

#include <chrono>
#include <exception>
#include <sstream>

#include "core/check.hpp"
#include "io/files.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "text/unicode.hpp"

namespace fp8train {
namespace {

std::vector<std::string> read_lines(const std::string& file) {
  const std::string content = read_file(file);
  // An exception cannot leave a parallel loop.
  if (text::valid_utf8_prefix(content) < content.size()) fail<InputError>("{}: the file is not valid UTF-8", file);
  std::istringstream stream(content);
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);)
    if (!line.empty()) lines.push_back(line);
  return lines;
}

void run(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  std::vector<std::vector<TokenId>> encoded(texts.size());
  const auto start = std::chrono::steady_clock::now();
#pragma omp parallel for schedule(dynamic, 64)
  for (std::size_t i = 0; i < texts.size(); ++i) encoded[i] = tokenizer.encode(texts[i], {.add_special_tokens = false});
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  std::int64_t tokens = 0;
  std::uint32_t checksum = 0;
  for (const std::vector<TokenId>& ids : encoded) {
    tokens += std::ssize(ids);
    for (const TokenId id : ids) checksum = checksum * 31 + static_cast<std::uint32_t>(id);
  }
  fmt::print("{:.6f} {} {}\n", elapsed.count(), tokens, checksum);
}

}  // namespace
}  // namespace fp8train

int main(int argc, char** argv) try {
  if (argc != 3) throw fp8train::UsageError("usage: tokenize_benchmark MODEL_FOLDER TEXT_FILE");
  fp8train::run(fp8train::Tokenizer(argv[1]), fp8train::read_lines(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
