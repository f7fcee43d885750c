// Changes to the tables that have a row for each token: their size, the rows of new tokens, and rows that train apart.
// All come before an Engine takes the model, and change only how its weights will be read.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fp8train/engine.hpp"
#include "models/causal_lm.hpp"

namespace fp8train {

struct NamedTable {
  std::string module;  ///< PEFT's name for it.
  TokenTable* layer = nullptr;
};

/// The embeddings first, and the head last.
std::vector<NamedTable> token_tables(const CausalLm& model);
bool has_tied_head(const CausalLm& model);

/// The weights of `model` in a model of `config`, which may have another vocab_size, or a head of its own. Rows that
/// `model` lacks start from the mean row, and so do those from `options.new_tokens`.
std::unique_ptr<CausalLm> with_vocabulary(std::unique_ptr<CausalLm> model, const ModelConfig& config,
                                          const ModelOptions& options = {});

std::vector<float> initial_row(const Parameter& table, std::int64_t row);
/// Gives these rows of a table the rows that `read` has, in that order.
void replace_rows(const Parameter& table, std::vector<std::int32_t> ids, ReadValues read);

/// Makes these tokens' rows a parameter of their own in every table, whether or not the rest of it trains. They get a
/// learning rate at which they can grow to the size of the other rows within a short run.
void train_token_rows(const CausalLm& model, std::vector<std::int32_t> ids);
/// Ascending; empty if no rows train apart.
std::vector<std::int32_t> trained_token_ids(const CausalLm& model);

/// Gives a parameter's values from row-major index `first` on.
using ReadParameter = std::function<void(const Parameter&, std::int64_t first, std::span<float> values)>;

/// As `read`, but a table has the rows that trained apart from it in their places.
void read_with_token_rows(const std::vector<NamedTable>& tables, const ReadParameter& read, const Parameter& parameter,
                          std::int64_t first, std::span<float> values);
/// Puts the initial values of such rows into those tables that train, which then have no rows apart.
void merge_token_rows(const CausalLm& model);

/// Which rows train apart, for a checkpoint. Empty if none do.
Attachments token_rows_attachment(const CausalLm& model);
/// The ids in it, if it is there. Throws InputError.
std::vector<std::int32_t> read_token_rows_attachment(const Attachments& attachments, const std::string& checkpoint);

/// A JSON array of token ids. Throws InputError, which names `where`.
std::vector<std::int32_t> read_token_indices(const nlohmann::json& ids, const std::string& where);

}  // namespace fp8train
