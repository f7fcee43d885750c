#include "trainer/new_tokens.hpp"

#include <cmath>
#include <functional>
#include <numeric>

#include "hub/vocabulary.hpp"

namespace fp8train::trainer {
namespace {

/// As a share of the row's norm. The row of <|im_end|> is 1.4% from the nearest other in SmolLM2-135M, which never saw
/// that token, and 14% in SmolLM2-135M-Instruct.
constexpr double kMinRowDistance = 0.03;
constexpr double kMinRowNorm = 1e-6;

double euclidean_distance(const std::vector<float>& a, const std::vector<float>& b) {
  const auto squared_difference = [](double x, double y) { return (x - y) * (x - y); };
  return std::sqrt(std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(), squared_difference));
}

}  // namespace

std::vector<std::string> special_tokens_of(const RunConfig& config) {
  std::vector<std::string> tokens;
  if (config.chat_template == NamedTemplate::ChatMl) tokens = {"<|im_start|>", "<|im_end|>"};
  tokens.insert(tokens.end(), config.additional_special_tokens.begin(), config.additional_special_tokens.end());
  return tokens;
}

std::vector<TokenId> special_tokens_in(const ChatTemplate& chat, const Tokenizer& tokenizer) {
  std::vector<TokenId> ids;
  for (const ListedToken& token : added_tokens(tokenizer))
    if (token.special && chat.source().find(token.content) != std::string::npos) ids.push_back(token.id);
  return ids;
}

bool is_untrained_token(CausalLm& model, const Tokenizer& tokenizer, TokenId token) {
  const Parameter head = model.head_weight();
  const std::int64_t rows = model.config().vocab_size;
  if (token >= rows) return false;  // No example has it, or the data would have been refused.
  const std::vector<float> own = initial_row(head, token);
  const double norm = euclidean_distance(own, std::vector<float>(own.size()));
  if (norm < kMinRowNorm) return true;

  bool has_twin = false;
  for (TokenId other = 0; other < rows; ++other) {
    if (other == token || !(tokenizer.is_special(other) || tokenizer.bytes_of(other).empty())) continue;
    if (!(euclidean_distance(own, initial_row(head, other)) < kMinRowDistance * norm)) continue;
    if (other == tokenizer.eos_id()) return false;
    has_twin = true;
  }
  return has_twin;
}

}  // namespace fp8train::trainer
