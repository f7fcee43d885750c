#include "trainer/untrained_token.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "core/check.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train::job {
namespace {

/// As a share of the row's norm. The row of <|im_end|> is 1.4% from the nearest other in SmolLM2-135M, which never saw
/// that token, and 14% in SmolLM2-135M-Instruct.
constexpr double kLeastRowDistance = 0.03;
constexpr double kLeastRowNorm = 1e-6;

Parameter head_weight(const CausalLm& model) {
  for (const NamedParameter& named : model.parameters()) {
    if (std::ranges::count(model.stored_weight(named.name).names, "lm_head.weight") > 0) return named.parameter;
  }
  fail<UsageError>("{} has no weight that is stored as lm_head.weight", model.architecture());
}

std::vector<float> initial_row(const Parameter& matrix, std::int64_t row) {
  std::vector<float> values(matrix.shape()[1]);
  matrix.impl().initializer({.seed = 0, .first = row * std::ssize(values), .values = values});
  return values;
}

double euclidean_distance(const std::vector<float>& a, const std::vector<float>& b) {
  const auto squared_difference = [](double x, double y) { return (x - y) * (x - y); };
  return std::sqrt(std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(), squared_difference));
}

}  // namespace

bool is_untrained_token(const CausalLm& model, const Tokenizer& tokenizer, TokenId token) {
  const Parameter head = head_weight(model);
  const std::int64_t rows = model.config().vocab_size;
  if (token >= rows) return false;  // No example has it, or the data would have been refused.
  const std::vector<float> own = initial_row(head, token);
  const double norm = euclidean_distance(own, std::vector<float>(own.size()));
  if (norm < kLeastRowNorm) return true;

  bool has_twin = false;
  for (TokenId other = 0; other < rows; ++other) {
    if (other == token || !(tokenizer.is_special(other) || tokenizer.bytes_of(other).empty())) continue;
    if (!(euclidean_distance(own, initial_row(head, other)) < kLeastRowDistance * norm)) continue;
    if (other == tokenizer.eos_id()) return false;
    has_twin = true;
  }
  return has_twin;
}

}  // namespace fp8train::job
