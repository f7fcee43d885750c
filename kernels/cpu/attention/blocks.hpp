// What both passes of attention share.
//
// A task packs a span of one head's queries, and runs blocks of keys past it. Scores exist for one block of keys and
// one panel of queries at a time, as [keys, queries]. With a query in each lane, softmax never sums across a vector,
// and the scores are already laid out as the right operand of the next matmul.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/context.hpp"
#include "kernels/cpu/elements.hpp"
#include "kernels/cpu/matmul/pack.hpp"
#include "kernels/cpu/simd.hpp"
#include "kernels/operations.hpp"

FP8TRAIN_CPU_BEGIN

inline constexpr std::int64_t kPanelQueries = 32;
inline constexpr std::int64_t kPanelVectors = kPanelQueries / kLanes;
inline constexpr std::int64_t kBlockKeys = 96;  ///< Whole tiles on every instruction set; the scores take 12 KiB.
inline constexpr std::int64_t kSpanLength = 2 * kBlockKeys;
inline constexpr std::int64_t kScoresSize = kBlockKeys * kPanelQueries;

/// One head of one sequence. Ranges of queries and keys count from the sequence's start.
struct Head {
  Range tokens;
  std::int64_t index;  ///< Among the query heads.

  Range positions() const { return {0, tokens.size()}; }
};

inline Range panel_of(Range span, std::int64_t panel) {
  return span.part(span.begin + panel * kPanelQueries, kPanelQueries);
}

/// Which keys of its sequence a query sees.
struct AttentionMask {
  std::int64_t window;  ///< Its own key and those before it, at most.
  std::int64_t ahead;   ///< Those after it, at most: none if attention is causal.

  /// Cuts off the last keys, which none of the queries sees.
  Range seen_by(Range queries, Range keys) const { return {keys.begin, std::min(keys.end, queries.end + ahead)}; }

  bool sees_any(Range queries, Range keys) const {
    return queries.end + ahead > keys.begin && queries.begin - window + 1 < keys.end;
  }

  /// How many of the first `keys` every query of a vector sees, which need no mask.
  std::int64_t unmasked(Range keys, std::int64_t first_query) const {
    if (keys.begin < first_query + kLanes - window) return 0;
    return std::clamp<std::int64_t>(first_query + ahead + 1 - keys.begin, 0, keys.size());
  }

  /// How many of the first `keys` some query of a vector may see.
  std::int64_t reached(Range keys, std::int64_t first_query) const {
    return std::clamp<std::int64_t>(first_query + kLanes + ahead - keys.begin, 0, keys.size());
  }

  /// All bits set where the lane's query does not see the key.
  FP8TRAIN_INLINE Ints is_hidden(std::int64_t key, std::int64_t first_query) const {
    const Ints distance = lane_indices() + static_cast<std::int32_t>(first_query - key);
    return (distance < static_cast<std::int32_t>(-ahead)) | (distance >= static_cast<std::int32_t>(window));
  }
};

/// The sizes of an attention problem, and the steps that forward and backward have in common.
class AttentionBlocks {
 public:
  explicit AttentionBlocks(const op::AttentionProblem& attention);

  const op::AttentionProblem& problem;
  const Packing packing;
  const std::int64_t tokens;
  const std::int64_t sequences;
  const std::int64_t longest;
  const AttentionMask mask;
  const std::int64_t group;          ///< Query heads for each key and value head.
  const Range features;              ///< Of one head.
  const std::int64_t feature_words;  ///< Of a packed query or key.
  const std::int64_t width;          ///< The features, padded to suit any matmul.

  Head head(std::int64_t sequence, std::int64_t index) const;

  /// Which of a row's heads hold these in `qkv`.
  std::int64_t key_slot(const Head& head) const { return problem.heads + head.index / group; }
  std::int64_t value_slot(const Head& head) const { return key_slot(head) + problem.key_value_heads; }

  /// One slot of a tensor with a row for each token, as [positions, features].
  Operand slot(const Tensor& tensor, const Head& head, std::int64_t index) const;

  /// A slot's rows are short and far apart, so without this each would wait for memory in turn.
  void prefetch(const Operand& slot, Range positions) const { prefetcher_for(slot, positions, features, 1).advance(); }

  /// How many tasks of one span each are worth handing to another thread.
  std::int64_t grain() const { return grain_for(std::min(longest, kSpanLength) * longest * width / kLanes); }

  /// scores[keys, panel] = packed keys or values × one panel.
  void score(Range keys, float* packed, const WordMatrix& panel, float* scores) const;

  /// sums[features, panel] += transposed[features, keys] × weights[keys, panel]. `spare` is as large as `weights`.
  void add_weighted(Range keys, float* transposed, float* weights, float* spare, float* sums) const;

  /// factors[keys, panel] = what dropout multiplies each probability by.
  void draw_dropout(const Head& head, Range keys, Range queries, float* factors) const;

  /// Turns sums[features, panel] into rows[panel, width].
  void transpose_panel(const float* sums, float* rows) const;
};

/// A result with a row for each token, and its optional amax, to which several threads may write.
class SlotOutput {
 public:
  /// Sets the amax to zero.
  SlotOutput(const AttentionBlocks& blocks, const Tensor& tensor, const Tensor& amax);

  /// Writes rows[positions, width] × factor to one slot.
  void write(const Head& head, std::int64_t slot, Range positions, const float* rows, float factor = 1) const;

 private:
  const AttentionBlocks& blocks_;
  Elements elements_;
  std::int64_t stride_;
  float* amax_;
};

FP8TRAIN_CPU_END
