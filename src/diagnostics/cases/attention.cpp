// Attention and AttentionBackward, one query at a time over its whole row of scores.
#include <fmt/core.h>

#include <algorithm>

#include "diagnostics/cases/references.hpp"
#include "diagnostics/check/table.hpp"

namespace fp8train::check {
namespace {

struct Setup {
  Shape lengths;
  int heads = 1;
  int key_value_heads = 1;
  std::int64_t head_size = 16;
  bool causal = true;
  std::int64_t window = 0;
  float dropout = 0;
  Fill fill = kNormal;  ///< Its special value takes the whole first token of the second sequence.
  bool bare = false;
};

std::string label(const Setup& setup) {
  return fmt::format("{} heads {}:{}x{}{}{} dropout {} {}{}", check::label(setup.lengths), setup.heads,
                     setup.key_value_heads, setup.head_size, setup.causal ? "" : " not causal",
                     setup.window > 0 ? fmt::format(" window {}", setup.window) : "", setup.dropout, setup.fill.name,
                     setup.bare ? " bare" : "");
}

/// One head of one token, as indices into the operation's tensors.
struct Query {
  std::int64_t token;
  int head;
  std::int64_t keys;         ///< How many it sees.
  std::int64_t skipped;      ///< Keys that have left its window.
  std::int64_t query;        ///< In qkv.
  std::int64_t first_key;    ///< In qkv.
  std::int64_t first_value;  ///< In qkv.
  std::int64_t out;
  std::int64_t log_sum;
};

/// The inputs that both directions share, and the forward reference.
class Problem {
 public:
  Problem(Fixture& test, DType dtype, const Setup& setup)
      : setup_(setup),
        format_(format_of(dtype)),
        bits_(dtype == DType::F32 ? 0 : test.accuracy().attention_bits),
        offsets_(offsets_of(setup.lengths)),
        tokens_(offsets_.back()),
        width_((setup.heads + 2 * setup.key_value_heads) * setup.head_size),
        mask_(test, setup.dropout, tokens_, /*with_row_keys=*/!setup.bare) {
    Values values = test.draw({tokens_, width_}, {.reach = setup.fill.reach});
    if (setup.fill.special) std::fill_n(&values[offsets_[1] * width_], width_, *setup.fill.special);
    qkv_ = test.input(dtype, {tokens_, width_}, values);
    argument_ = {.qkv = qkv_,
                 .offsets = test.indices(offsets_),
                 .max_length = *std::max_element(setup.lengths.begin(), setup.lengths.end()),
                 .causal = setup.causal,
                 .window = setup.window,
                 .heads = setup.heads,
                 .key_value_heads = setup.key_value_heads,
                 .scale = 1 / std::sqrt(static_cast<float>(setup.head_size)),
                 .dropout = mask_.argument()};
  }

  const op::AttentionProblem& argument() const { return argument_; }
  Shape out_shape() const { return {tokens_, setup_.heads * setup_.head_size}; }
  Shape log_sum_shape() const { return {setup_.heads, tokens_}; }

  struct Forward {
    Estimates out;
    Estimates log_sum;
  };

  Forward forward() const {
    Sums out(numel_of(out_shape()));
    Estimates log_sums(numel_of(log_sum_shape()));
    for (const Query& q : queries()) {
      const Estimates row = scores(q);
      const Estimate log_sum = log_sums[q.log_sum] = log_sum_exp(row);
      for (std::int64_t k = 0; k < q.keys; ++k) {
        add_scaled(&out[q.out], exp(row[k] - log_sum) * kept(q, k), &qkv_.values[q.first_value + k * width_]);
      }
    }
    return {totals(out, bits_), log_sums};
  }

  Estimates backward(const Array& out, const Array& log_sum, const Array& out_grad) const {
    Sums grad(qkv_.size());
    for (const Query& q : queries()) {
      const Estimates row = scores(q);
      const double* upstream = &out_grad.values[q.out];
      const Estimate mean_weight_grad = dot(upstream, &out.values[q.out], setup_.head_size);
      for (std::int64_t k = 0; k < q.keys; ++k) {
        const std::int64_t key = q.first_key + k * width_;
        const std::int64_t value = q.first_value + k * width_;
        const Estimate probability = exp(row[k] - log_sum[q.log_sum]);
        const Estimate weight_grad = dot(upstream, &qkv_.values[value], setup_.head_size, bits_) * kept(q, k);
        const Estimate score_grad = narrowed(probability) * (weight_grad - mean_weight_grad) * argument_.scale;
        add_scaled(&grad[q.query], score_grad, &qkv_.values[key]);
        add_scaled(&grad[key], score_grad, &qkv_.values[q.query]);
        add_scaled(&grad[value], probability * kept(q, k), upstream);
      }
    }
    return totals(grad, bits_);
  }

 private:
  static std::vector<std::int32_t> offsets_of(const Shape& lengths) {
    std::vector<std::int32_t> offsets{0};
    for (const std::int64_t length : lengths) offsets.push_back(offsets.back() + static_cast<std::int32_t>(length));
    return offsets;
  }

  std::vector<Query> queries() const {
    const std::int64_t size = setup_.head_size;
    std::vector<Query> all;
    for (std::int64_t token = 0; token < tokens_; ++token) {
      const auto next = std::upper_bound(offsets_.begin(), offsets_.end(), token);
      const std::int64_t start = *(next - 1);
      const std::int64_t skipped = setup_.window > 0 ? std::max<std::int64_t>(token - start + 1 - setup_.window, 0) : 0;
      for (int head = 0; head < setup_.heads; ++head) {
        const int group = head / (setup_.heads / setup_.key_value_heads);
        const std::int64_t first_key = (start + skipped) * width_ + (setup_.heads + group) * size;
        all.push_back({.token = token,
                       .head = head,
                       .keys = (setup_.causal ? token + 1 : *next) - start - skipped,
                       .skipped = skipped,
                       .query = token * width_ + head * size,
                       .first_key = first_key,
                       .first_value = first_key + setup_.key_value_heads * size,
                       .out = (token * setup_.heads + head) * size,
                       .log_sum = head * tokens_ + token});
      }
    }
    return all;
  }

  Estimates scores(const Query& q) const {
    Estimates row;
    for (std::int64_t k = 0; k < q.keys; ++k) {
      row.push_back(dot(&qkv_.values[q.query], &qkv_.values[q.first_key + k * width_], setup_.head_size, bits_) *
                    argument_.scale);
    }
    return row;
  }

  Estimate kept(const Query& q, std::int64_t key) const {
    return mask_.factor(mask_.row_key(q.token).with(q.head), q.skipped + key);
  }

  /// Allows for a rounding to the inputs' dtype.
  Estimate narrowed(Estimate x) const {
    return {x.value, x.error + std::abs(x.value) * format_.spacing(1) / 2 + format_.spacing(0)};
  }

  /// Adds weight × a head's vector to `sums`.
  void add_scaled(Sum* sums, Estimate weight, const double* vector) const {
    const auto [value, error] = narrowed(weight);
    for (std::int64_t i = 0; i < setup_.head_size; ++i) sums[i].add({value * vector[i], error * std::abs(vector[i])});
  }

  Setup setup_;
  Format format_;
  int bits_;
  std::vector<std::int32_t> offsets_;
  std::int64_t tokens_;
  std::int64_t width_;
  Mask mask_;
  Array qkv_;
  op::AttentionProblem argument_;
};

/// Backward starts from the reference's results, so that a fault in one direction fails only that direction's outputs.
void attention(Fixture& test, DType dtype, const Setup& setup) {
  const Problem problem(test, dtype, setup);
  const op::Attention forward{.problem = problem.argument(),
                              .out = test.output(dtype, problem.out_shape()),
                              .log_sum = test.output(DType::F32, problem.log_sum_shape()),
                              .amax = test.amax_output(setup.bare)};
  test.run(forward);
  const Problem::Forward expected = problem.forward();
  test.expect_with_amax("out", forward.out, expected.out, forward.amax);
  test.expect("log_sum", forward.log_sum, expected.log_sum);

  const Array out = test.input(dtype, problem.out_shape(), values_of(expected.out));
  const Array log_sum = test.input(DType::F32, problem.log_sum_shape(), values_of(expected.log_sum));
  const Array out_grad = test.input(dtype, problem.out_shape());
  const op::AttentionBackward backward{.problem = problem.argument(),
                                       .out = out,
                                       .log_sum = log_sum,
                                       .out_grad = out_grad,
                                       .qkv_grad = test.output(dtype, problem.argument().qkv.shape()),
                                       .amax = test.amax_output(setup.bare)};
  test.run(backward);
  test.expect_with_amax("qkv_grad", backward.qkv_grad, problem.backward(out, log_sum, out_grad), backward.amax);
}

}  // namespace

void add_attention_cases(Table& table) {
  std::vector<Setup> setups{
      {.lengths = {0}},
      {.lengths = {1}},
      {.lengths = {0, 17, 0, 1, 10, 0}, .heads = 3, .key_value_heads = 3},
      {.lengths = {32, 64, 65}, .heads = 2, .key_value_heads = 2, .head_size = 8, .bare = true},
      {.lengths = {37, 5}, .heads = 6, .key_value_heads = 2},
      {.lengths = {70, 3, 33}, .heads = 4, .key_value_heads = 2, .head_size = 20, .dropout = 0.25F},
      {.lengths = {9, 40}, .heads = 2, .dropout = 0.5F, .bare = true},
      {.lengths = {300}, .head_size = 8, .dropout = 0.1F},
      {.lengths = {2, 131}, .heads = 2, .head_size = 64},
      {.lengths = {193, 390}, .heads = 2, .head_size = 2},
      {.lengths = {5, 20}, .fill = kZeros},
      {.lengths = {5, 140}, .fill = {.name = "peaked", .reach = 25}},
      {.lengths = {5, 20, 7}, .heads = 2, .fill = kNanInside},
      // A multiple of 16 tokens makes whole blocks, which the table aligns. Only then do tensor-core kernels run.
      {.lengths = {70, 0, 9, 65}, .heads = 4, .key_value_heads = 2, .head_size = 64, .dropout = 0.1F},
      {.lengths = {131, 13}, .heads = 2, .head_size = 128, .dropout = 0.25F, .bare = true},
      {.lengths = {67, 13}, .head_size = 80},
      {.lengths = {100, 12}, .heads = 2, .head_size = 256, .dropout = 0.1F},
      {.lengths = {75, 5}, .head_size = 136, .window = 20},
      {.lengths = {77, 3}, .head_size = 256, .window = 9},
      {.lengths = {34, 2}, .heads = 2, .head_size = 512},
      {.lengths = {100}, .head_size = 512, .window = 3},
      {.lengths = {8, 440}, .heads = 2, .head_size = 8, .window = 200, .dropout = 0.1F},
      {.lengths = {198, 10}, .head_size = 128, .window = 33},
      {.lengths = {130, 14}, .window = 1},
      {.lengths = {9, 39}, .window = 1000},
      {.lengths = {4, 140}, .head_size = 8, .fill = {.name = "peaked", .reach = 25}},
      // Without the causal mask, in whole blocks but for the first two.
      {.lengths = {0, 17, 1, 101}, .heads = 2, .head_size = 20, .causal = false, .dropout = 0.25F},
      {.lengths = {5, 20, 6}, .heads = 2, .causal = false, .fill = kNanInside},
      {.lengths = {70, 9, 129}, .heads = 4, .key_value_heads = 2, .causal = false, .dropout = 0.1F},
      {.lengths = {391, 9}, .head_size = 8, .causal = false},
      {.lengths = {64, 67, 13}, .head_size = 128, .causal = false, .bare = true},
      {.lengths = {75, 5}, .head_size = 256, .causal = false, .dropout = 0.1F},
  };
  for (const std::int64_t size : {1, 17, 32, 80, 128}) setups.push_back({.lengths = {35, 2}, .head_size = size});
  for (const DType dtype : kPlainDTypes) {
    for (const Setup& setup : setups) table.add("attention", attention, dtype, setup);
  }
}

}  // namespace fp8train::check
