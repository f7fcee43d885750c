// A head over many classes, fused with its softmax. Logits exist for one chunk of labelled rows at a time.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "fp8train/loss.hpp"
#include "ops/linear.hpp"

namespace fp8train {

/// Consecutive classes, and the rows of a smaller weight that belong to them.
struct ClassRun {
  std::int64_t first_class = 0;
  std::int64_t first_row = 0;
  std::int64_t count = 0;
};

/// Classes whose logits come from a layer of their own. Their rows of the head's weight get no gradient.
struct ReplacedClasses {
  Projection layer;
  std::vector<ClassRun> runs;  ///< Empty if there are none.
};

/// A linear layer whose outputs are logits, of which only a chunk of rows is in memory at a time.
struct Head {
  Projection layer;
  float softcap = 0;          ///< As in op::CrossEntropy.
  bool small_chunks = false;  ///< No more rows than outweigh a pass over the weight, however few the classes.
  ReplacedClasses replaced;
};

/// F32 [rows]: log_probabilities(linear(x), labels). The backward pass computes the logits again.
Tensor linear_log_probabilities(Tape& tape, const Head& head, const Tensor& x, std::span<const std::int32_t> labels);

/// Their negatives as a loss. Its gradient does not depend on them, so training computes the logits only once.
Loss linear_cross_entropy(Tape& tape, const Head& head, const Tensor& x, std::span<const std::int32_t> labels);

}  // namespace fp8train
