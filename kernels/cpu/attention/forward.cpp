// Each query keeps a running maximum and sum of its scores, and its output is rescaled whenever the maximum rises.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/attention/blocks.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

/// The softmax so far of one panel of queries.
struct Softmax {
  Floats largest[kPanelVectors];
  Floats total[kPanelVectors];  ///< Of exp(score - largest).
};

/// Multiplies one vector's columns of sums[features, panel].
void scale_lanes(float* sums, std::int64_t features, Floats factors) {
  for (std::int64_t i = 0; i < features; ++i, sums += kPanelQueries) store(sums, load(sums) * factors);
}

/// Turns scores[keys, panel] into exp(scaled score - largest), and rescales the earlier `sums` to match.
void update_softmax(Softmax& softmax, Range keys, Range queries, const AttentionBlocks& blocks, float* scores,
                    float* sums) {
  const float scale = blocks.problem.scale;
  const AttentionMask mask = blocks.mask;
  const Floats hidden = broadcast(-std::numeric_limits<float>::infinity());
  for (std::int64_t v = 0; v < kPanelVectors; ++v) {
    float* const column = scores + v * kLanes;
    const std::int64_t first_query = queries.begin + v * kLanes;
    const std::int64_t unmasked = mask.unmasked(keys, first_query);
    const std::int64_t reached = mask.reached(keys, first_query);
    const auto score_at = [&](std::int64_t row) __attribute__((always_inline)) { return column + row * kPanelQueries; };
    Floats largest = softmax.largest[v];
    for (std::int64_t row = 0; row < reached; ++row) {
      Floats score = load(score_at(row)) * scale;
      if (row >= unmasked) score = mask.is_hidden(keys.begin + row, first_query) ? hidden : score;
      store(score_at(row), score);
      largest = max(score, largest);
    }
    Floats total{};
    for (std::int64_t row = 0; row < reached; ++row) {
      const Floats weight = exp(load(score_at(row)) - largest);
      store(score_at(row), weight);
      total += weight;
    }
    for (std::int64_t row = reached; row < keys.size(); ++row) store(score_at(row), Floats{});
    const Floats shrink = exp(softmax.largest[v] - largest);
    softmax.largest[v] = largest;
    softmax.total[v] = multiply_add(softmax.total[v], shrink, total);
    if (keys.begin > 0) scale_lanes(sums + v * kLanes, blocks.features.size(), shrink);
  }
}

class Forward {
 public:
  Forward(const Context& context, const op::Attention& op)
      : op_(op),
        blocks_(op.problem),
        output_(blocks_, op.out, op.amax),
        queries_(context, kSpanLength * blocks_.width),
        sums_(context, kSpanLength * blocks_.width),
        keys_(context, kBlockKeys * blocks_.width),
        values_(context, kBlockKeys * blocks_.width),
        scores_(context, kScoresSize),
        spare_(context, kScoresSize) {}

  void run(const Context& context) const {
    const std::int64_t heads = op_.problem.heads;
    const std::int64_t spans = ceil_div(blocks_.longest, kSpanLength);
    parallel_for(context, blocks_.sequences * heads * spans, blocks_.grain(), [&](const Chunk& chunk) {
      for (std::int64_t task = chunk.begin; task < chunk.end; ++task) {
        // A thread keeps to its own sequences. Under the causal mask later spans see more keys, so they start first.
        const Head head = blocks_.head(task / spans / heads, task / spans % heads);
        const Range span = head.positions().part((spans - 1 - task % spans) * kSpanLength, kSpanLength);
        if (span.size() > 0) attend(chunk, head, span);
      }
    });
  }

 private:
  void attend(const Chunk& chunk, const Head& head, Range span) const {
    pack_right(blocks_.packing, blocks_.slot(op_.problem.qkv, head, head.index), span, blocks_.features,
               query_panels(chunk));
    const std::int64_t panels = ceil_div(span.size(), kPanelQueries);
    std::fill_n(sums_.of(chunk), panels * kPanelQueries * blocks_.width, 0.0F);
    Softmax softmax[kSpanLength / kPanelQueries] = {};
    for (Softmax& panel : softmax) {
      for (Floats& largest : panel.largest) largest = broadcast(std::numeric_limits<float>::lowest());
    }

    const Range seen = blocks_.mask.seen_by(span, head.positions());
    for (std::int64_t first_key = 0; first_key < seen.end; first_key += kBlockKeys) {
      const Range keys = seen.part(first_key, kBlockKeys);
      if (!blocks_.mask.sees_any(span, keys)) continue;
      pack_block(chunk, head, keys);
      for (std::int64_t panel = 0; panel < panels; ++panel) {
        const Range queries = panel_of(span, panel);
        if (!blocks_.mask.sees_any(queries, keys)) continue;
        attend_block(chunk, head, blocks_.mask.seen_by(queries, keys), queries, panel, softmax[panel]);
      }
    }
    for (std::int64_t panel = 0; panel < panels; ++panel) {
      finish(chunk, head, panel_of(span, panel), softmax[panel], sums_of(chunk, panel));
    }
  }

  void pack_block(const Chunk& chunk, const Head& head, Range block) const {
    const Operand keys = blocks_.slot(op_.problem.qkv, head, blocks_.key_slot(head));
    const Operand values = blocks_.slot(op_.problem.qkv, head, blocks_.value_slot(head));
    blocks_.prefetch(keys, block);
    blocks_.prefetch(values, block);
    pack_left(blocks_.packing, keys, block, blocks_.features, {keys_.of(chunk), blocks_.feature_words});
    pack_left(blocks_.packing, values.flipped(), blocks_.features, block, {values_.of(chunk), kBlockKeys});
  }

  void attend_block(const Chunk& chunk, const Head& head, Range keys, Range queries, std::int64_t panel,
                    Softmax& softmax) const {
    float* const scores = scores_.of(chunk);
    float* const spare = spare_.of(chunk);
    if (keys.end == queries.end) blocks_.prefetch(blocks_.slot(op_.out, head, head.index), queries);
    blocks_.score(keys, keys_.of(chunk), query_panels(chunk)[panel], scores);
    update_softmax(softmax, keys, queries, blocks_, scores, sums_of(chunk, panel));
    if (op_.problem.dropout.rate > 0) {
      blocks_.draw_dropout(head, keys, queries, spare);
      for (std::int64_t i = 0; i < keys.size() * kPanelQueries; i += kLanes) {
        store(scores + i, load(scores + i) * load(spare + i));
      }
    }
    blocks_.add_weighted(keys, values_.of(chunk), scores, spare, sums_of(chunk, panel));
  }

  void finish(const Chunk& chunk, const Head& head, Range queries, const Softmax& softmax, float* sums) const {
    for (std::int64_t v = 0; v < kPanelVectors; ++v) {
      scale_lanes(sums + v * kLanes, blocks_.features.size(), 1.0F / softmax.total[v]);
    }
    float* const rows = keys_.of(chunk);
    blocks_.transpose_panel(sums, rows);
    output_.write(head, head.index, queries, rows);

    float* const log_sum = op_.log_sum.data<float>() + head.index * blocks_.tokens + head.tokens.begin + queries.begin;
    for (std::int64_t i = 0; i < queries.size(); ++i) {
      log_sum[i] = softmax.largest[i / kLanes][i % kLanes] + std::log(softmax.total[i / kLanes][i % kLanes]);
    }
  }

  Panels query_panels(const Chunk& chunk) const { return {queries_.of(chunk), blocks_.feature_words, kPanelQueries}; }

  float* sums_of(const Chunk& chunk, std::int64_t panel) const {
    return sums_.of(chunk) + panel * kPanelQueries * blocks_.width;
  }

  const op::Attention& op_;
  AttentionBlocks blocks_;
  SlotOutput output_;
  WorkerRows queries_;  ///< For each panel, [features, queries].
  WorkerRows sums_;     ///< Likewise.
  WorkerRows keys_;     ///< [keys, features]
  WorkerRows values_;   ///< [features, keys]
  WorkerRows scores_;
  WorkerRows spare_;
};

}  // namespace

void run(const Context& context, const op::Attention& op) { Forward(context, op).run(context); }

FP8TRAIN_CPU_END
