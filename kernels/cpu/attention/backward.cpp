// Probabilities are recomputed from the saved log sums. With P the probabilities after dropout:
//
//     dV += Pᵀ dO        dS = softmax × (dropout × dO Vᵀ - Σ dO·O)        dK += dSᵀ Q        dQ += dS K
//
// One task for each sequence and key head makes all three gradients from five matmuls. If that leaves threads idle,
// tasks take a span of queries for dQ or a span of keys for dK and dV, at seven matmuls. Both ways add the same terms
// in the same order, and so are bitwise identical.
#include <algorithm>

#include "kernels/cpu/attention/blocks.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

struct Task {
  Head head;  ///< The first of a group.
  Range queries;
  Range keys;
  bool query_gradients;
  bool key_gradients;  ///< And those of the values.
};

/// One number for each query of a span.
struct QueryTerms {
  float log_sum[kSpanLength];
  float delta[kSpanLength];  ///< Σ dO·O
};

bool splits_heads(const AttentionBlocks& blocks, int threads) {
  constexpr std::int64_t kLongestWhole = 8192;  // Bounds each thread's sums for dK and dV.
  const std::int64_t whole_tasks = blocks.sequences * blocks.problem.key_value_heads;
  const bool idle_threads = 5 * ceil_div(whole_tasks, threads) * threads > 7 * whole_tasks;
  return blocks.longest > kLongestWhole || (idle_threads && blocks.longest > kSpanLength);
}

template <DType D>
void sum_products(const Operand& a, const Operand& b, Range rows, std::int64_t columns, float* sums) {
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const auto* a_row = static_cast<const Stored<D>*>(a.data) + row * a.stride;
    const auto* b_row = static_cast<const Stored<D>*>(b.data) + row * b.stride;
    Floats sum{};
    for (std::int64_t i = 0; i < columns; i += kLanes) {
      sum = multiply_add(load<D>(a_row + i, columns - i), load<D>(b_row + i, columns - i), sum);
    }
    *sums++ = sum_lanes(sum);
  }
}

/// Turns the scores into P, and `grads` from dO Vᵀ into dS without the scale. `factors` is null without dropout.
void differentiate_softmax(Range keys, Range queries, const AttentionBlocks& blocks, const float* log_sums,
                           const float* deltas, const float* factors, float* scores, float* grads) {
  const float scale = blocks.problem.scale;
  const AttentionMask mask = blocks.mask;
  for (std::int64_t lane = 0; lane < kPanelQueries; lane += kLanes) {
    const Floats log_sum = load(log_sums + lane);
    const Floats delta = load(deltas + lane);
    const std::int64_t unmasked = mask.unmasked(keys, queries.begin + lane);
    const std::int64_t reached = mask.reached(keys, queries.begin + lane);
    for (std::int64_t row = 0, i = lane; row < keys.size(); ++row, i += kPanelQueries) {
      Floats weight{};
      Floats grad{};
      if (row < reached) {
        const Floats probability = exp(load(scores + i) * scale - log_sum);
        weight = factors != nullptr ? probability * load(factors + i) : probability;
        grad = probability * ((factors != nullptr ? load(grads + i) * load(factors + i) : load(grads + i)) - delta);
      }
      if (row >= unmasked) {
        const Ints hidden = mask.is_hidden(keys.begin + row, queries.begin + lane);
        weight = hidden ? Floats{} : weight;
        grad = hidden ? Floats{} : grad;
      }
      store(scores + i, weight);
      store(grads + i, grad);
    }
  }
}

class Backward {
 public:
  Backward(const Context& context, const op::AttentionBackward& op)
      : op_(op),
        blocks_(op.problem),
        output_(blocks_, op.qkv_grad, op.amax),
        split_(splits_heads(blocks_, context.threads)),
        query_panels_(context, kSpanLength * blocks_.width),
        out_grad_panels_(context, kSpanLength * blocks_.width),
        query_grads_(context, kSpanLength * blocks_.width),
        query_rows_(context, kSpanLength * blocks_.width),
        out_grad_rows_(context, kSpanLength * blocks_.width),
        keys_(context, kBlockKeys * blocks_.width),
        values_(context, kBlockKeys * blocks_.width),
        transposed_keys_(context, kBlockKeys * blocks_.width),
        key_grads_(context, (split_ ? kSpanLength : round_up(blocks_.longest, kLanes)) * blocks_.width),
        value_grads_(context, (split_ ? kSpanLength : round_up(blocks_.longest, kLanes)) * blocks_.width),
        scores_(context, kScoresSize),
        score_grads_(context, kScoresSize),
        spare_(context, kScoresSize) {}

  void run(const Context& context) const {
    const std::int64_t groups = blocks_.sequences * op_.problem.key_value_heads;
    const std::int64_t parts = split_ ? 2 * ceil_div(blocks_.longest, kSpanLength) : 1;
    parallel_for(context, parts * groups, blocks_.grain(), [&](const Chunk& chunk) {
      for (std::int64_t index = chunk.begin; index < chunk.end; ++index) {
        const Task task = task_for(index % groups, index / groups, parts);
        if (task.queries.size() > 0 && task.keys.size() > 0) run_task(chunk, task);
      }
    });
  }

 private:
  /// The longest parts come first: early keys, and late queries.
  Task task_for(std::int64_t group, std::int64_t part, std::int64_t parts) const {
    const std::int64_t key_heads = op_.problem.key_value_heads;
    const Head head = blocks_.head(group / key_heads, group % key_heads * blocks_.group);
    const Range all = head.positions();
    if (!split_) return {head, all, all, true, true};
    if (part % 2 == 1) return {head, all.part((parts - part) / 2 * kSpanLength, kSpanLength), all, true, false};
    const Range keys = all.part(part / 2 * kSpanLength, kSpanLength);
    return {head, {op_.problem.causal ? keys.begin : 0, all.end}, keys, false, true};
  }

  void run_task(const Chunk& chunk, const Task& task) const {
    if (task.key_gradients) {
      std::fill_n(key_grads_.of(chunk), task.keys.size() * blocks_.width, 0.0F);
      std::fill_n(value_grads_.of(chunk), task.keys.size() * blocks_.width, 0.0F);
    }
    for (Head head = task.head; head.index < task.head.index + blocks_.group; ++head.index) {
      for (std::int64_t first = task.queries.begin; first < task.queries.end; first += kSpanLength) {
        const Range span = task.queries.part(first, kSpanLength);
        if (blocks_.mask.sees_any(span, task.keys)) run_span(chunk, task, head, span);
      }
    }
    if (!task.key_gradients) return;
    const Head& head = task.head;
    output_.write(head, blocks_.key_slot(head), task.keys, key_grads_.of(chunk), op_.problem.scale);
    output_.write(head, blocks_.value_slot(head), task.keys, value_grads_.of(chunk));
  }

  void run_span(const Chunk& chunk, const Task& task, const Head& head, Range span) const {
    const std::int64_t panels = ceil_div(span.size(), kPanelQueries);
    blocks_.prefetch(blocks_.slot(op_.out, head, head.index), span);
    pack_span(chunk, task, head, span);
    const QueryTerms terms = query_terms(head, span);
    if (task.query_gradients) std::fill_n(query_grads_.of(chunk), panels * kPanelQueries * blocks_.width, 0.0F);

    const Range seen = blocks_.mask.seen_by(span, task.keys);
    for (std::int64_t first_key = seen.begin; first_key < seen.end; first_key += kBlockKeys) {
      const Range keys = seen.part(first_key, kBlockKeys);
      if (!blocks_.mask.sees_any(span, keys)) continue;
      pack_block(chunk, task, head, keys);
      for (std::int64_t panel = 0; panel < panels; ++panel) {
        const Range queries = panel_of(span, panel);
        if (!blocks_.mask.sees_any(queries, keys)) continue;
        run_block(chunk, task, head, blocks_.mask.seen_by(queries, keys), queries, panel, terms);
      }
    }
    for (std::int64_t panel = 0; panel < panels && task.query_gradients; ++panel) {
      float* const rows = keys_.of(chunk);
      blocks_.transpose_panel(query_grads_of(chunk, panel), rows);
      output_.write(head, head.index, panel_of(span, panel), rows, op_.problem.scale);
    }
  }

  void pack_span(const Chunk& chunk, const Task& task, const Head& head, Range span) const {
    const Operand queries = blocks_.slot(op_.problem.qkv, head, head.index);
    const Operand out_grads = blocks_.slot(op_.out_grad, head, head.index);
    pack_right(blocks_.packing, queries, span, blocks_.features, panels_in(query_panels_, chunk));
    pack_right(blocks_.packing, out_grads, span, blocks_.features, panels_in(out_grad_panels_, chunk));
    if (!task.key_gradients) return;
    pack_right(blocks_.packing, queries.flipped(), blocks_.features, span, rows_in(query_rows_, chunk));
    pack_right(blocks_.packing, out_grads.flipped(), blocks_.features, span, rows_in(out_grad_rows_, chunk));
  }

  QueryTerms query_terms(const Head& head, Range span) const {
    QueryTerms terms{};
    const float* log_sums = op_.log_sum.data<float>() + head.index * blocks_.tokens + head.tokens.begin;
    std::copy_n(log_sums + span.begin, span.size(), terms.log_sum);
    with_plain_dtype(op_.out.dtype(), [&]<DType D>() {
      sum_products<D>(blocks_.slot(op_.out, head, head.index), blocks_.slot(op_.out_grad, head, head.index), span,
                      blocks_.features.size(), terms.delta);
    });
    return terms;
  }

  void pack_block(const Chunk& chunk, const Task& task, const Head& head, Range block) const {
    const Operand keys = blocks_.slot(op_.problem.qkv, head, blocks_.key_slot(head));
    const Operand values = blocks_.slot(op_.problem.qkv, head, blocks_.value_slot(head));
    blocks_.prefetch(keys, block);
    blocks_.prefetch(values, block);
    pack_left(blocks_.packing, keys, block, blocks_.features, {keys_.of(chunk), blocks_.feature_words});
    pack_left(blocks_.packing, values, block, blocks_.features, {values_.of(chunk), blocks_.feature_words});
    if (!task.query_gradients) return;
    pack_left(blocks_.packing, keys.flipped(), blocks_.features, block, {transposed_keys_.of(chunk), kBlockKeys});
  }

  void run_block(const Chunk& chunk, const Task& task, const Head& head, Range keys, Range queries, std::int64_t panel,
                 const QueryTerms& terms) const {
    float* const scores = scores_.of(chunk);
    float* const grads = score_grads_.of(chunk);
    float* const spare = spare_.of(chunk);
    if (keys.end == queries.end) prefetch_gradients(task, head, queries);
    blocks_.score(keys, keys_.of(chunk), panels_in(query_panels_, chunk)[panel], scores);
    blocks_.score(keys, values_.of(chunk), panels_in(out_grad_panels_, chunk)[panel], grads);
    const bool dropout = op_.problem.dropout.rate > 0;
    if (dropout) blocks_.draw_dropout(head, keys, queries, spare);
    const std::int64_t first = panel * kPanelQueries;
    differentiate_softmax(keys, queries, blocks_, terms.log_sum + first, terms.delta + first, dropout ? spare : nullptr,
                          scores, grads);

    if (task.query_gradients) {
      blocks_.add_weighted(keys, transposed_keys_.of(chunk), grads, spare, query_grads_of(chunk, panel));
    }
    if (!task.key_gradients) return;
    const std::int64_t first_word = first / depth_per_word(blocks_.packing);
    const std::int64_t first_sum = (keys.begin - task.keys.begin) * blocks_.width;
    add_over_queries(keys, queries, scores, spare, rows_in(out_grad_rows_, chunk)[0].from(first_word, 0),
                     value_grads_.of(chunk) + first_sum);
    add_over_queries(keys, queries, grads, spare, rows_in(query_rows_, chunk)[0].from(first_word, 0),
                     key_grads_.of(chunk) + first_sum);
  }

  void prefetch_gradients(const Task& task, const Head& head, Range positions) const {
    if (task.query_gradients) blocks_.prefetch(blocks_.slot(op_.qkv_grad, head, head.index), positions);
    if (!task.key_gradients) return;
    blocks_.prefetch(blocks_.slot(op_.qkv_grad, head, blocks_.key_slot(head)), positions);
    blocks_.prefetch(blocks_.slot(op_.qkv_grad, head, blocks_.value_slot(head)), positions);
  }

  /// sums[keys, features] += weights[keys, queries] × rows[queries, features]
  void add_over_queries(Range keys, Range queries, float* weights, float* spare, const WordMatrix& rows,
                        float* sums) const {
    const bool pairs = blocks_.packing == Packing::Pair;
    const WordMatrix left{pairs ? spare : weights, kPanelQueries};
    if (pairs) {
      pack_left(Packing::Pair, {.data = weights, .dtype = DType::F32, .stride = kPanelQueries}, {0, keys.size()},
                {0, queries.size()}, left);
    }
    multiply({.packing = blocks_.packing,
              .rows = keys.size(),
              .columns = blocks_.width,
              .depth = queries.size(),
              .left = left,
              .right = rows,
              .sums = {sums, blocks_.width},
              .accumulate = true});
  }

  Panels panels_in(const WorkerRows& buffer, const Chunk& chunk) const {
    return {buffer.of(chunk), blocks_.feature_words, kPanelQueries};
  }

  Panels rows_in(const WorkerRows& buffer, const Chunk& chunk) const {
    return {buffer.of(chunk), words_for(blocks_.packing, kSpanLength), blocks_.width};
  }

  float* query_grads_of(const Chunk& chunk, std::int64_t panel) const {
    return query_grads_.of(chunk) + panel * kPanelQueries * blocks_.width;
  }

  const op::AttentionBackward& op_;
  AttentionBlocks blocks_;
  SlotOutput output_;
  bool split_;
  // For each panel of the span, [features, queries].
  WorkerRows query_panels_;
  WorkerRows out_grad_panels_;
  WorkerRows query_grads_;
  // [span, features]
  WorkerRows query_rows_;
  WorkerRows out_grad_rows_;
  // [block, features], and once transposed.
  WorkerRows keys_;
  WorkerRows values_;
  WorkerRows transposed_keys_;
  // [the task's keys, features]
  WorkerRows key_grads_;
  WorkerRows value_grads_;
  // [block, panel]
  WorkerRows scores_;
  WorkerRows score_grads_;
  WorkerRows spare_;
};

}  // namespace

void run(const Context& context, const op::AttentionBackward& op) { Backward(context, op).run(context); }

FP8TRAIN_CPU_END
