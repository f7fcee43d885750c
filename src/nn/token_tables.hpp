// The matrices that have a row for each token, in which a few rows can train by themselves.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "fp8train/layers.hpp"

namespace fp8train {

struct Head;

/// A small parameter that takes the place of some rows of a table, which then get no gradient there.
class TokenRows : public ModuleBase {
 public:
  /// `values` has a row for each of the ascending `ids`. Tied tables share it.
  TokenRows(std::vector<std::int32_t> ids, Parameter values);

  const std::vector<std::int32_t>& ids() const { return ids_; }
  const Parameter& values() const { return values_; }

  /// `looked_up` is what a table of `table_rows` rows gave for `tokens`.
  Tensor replace_in(const Tensor& looked_up, const Tensor& tokens, std::int64_t table_rows);

 private:
  void upload_constants(const Device& device, std::int64_t table_rows);

  std::vector<std::int32_t> ids_;
  Parameter values_;
  Tensor number_of_token_;  ///< F32 [table's rows, 1]: its row here, counted from 1, or else 0.
  Tensor numbers_;          ///< F32 [rows here]: 1, 2 and so on.
};

/// What embeddings and the head have in common.
class TokenTable {
 public:
  virtual ~TokenTable() = default;

  virtual const Parameter& table() const = 0;
  /// Null if there are none.
  TokenRows* rows() const { return rows_.get(); }
  /// Makes them the member "token_rows", in place of any others. Only before an Engine takes the model.
  void set_rows(std::unique_ptr<TokenRows> rows);

 private:
  virtual ModuleBase& module() = 0;

  std::unique_ptr<TokenRows> rows_;
};

class TokenEmbedding : public Embedding, public TokenTable {
 public:
  TokenEmbedding(std::int64_t rows, std::int64_t features);

  const Parameter& table() const override { return weight(); }
  /// I32 [tokens] to [tokens, features].
  Tensor operator()(const Tensor& tokens);

 private:
  ModuleBase& module() override { return *this; }
};

/// From a token's features to its logits. The three functions have Linear's contracts.
class TokenHead : public Linear, public TokenTable {
 public:
  TokenHead(const TokenEmbedding& tokens, bool tied);

  const Parameter& table() const override { return weight(); }

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): a model never calls its head as a Linear.
  Tensor logits(const Tensor& x, const LogitOptions& options);
  Loss cross_entropy(const Tensor& x, std::span<const std::int32_t> labels, const LogitOptions& options);
  Tensor log_probabilities(const Tensor& x, std::span<const std::int32_t> labels, const LogitOptions& options);
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  ModuleBase& module() override { return *this; }
  Head with_rows(const LogitOptions& options) const;
};

}  // namespace fp8train
