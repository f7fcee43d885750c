#include "nn/token_tables.hpp"

#include <utility>

#include "core/check.hpp"
#include "fp8train/custom.hpp"
#include "fp8train/math.hpp"
#include "nn/layer_support.hpp"
#include "nn/module_impl.hpp"
#include "ops/cross_entropy.hpp"

namespace fp8train {
namespace {

constexpr const char* kTokenRowsMember = "token_rows";

std::vector<ClassRun> runs_of(const std::vector<std::int32_t>& ids) {
  std::vector<ClassRun> runs;
  for (std::int64_t row = 0; row < std::ssize(ids); ++row) {
    if (row == 0 || ids[row] != ids[row - 1] + 1) runs.push_back({.first_class = ids[row], .first_row = row});
    ++runs.back().count;
  }
  return runs;
}

}  // namespace

TokenRows::TokenRows(std::vector<std::int32_t> ids, Parameter values)
    : ids_(std::move(ids)), values_(std::move(values)) {
  register_parameter("weight", values_);
}

// Only the device has the tokens, so a one-hot matrix picks their rows.
Tensor TokenRows::replace_in(const Tensor& looked_up, const Tensor& tokens, std::int64_t table_rows) {
  if (!numbers_.defined() || numbers_.device() != tokens.device()) upload_constants(tokens.device(), table_rows);
  const Tensor number = take_rows(number_of_token_, tokens);
  const auto is_zero = [&](const Tensor& x) { return greater(1, math::abs(x)).to(looked_up.dtype()); };
  return add(looked_up * is_zero(number), matmul(is_zero(number - numbers_), parameter_values(*this, values_)));
}

void TokenRows::upload_constants(const Device& device, std::int64_t table_rows) {
  std::vector<float> number_of_token(table_rows);
  std::vector<float> numbers(ids_.size());
  for (std::size_t row = 0; row < ids_.size(); ++row)
    number_of_token[ids_[row]] = numbers[row] = static_cast<float>(row + 1);
  number_of_token_ = Tensor::from_host(device, {table_rows, 1}, number_of_token);
  numbers_ = Tensor::from_host(device, {std::ssize(numbers)}, numbers);
}

void TokenTable::set_rows(std::unique_ptr<TokenRows> rows) {
  detail::ModuleImpl& layer = module().impl();
  if (!layer.owner.expired()) fail<UsageError>("cannot change the rows that train: an Engine already holds the model");
  layer.children.clear();
  if (rows) layer.children.emplace_back(kTokenRowsMember, &rows->impl());
  rows_ = std::move(rows);
}

TokenEmbedding::TokenEmbedding(std::int64_t rows, std::int64_t features) : Embedding(rows, features) {
  impl().kind = detail::ModuleImpl::Kind::TokenEmbedding;
}

Tensor TokenEmbedding::operator()(const Tensor& tokens) {
  const Call call(*this, backward_reads_weights());
  const Tensor out = forward(tokens);
  return rows() != nullptr ? rows()->replace_in(out, tokens, weight().shape()[0]) : out;
}

TokenHead::TokenHead(const TokenEmbedding& tokens, bool tied)
    : Linear(tied ? tokens.weight() : Parameter(tokens.weight().shape(), fan_in_uniform(tokens.weight().shape()[1]))) {}

Head TokenHead::with_rows(const LogitOptions& options) const {
  Head head = head_of(*this, options);
  if (rows() != nullptr)
    head.replaced = {.layer = {.weight = weight_of(rows()->values())}, .runs = runs_of(rows()->ids())};
  return head;
}

Tensor TokenHead::logits(const Tensor& x, const LogitOptions& options) {
  if (rows() == nullptr) return Linear::logits(x, options);
  const Call call(*this);
  const ReplacedClasses replaced = with_rows(options).replaced;
  const Tensor all = Linear::logits(x);
  const Tensor own = linear(tape_of(*this), replaced.layer, {checked_input(*this, x)}, DType::F32);
  std::vector<Tensor> parts;
  std::int64_t done = 0;
  for (const ClassRun& run : replaced.runs) {
    parts.push_back(slice(all, -1, done, run.first_class));
    parts.push_back(slice(own, -1, run.first_row, run.first_row + run.count));
    done = run.first_class + run.count;
  }
  parts.push_back(slice(all, -1, done, all.size(-1)));
  return softcapped(concat(parts, -1), options);
}

Loss TokenHead::cross_entropy(const Tensor& x, std::span<const std::int32_t> labels, const LogitOptions& options) {
  const Call call(*this);
  return linear_cross_entropy(tape_of(*this), with_rows(options), checked_input(*this, x), labels);
}

Tensor TokenHead::log_probabilities(const Tensor& x, std::span<const std::int32_t> labels,
                                    const LogitOptions& options) {
  const Call call(*this);
  return linear_log_probabilities(tape_of(*this), with_rows(options), checked_input(*this, x), labels);
}

}  // namespace fp8train
