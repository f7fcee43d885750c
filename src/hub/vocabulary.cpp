#include "hub/vocabulary.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <utility>

#include "core/check.hpp"
#include "hub/linear_layers.hpp"
#include "io/json.hpp"
#include "models/family.hpp"
#include "nn/module_impl.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

constexpr const char* kTokenRowsFile = "token_rows.json";

/// The peak learning rate of rows that train apart, as a share of the root mean square of their table. The mean row's
/// logit is the mean logit, so no hidden state makes a new token likely until its row has moved. Adam moves an element
/// by about the rate in a step, and a fine-tune's rate is made for weights that are nearly right.
constexpr double kRowRateShare = 0.02;
constexpr std::int64_t kRowsSampledForRate = 256;

ReadValues initial_values(const Parameter& parameter) {
  return [initializer = parameter.impl().initializer](std::int64_t first, std::span<float> values) {
    initializer({.seed = 0, .first = first, .values = values});
  };
}

/// It takes a pass over the table, and so is computed only when it is first read.
class MeanRow {
 public:
  MeanRow(const Parameter& table, std::int64_t rows)
      : read_(initial_values(table)), rows_(rows), mean_(table.shape()[1]) {}

  const std::vector<float>& values() {
    const std::scoped_lock lock(computing_);
    if (is_computed_) return mean_;
    constexpr std::int64_t kRowsAtOnce = 256;
    const std::int64_t columns = std::ssize(mean_);
    std::vector<double> sums(columns);
    std::vector<float> piece;
    for (std::int64_t first = 0; first < rows_; first += kRowsAtOnce) {
      piece.resize(std::min(kRowsAtOnce, rows_ - first) * columns);
      read_(first * columns, piece);
      for_each_row(0, piece, columns, [&](std::int64_t /*row*/, std::int64_t /*column*/, std::span<float> row) {
        for (std::size_t i = 0; i < row.size(); ++i) sums[i] += row[i];
      });
    }
    for (std::int64_t i = 0; i < columns; ++i) mean_[i] = static_cast<float>(sums[i] / static_cast<double>(rows_));
    is_computed_ = true;
    return mean_;
  }

 private:
  ReadValues read_;
  std::int64_t rows_;
  std::vector<float> mean_;
  bool is_computed_ = false;
  std::mutex computing_;
};

/// The rows of `table`, but their mean for `new_tokens` and beyond its end.
Initializer extended(const Parameter& table, const TokenRange& new_tokens) {
  const std::int64_t rows = table.shape()[0];
  const std::int64_t columns = table.shape()[1];
  // What follows the tokenizer's last token is padding.
  const auto mean = std::make_shared<MeanRow>(table, new_tokens.empty() ? rows : std::min(rows, new_tokens.first));
  return [=, read = initial_values(table)](const InitialValues& piece) {
    const std::int64_t stored = std::min(rows * columns - piece.first, std::ssize(piece.values));
    if (stored > 0) read(piece.first, piece.values.first(stored));
    for_each_row(piece.first, piece.values, columns, [&](std::int64_t row, std::int64_t column, std::span<float> run) {
      if (row >= rows || new_tokens.contains(row))
        std::copy_n(mean->values().begin() + column, run.size(), run.begin());
    });
  };
}

/// In a piece of a table, overwrites what belongs to the rows `ids` with the rows that `read` has.
void overlay_rows(const std::vector<std::int32_t>& ids, const ReadValues& read, std::int64_t columns,
                  std::int64_t first, std::span<float> values) {
  for (std::int64_t row = 0; row < std::ssize(ids); ++row) {
    const std::int64_t start = ids[row] * columns;
    const std::int64_t begin = std::max(start, first);
    const std::int64_t end = std::min(start + columns, first + std::ssize(values));
    if (begin < end) read(row * columns + begin - start, values.subspan(begin - first, end - begin));
  }
}

double sampled_root_mean_square(const Parameter& table) {
  const std::int64_t rows = std::min(kRowsSampledForRate, table.shape()[0]);
  double sum = 0;
  for (std::int64_t i = 0; i < rows; ++i)
    for (const double value : initial_row(table, i * table.shape()[0] / rows)) sum += value * value;
  return std::sqrt(sum / static_cast<double>(rows * table.shape()[1]));
}

Parameter copy_of_rows(const Parameter& table, const std::vector<std::int32_t>& ids) {
  const std::int64_t columns = table.shape()[1];
  Parameter rows({std::ssize(ids), columns}, [=, read = initial_values(table)](const InitialValues& piece) {
    for_each_row(piece.first, piece.values, columns, [&](std::int64_t row, std::int64_t column, std::span<float> run) {
      read(ids[row] * columns + column, run);
    });
  });
  rows.impl().least_learning_rate = kRowRateShare * sampled_root_mean_square(table);
  rows.impl().copied_rows = std::make_shared<const CopiedRows>(CopiedRows{table, ids});
  return rows;
}

}  // namespace

std::vector<NamedTable> token_tables(const CausalLm& model) {
  std::vector<NamedTable> tables;
  for (const auto& [name, module] : model.impl().children) {
    auto* layer = dynamic_cast<TokenTable*>(module->self);
    if (layer == nullptr) continue;
    const StoredWeight stored = model.stored_weight(name + ".weight", peft_layout(model));
    tables.push_back({.module = stored.parts(layer->table().shape()).front().module(), .layer = layer});
  }
  return tables;
}

bool has_tied_head(const CausalLm& model) {
  const std::vector<NamedTable> tables = token_tables(model);
  return tables.front().layer->table() == tables.back().layer->table();
}

std::unique_ptr<CausalLm> with_vocabulary(std::unique_ptr<CausalLm> model, const ModelConfig& config,
                                          const ModelOptions& options) {
  if (options.new_tokens.empty() && defining_keys(config) == defining_keys(model->config())) return model;
  std::unique_ptr<CausalLm> result = build_model(config, options);
  result->take_source_of(*model);

  std::map<std::string, Initializer> initializers;
  for (const NamedParameter& named : model->parameters()) initializers[named.name] = named.parameter.impl().initializer;
  for (const NamedParameter& named : result->parameters())
    if (initializers.contains(named.name)) named.parameter.set_initializer(initializers[named.name]);
  const std::vector<NamedTable> before = token_tables(*model);
  const std::vector<NamedTable> after = token_tables(*result);
  for (std::size_t i = 0; i < after.size(); ++i)
    after[i].layer->table().set_initializer(extended(before.at(i).layer->table(), options.new_tokens));
  return result;
}

std::vector<float> initial_row(const Parameter& table, std::int64_t row) {
  std::vector<float> values(table.shape()[1]);
  table.impl().initializer({.seed = 0, .first = row * std::ssize(values), .values = values});
  return values;
}

void replace_rows(const Parameter& table, std::vector<std::int32_t> ids, ReadValues read) {
  table.set_initializer([base = table.impl().initializer, ids = std::move(ids), read = std::move(read),
                         columns = table.shape()[1]](const InitialValues& piece) {
    base(piece);
    overlay_rows(ids, read, columns, piece.first, piece.values);
  });
}

void train_token_rows(const CausalLm& model, std::vector<std::int32_t> ids) {
  if (ids.empty()) return;
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  if (ids.back() >= model.config().vocab_size)
    fail<InputError>("the token id {} is outside the model's vocabulary of {}", ids.back(), model.config().vocab_size);
  std::map<const detail::ParameterImpl*, Parameter> rows_of_table;
  for (const NamedTable& named : token_tables(model)) {
    Parameter& rows = rows_of_table[&named.layer->table().impl()];
    if (!rows.defined()) rows = copy_of_rows(named.layer->table(), ids);
    named.layer->set_rows(std::make_unique<TokenRows>(ids, rows));
  }
}

std::vector<std::int32_t> trained_token_ids(const CausalLm& model) {
  const TokenRows* rows = token_tables(model).front().layer->rows();
  return rows != nullptr ? rows->ids() : std::vector<std::int32_t>();
}

void read_with_token_rows(const std::vector<NamedTable>& tables, const ReadParameter& read, const Parameter& parameter,
                          std::int64_t first, std::span<float> values) {
  read(parameter, first, values);
  const auto named = std::ranges::find_if(tables, [&](const NamedTable& it) { return it.layer->table() == parameter; });
  if (named == tables.end() || named->layer->rows() == nullptr) return;
  const TokenRows& rows = *named->layer->rows();
  overlay_rows(rows.ids(), std::bind_front(read, rows.values()), parameter.shape()[1], first, values);
}

void merge_token_rows(const CausalLm& model) {
  for (const NamedTable& named : token_tables(model)) {
    const TokenRows* rows = named.layer->rows();
    if (rows == nullptr || named.layer->table().impl().frozen) continue;
    replace_rows(named.layer->table(), rows->ids(), initial_values(rows->values()));
    named.layer->set_rows(nullptr);
  }
}

Attachments token_rows_attachment(const CausalLm& model) {
  const std::vector<std::int32_t> ids = trained_token_ids(model);
  if (ids.empty()) return {};
  return {{kTokenRowsFile, Json(ids).dump() + "\n"}};
}

std::vector<std::int32_t> read_token_rows_attachment(const Attachments& attachments, const std::string& checkpoint) {
  const auto found = attachments.find(kTokenRowsFile);
  if (found == attachments.end()) return {};
  const std::string where = fmt::format("{}: {}", checkpoint, kTokenRowsFile);
  return read_token_indices(parse_json(found->second, where), where);
}

std::vector<std::int32_t> read_token_indices(const Json& ids, const std::string& where) {
  const auto is_id = [](const Json& id) { return id.is_number_integer() && id >= 0 && id < kMaxModelSize; };
  if (!ids.is_array() || !std::all_of(ids.begin(), ids.end(), is_id))
    fail<InputError>("{} must be a list of token ids, not {}", where, describe(ids));
  return ids.get<std::vector<std::int32_t>>();
}

}  // namespace fp8train
