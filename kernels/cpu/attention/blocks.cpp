#include "kernels/cpu/attention/blocks.hpp"

#include <algorithm>

FP8TRAIN_CPU_BEGIN
namespace {

std::int64_t longest_sequence(const Tensor& offsets) {
  const auto* offset = offsets.data<std::int32_t>();
  std::int32_t longest = 0;
  for (std::int64_t i = 1; i < offsets.numel(); ++i) longest = std::max(longest, offset[i] - offset[i - 1]);
  return longest;
}

}  // namespace

AttentionBlocks::AttentionBlocks(const op::AttentionProblem& attention)
    : problem(attention),
      packing(packing_for(problem.qkv.dtype())),
      tokens(rows_of(problem.qkv)),
      sequences(problem.offsets.numel() - 1),
      longest(longest_sequence(problem.offsets)),
      mask{.window = problem.window > 0 ? std::min(problem.window, longest) : longest,
           .ahead = problem.causal ? 0 : longest},
      group(problem.heads / problem.key_value_heads),
      features{0, columns_of(problem.qkv) / (problem.heads + 2 * problem.key_value_heads)},
      feature_words(words_for(packing, features.size())),
      width(round_up(features.size(), 2 * kLanes)) {}

Head AttentionBlocks::head(std::int64_t sequence, std::int64_t index) const {
  const auto* offset = problem.offsets.data<std::int32_t>() + sequence;
  return {.tokens = {offset[0], offset[1]}, .index = index};
}

Operand AttentionBlocks::slot(const Tensor& tensor, const Head& head, std::int64_t index) const {
  const std::int64_t stride = columns_of(tensor);
  const std::int64_t first = head.tokens.begin * stride + index * features.size();
  return {
      .data = tensor.data<std::byte>() + first * size_of(tensor.dtype()), .dtype = tensor.dtype(), .stride = stride};
}

void AttentionBlocks::score(Range keys, float* packed, const WordMatrix& panel, float* scores) const {
  multiply({.packing = packing,
            .rows = keys.size(),
            .columns = kPanelQueries,
            .depth = features.size(),
            .left = {packed, feature_words},
            .right = panel,
            .sums = {scores, kPanelQueries}});
}

void AttentionBlocks::add_weighted(Range keys, float* transposed, float* weights, float* spare, float* sums) const {
  if (packing == Packing::Pair) {
    pack_right(packing, {.data = weights, .dtype = DType::F32, .stride = kPanelQueries, .transposed = true},
               {0, kPanelQueries}, {0, keys.size()}, {spare, kBlockKeys, kPanelQueries});
  }
  multiply({.packing = packing,
            .rows = features.size(),
            .columns = kPanelQueries,
            .depth = keys.size(),
            .left = {transposed, kBlockKeys},
            .right = {packing == Packing::Pair ? spare : weights, kPanelQueries},
            .sums = {sums, kPanelQueries},
            .accumulate = true});
}

void AttentionBlocks::draw_dropout(const Head& head, Range keys, Range queries, float* factors) const {
  const op::DropoutMask& dropout = problem.dropout;
  const RandomKey site = dropout.key.data()->with(dropout.site);
  const auto* row_keys = data_if_defined<std::int64_t>(dropout.row_keys);
  RandomKey query_keys[kPanelQueries];
  for (std::int64_t lane = 0; lane < queries.size(); ++lane) {
    const std::int64_t row = head.tokens.begin + queries.begin + lane;
    query_keys[lane] = site.with(row_keys != nullptr ? row_keys[row] : row).with(head.index);
  }
  const std::uint32_t threshold = dropout_threshold(dropout.rate);
  const float kept = 1 / (1 - dropout.rate);
  for (std::int64_t key = keys.begin; key < keys.end; ++key, factors += kPanelQueries) {
#pragma omp simd
    for (std::int64_t lane = 0; lane < kPanelQueries; ++lane) {
      factors[lane] = query_keys[lane].bits(key) >= threshold ? kept : 0.0F;
    }
  }
}

void AttentionBlocks::transpose_panel(const float* sums, float* rows) const {
  pack_left(Packing::Single, {.data = sums, .dtype = DType::F32, .stride = kPanelQueries, .transposed = true},
            {0, kPanelQueries}, features, {rows, width});
}

SlotOutput::SlotOutput(const AttentionBlocks& blocks, const Tensor& tensor, const Tensor& amax)
    : blocks_(blocks), elements_(tensor), stride_(columns_of(tensor)), amax_(data_if_defined<float>(amax)) {
  if (amax_ != nullptr) *amax_ = 0;
}

void SlotOutput::write(const Head& head, std::int64_t slot, Range positions, const float* rows, float factor) const {
  const std::int64_t count = blocks_.features.size();
  const std::int64_t first = (head.tokens.begin + positions.begin) * stride_ + slot * count;
  for (std::int64_t row = 0; row < positions.size(); ++row) {
    elements_.write(first + row * stride_, count, rows + row * blocks_.width, factor);
  }
  if (amax_ == nullptr) return;
  // A pass of its own: reading each row right after writing it would wait for every store in turn.
  float amax = 0;
  for (std::int64_t row = 0; row < positions.size(); ++row)
    amax = fold_amax(amax, elements_.amax(first + row * stride_, count));
  raise_amax(*amax_, amax);
}

FP8TRAIN_CPU_END
