// The gated delta rule in its chunked form (the WY representation), for every backend.
//
// Take a chunk's queries Q, keys K and values V, and the state S before it. Let D[i, j] be the decay from token j to
// token i, 0 for j > i. Let e be the decay from the chunk's start to each token, and f from each token to its end. A
// vector times a matrix scales its rows. The rows of U are then what the tokens write to the state:
//
//     U = β (V - e K S) + A U,  with A = the part of -β K Kᵀ ∘ D below the diagonal
//     out = e Q S + (Q Kᵀ ∘ D) U
//     the next S = e[last] S + Kᵀ (f U)
//
// Nothing is saved for the backward pass, which first computes each chunk's S again.
//
// A task is one value head of one sequence. It is done by a team: a CPU's thread, or a GPU's block. A backend's Team
// has these steps, each of which is complete before the next starts:
//
//     for_each(count, body)                    body(i) for each i, in any order
//     fill(out, element)                       out(i, j) = element(i, j)
//     read(out, rows), write(rows, in)         between a tensor and a matrix
//     matmul(out, a, b), add_matmul(...)       out = a b, or out += a b
//     dot_rows(out, a, b)                      out[i] = Σ a(i, j) b(i, j)
//     substitute(x, a)                         x = (I - a)⁻¹ x, where a's stored matrix is strictly lower triangular
//
// Only the matmuls may round their operands. Similar keys make the substitution cancel, so it stays in FP32.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/common/exponential.hpp"
#include "kernels/operations.hpp"

namespace fp8train::delta_rule {

inline constexpr int kChunkLength = 64;
/// A workspace's matrices have room for a multiple of this many rows and columns, for a Team to use as it likes.
inline constexpr int kPadding = 32;

/// Row-major, in a team's workspace.
struct Matrix {
  float* data;
  int rows;
  int columns;

  FP8TRAIN_INLINE int stride() const { return (columns + kPadding - 1) & -kPadding; }
  FP8TRAIN_INLINE std::int64_t room() const { return round_up(rows, kPadding) * stride(); }
  FP8TRAIN_INLINE float& operator()(int row, int column) const { return data[row * stride() + column]; }
};

/// An operand of a matmul.
struct Factor {
  FP8TRAIN_INLINE Factor(const Matrix& matrix, bool transpose = false) : stored(matrix), transposed(transpose) {}

  FP8TRAIN_INLINE int columns() const { return transposed ? stored.rows : stored.columns; }
  FP8TRAIN_INLINE float operator()(int i, int j) const { return transposed ? stored(j, i) : stored(i, j); }
  /// A substitution goes forwards through a lower triangle, and backwards through its transpose.
  FP8TRAIN_INLINE int row_solved_at(int step) const { return transposed ? stored.rows - 1 - step : step; }

  Matrix stored;
  bool transposed;
};

FP8TRAIN_INLINE Factor transposed(const Matrix& matrix) { return {matrix, true}; }

/// An optional plain tensor as a matrix, from some element on.
struct Rows {
  explicit Rows(const Tensor& tensor) {
    if (!tensor.defined()) return;
    data = tensor.data<std::byte>();
    dtype = tensor.dtype();
    stride = tensor.size(-1);
  }

  FP8TRAIN_INLINE Rows from(std::int64_t row, std::int64_t column) const {
    Rows rest = *this;
    rest.data += (row * stride + column) * size_of(dtype);
    return rest;
  }

  std::byte* data = nullptr;
  DType dtype = DType::F32;
  std::int64_t stride = 0;
};

/// Hands out a workspace, front to back. Without memory it only counts.
struct Arena {
  FP8TRAIN_INLINE float* vector(std::int64_t size) {
    float* const first = memory == nullptr ? nullptr : memory + used;
    used += round_up(size, kPadding);
    return first;
  }

  FP8TRAIN_INLINE Matrix matrix(int rows, int columns) {
    return {vector(Matrix{nullptr, rows, columns}.room()), rows, columns};
  }

  float* memory = nullptr;
  std::int64_t used = 0;
};

/// Consecutive tokens of one value head.
struct Span {
  FP8TRAIN_INLINE int chunks() const { return static_cast<int>(ceil_div(length, kChunkLength)); }

  FP8TRAIN_INLINE Span chunk(int index) const {
    const int before = index * kChunkLength;
    return {head, first + before, smaller(length - before, int{kChunkLength})};
  }

  int head;
  std::int64_t first;
  int length;
};

/// An op::DeltaRuleProblem that a kernel can take.
struct Problem {
  explicit Problem(const op::DeltaRuleProblem& problem)
      : qkv(problem.qkv),
        log_decay(problem.log_decay.data<float>()),
        beta(problem.beta.data<float>()),
        offsets(problem.offsets.data<std::int32_t>()),
        tokens(problem.qkv.size(0)),
        sequences(problem.offsets.numel() - 1),
        max_length(static_cast<int>(problem.max_length)),
        key_heads(problem.key_heads),
        value_heads(problem.value_heads),
        key_size(static_cast<int>(problem.key_size)),
        value_size(static_cast<int>(problem.value_size)) {}

  FP8TRAIN_INLINE std::int64_t tasks() const { return sequences * value_heads; }
  /// More teams would mostly wait for the longest sequence.
  std::int64_t useful_teams() const { return ceil_div(tokens, std::max(max_length, 1)) * value_heads; }
  Span longest() const { return {0, 0, max_length}; }

  FP8TRAIN_INLINE Span span_of(std::int64_t task) const {
    const std::int32_t* offset = offsets + task / value_heads;
    return {static_cast<int>(task % value_heads), offset[0], offset[1] - offset[0]};
  }

  FP8TRAIN_INLINE int group() const { return value_heads / key_heads; }

  /// A span's place in a tensor that starts with `heads` query heads, and as many key heads.
  FP8TRAIN_INLINE Rows queries(const Rows& rows, const Span& span, int heads) const {
    return rows.from(span.first, std::int64_t{span.head / (value_heads / heads)} * key_size);
  }
  FP8TRAIN_INLINE Rows keys(const Rows& rows, const Span& span, int heads) const {
    return queries(rows, span, heads).from(0, std::int64_t{heads} * key_size);
  }
  /// Its place in a tensor that ends with the value heads.
  FP8TRAIN_INLINE Rows values(const Rows& rows, const Span& span) const {
    return rows.from(span.first, rows.stride - std::int64_t{value_heads - span.head} * value_size);
  }
  /// The index of its token in `log_decay` and `beta`.
  FP8TRAIN_INLINE std::int64_t gate(const Span& span, int token) const {
    return (span.first + token) * value_heads + span.head;
  }

  Rows qkv;
  const float* log_decay;
  const float* beta;
  const std::int32_t* offsets;
  std::int64_t tokens;
  std::int64_t sequences;
  int max_length;
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
};

/// The cut-off keeps the products that follow clear of slow subnormal numbers.
FP8TRAIN_INLINE float decay_of(float log_decay) { return log_decay < -40 ? 0.0F : exp_nonpositive(log_decay); }

/// -1 below the diagonal, and 0 elsewhere.
FP8TRAIN_INLINE float minus_below(int row, int column) { return column < row ? -1.0F : 0.0F; }

template <class Team>
FP8TRAIN_DEVICE void scale_rows(const Team& team, const Matrix& out, const float* factors, const Matrix& in) {
  team.fill(out, [=](int i, int j) { return factors[i] * in(i, j); });
}

/// A chunk's queries or keys, scaled to one length.
struct Normalised {
  FP8TRAIN_INLINE Normalised(Arena& arena, int tokens, int size, float to_length)
      : rows(arena.matrix(tokens, size)), factors(arena.vector(tokens)), length(to_length) {}

  template <class Team>
  FP8TRAIN_DEVICE void load(const Team& team, const Rows& from) const {
    constexpr float kEpsilon = 1e-6F;
    team.read(rows, from);
    team.dot_rows(factors, rows, rows);
    team.for_each(rows.rows, [&](int i) { factors[i] = length / sqrtf(factors[i] + kEpsilon); });
    scale_rows(team, rows, factors, rows);
  }

  /// Stores the gradient of what was loaded. It overwrites `grad`, which is that of `rows`, and `dots`.
  template <class Team>
  FP8TRAIN_DEVICE void pass_back(const Team& team, const Matrix& grad, float* dots, const Rows& to) const {
    const float inverse_square = 1 / (length * length);
    team.dot_rows(dots, rows, grad);
    team.fill(grad,
              [=, *this](int i, int j) { return factors[i] * (grad(i, j) - dots[i] * inverse_square * rows(i, j)); });
    team.write(to, grad);
  }

  Matrix rows;
  float* factors;
  float length;
};

/// What both passes compute for a chunk.
struct Chunk {
  FP8TRAIN_INLINE Chunk(const Problem& whole, const Span& tokens, const Arena& free_memory)
      : problem(whole), span(tokens), arena(free_memory) {}

  /// Computes U, and all that it needs.
  template <class Team>
  FP8TRAIN_DEVICE void solve(const Team& team, const Matrix& state) const {
    load_gates(team);
    key.load(team, problem.keys(problem.qkv, span, problem.key_heads));
    team.matmul(overlap, key.rows, transposed(key.rows));
    team.fill(system, [&](int i, int j) { return beta[i] * overlap(i, j) * decay(i, j) * minus_below(i, j); });

    team.matmul(recalled, key.rows, state);
    scale_rows(team, recalled, from_start, recalled);
    team.read(residual, problem.values(problem.qkv, span));
    team.fill(residual, [&](int i, int j) { return residual(i, j) - recalled(i, j); });
    scale_rows(team, update, beta, residual);
    team.substitute(update, system);
  }

  template <class Team>
  FP8TRAIN_DEVICE void score(const Team& team) const {
    query.load(team, problem.queries(problem.qkv, span, problem.key_heads));
    team.matmul(scores, query.rows, transposed(key.rows));
    apply_decay(team, scores);
  }

  /// `next` may be `state`.
  template <class Team>
  FP8TRAIN_DEVICE void advance(const Team& team, const Matrix& next, const Matrix& state) const {
    apply_total_decay(team, next, state);
    scale_rows(team, scaled, to_end(), update);
    team.add_matmul(next, transposed(key.rows), scaled);
  }

  /// Each decay has a sum of its own: a difference of cumulative sums would lose a weak decay after a strong one.
  template <class Team>
  FP8TRAIN_DEVICE void load_gates(const Team& team) const {
    team.for_each(n, [&](int i) {
      beta[i] = problem.beta[problem.gate(span, i)];
      log_decay[i] = problem.log_decay[problem.gate(span, i)];
    });
    team.fill(decay, [](int, int) { return -HUGE_VALF; });
    team.for_each(n, [&](int i) {
      float sum = 0;
      for (int j = i; j >= 0; --j) {
        decay(i, j) = sum;
        sum += log_decay[j];
      }
      from_start[i] = decay_of(sum);
    });
    team.fill(decay, [&](int i, int j) { return decay_of(decay(i, j)); });
  }

  template <class Team>
  FP8TRAIN_DEVICE void apply_decay(const Team& team, const Matrix& pairs) const {
    team.fill(pairs, [&](int i, int j) { return pairs(i, j) * decay(i, j); });
  }

  template <class Team>
  FP8TRAIN_DEVICE void apply_total_decay(const Team& team, const Matrix& out, const Matrix& in) const {
    team.fill(out, [=, total = from_start[n - 1]](int i, int j) { return total * in(i, j); });
  }

  /// f
  FP8TRAIN_INLINE const float* to_end() const { return &decay(n - 1, 0); }

  const Problem& problem;
  Span span;
  Arena arena;
  int n = span.length;
  Normalised query{arena, n, problem.key_size, 1 / sqrtf(static_cast<float>(problem.key_size))};
  Normalised key{arena, n, problem.key_size, 1};
  float* beta = arena.vector(n);
  float* log_decay = arena.vector(n);
  float* from_start = arena.vector(n);                    ///< e
  Matrix decay = arena.matrix(n, n);                      ///< D
  Matrix overlap = arena.matrix(n, n);                    ///< K Kᵀ
  Matrix system = arena.matrix(n, n);                     ///< A
  Matrix scores = arena.matrix(n, n);                     ///< Q Kᵀ ∘ D
  Matrix recalled = arena.matrix(n, problem.value_size);  ///< e K S
  Matrix residual = arena.matrix(n, problem.value_size);  ///< V - e K S
  Matrix update = arena.matrix(n, problem.value_size);    ///< U
  Matrix scaled = arena.matrix(n, problem.value_size);    ///< A temporary.
};

// ---- Passes. A backend calls run(team, task, workspace) for each of tasks(), with workspace_size() floats for a team.

struct Forward {
  explicit Forward(const op::DeltaRule& op) : problem(op.problem), states(op.state), out(op.out) {}

  FP8TRAIN_INLINE std::int64_t tasks() const { return problem.tasks(); }
  std::int64_t useful_teams() const { return problem.useful_teams(); }

  std::int64_t workspace_size() const {
    Arena arena;
    arena.matrix(problem.key_size, problem.value_size);
    return Chunk(problem, problem.longest().chunk(0), arena).arena.used;
  }

  template <class Team>
  FP8TRAIN_DEVICE void run(const Team& team, std::int64_t task, Arena workspace) const {
    const Span span = problem.span_of(task);
    if (span.length == 0) return;
    const Matrix state = workspace.matrix(problem.key_size, problem.value_size);
    const bool keeps_state = states.data != nullptr;
    if (keeps_state) {
      team.read(state, states.from(task * problem.key_size, 0));
    } else {
      team.fill(state, [](int, int) { return 0.0F; });
    }
    for (int index = 0; index < span.chunks(); ++index) {
      const Chunk chunk(problem, span.chunk(index), workspace);
      chunk.solve(team, state);
      chunk.score(team);
      team.matmul(chunk.scaled, chunk.query.rows, state);
      scale_rows(team, chunk.scaled, chunk.from_start, chunk.scaled);
      team.add_matmul(chunk.scaled, chunk.scores, chunk.update);
      team.write(problem.values(out, chunk.span), chunk.scaled);
      if (keeps_state || index + 1 < span.chunks()) chunk.advance(team, state, state);
    }
    if (keeps_state) team.write(states.from(task * problem.key_size, 0), state);
  }

  Problem problem;
  Rows states;
  Rows out;
};

/// The tensors of the backward pass.
struct Gradients {
  Rows out;
  Rows qkv;
  Rows query_key;  ///< Starts with a query head for each value head, and as many key heads.
  float* log_decay;
  float* beta;
};

struct BackwardChunk : Chunk {
  using Chunk::Chunk;

  /// Turns `state_grad` from the gradient of the next state into that of `state`.
  template <class Team>
  FP8TRAIN_DEVICE void pass_back(const Team& team, const Gradients& grads, const Matrix& state,
                                 const Matrix& state_grad) const {
    solve(team, state);
    score(team);
    team.read(out_grad, problem.values(grads.out, span));
    pass_back_update(team, grads, state_grad);
    pass_back_state(team, state, state_grad);
    pass_back_decays(team, grads);

    apply_decay(team, scores_grad);
    team.add_matmul(query_grad, scores_grad, key.rows);
    team.add_matmul(key_grad, transposed(scores_grad), query.rows);
    team.fill(square, [&](int i, int j) { return overlap_grad(i, j) + overlap_grad(j, i); });
    team.add_matmul(key_grad, square, key.rows);
    query.pass_back(team, query_grad, dots, problem.queries(grads.query_key, span, problem.value_heads));
    key.pass_back(team, key_grad, dots, problem.keys(grads.query_key, span, problem.value_heads));
  }

  /// To the scores, V, β and K Kᵀ. β (V - e K S) has the gradient Z = (I - Aᵀ)⁻¹ dU, and A has Z Uᵀ. `value_grad` holds
  /// dU, then Z, and then its own.
  template <class Team>
  FP8TRAIN_DEVICE void pass_back_update(const Team& team, const Gradients& grads, const Matrix& state_grad) const {
    team.matmul(scores_grad, out_grad, transposed(update));
    team.matmul(value_grad, key.rows, state_grad);
    scale_rows(team, value_grad, to_end(), value_grad);
    team.dot_rows(end_terms, value_grad, update);
    team.add_matmul(value_grad, transposed(scores), out_grad);
    team.substitute(value_grad, transposed(system));

    team.matmul(overlap_grad, value_grad, transposed(update));
    team.fill(overlap_grad, [&](int i, int j) { return overlap_grad(i, j) * decay(i, j) * minus_below(i, j); });
    team.dot_rows(dots, value_grad, residual);
    team.dot_rows(other_dots, overlap_grad, overlap);
    team.for_each(n, [&](int i) { grads.beta[problem.gate(span, i)] = dots[i] + other_dots[i]; });
    scale_rows(team, overlap_grad, beta, overlap_grad);
    scale_rows(team, value_grad, beta, value_grad);
    team.write(problem.values(grads.qkv, span), value_grad);
  }

  /// Through the matmuls that read or write the state.
  template <class Team>
  FP8TRAIN_DEVICE void pass_back_state(const Team& team, const Matrix& state, const Matrix& state_grad) const {
    scale_rows(team, scaled, to_end(), update);
    team.matmul(key_grad, scaled, transposed(state_grad));
    apply_total_decay(team, state_grad, state_grad);
    team.dot_rows(state_terms, state, state_grad);

    team.fill(scaled, [&](int i, int j) { return -from_start[i] * value_grad(i, j); });
    team.add_matmul(key_grad, scaled, transposed(state));
    team.add_matmul(state_grad, transposed(key.rows), scaled);

    scale_rows(team, scaled, from_start, out_grad);
    team.matmul(query_grad, scaled, transposed(state));
    team.add_matmul(state_grad, transposed(query.rows), scaled);

    team.dot_rows(dots, query_grad, query.rows);
    team.dot_rows(other_dots, value_grad, recalled);
    team.for_each(n, [&](int i) { start_terms[i] = dots[i] - other_dots[i]; });
  }

  /// A decay's term is the gradient of its logarithm. A token gets the terms of all the decays that it is part of.
  template <class Team>
  FP8TRAIN_DEVICE void pass_back_decays(const Team& team, const Gradients& grads) const {
    team.fill(square,
              [&](int i, int j) { return scores_grad(i, j) * scores(i, j) + overlap_grad(i, j) * overlap(i, j); });
    // square(i, j) becomes the sum over the decays from token j to token i or later.
    team.for_each(n, [&](int j) {
      float sum = end_terms[j];
      for (int i = n - 1; i > j; --i) square(i, j) = sum += square(i, j);
    });
    team.for_each(1, [&](int) {
      float sum = 0;
      for (int i = 0; i < problem.key_size; ++i) sum += state_terms[i];
      for (int i = n - 1; i >= 0; --i) start_terms[i] = sum += start_terms[i];
    });
    team.for_each(n, [&](int i) {
      float sum = start_terms[i];
      for (int j = 0; j < i; ++j) sum += square(i, j);
      grads.log_decay[problem.gate(span, i)] = sum;
    });
  }

  Matrix out_grad = arena.matrix(n, problem.value_size);
  Matrix query_grad = arena.matrix(n, problem.key_size);
  Matrix key_grad = arena.matrix(n, problem.key_size);
  Matrix value_grad = arena.matrix(n, problem.value_size);
  Matrix scores_grad = arena.matrix(n, n);
  Matrix overlap_grad = arena.matrix(n, n);             ///< Below the diagonal.
  float* start_terms = arena.vector(n);                 ///< Of e.
  float* end_terms = arena.vector(n);                   ///< Of f.
  float* state_terms = arena.vector(problem.key_size);  ///< Of the decay of each row of S.
  Matrix square = arena.matrix(n, n);                   ///< This and the rest are temporaries.
  float* dots = arena.vector(n);
  float* other_dots = arena.vector(n);
};

struct Backward {
  Backward(const op::DeltaRuleBackward& op, const Tensor& query_key_grad)
      : problem(op.problem),
        grads{Rows(op.out_grad), Rows(op.qkv_grad), Rows(query_key_grad), op.log_decay_grad.data<float>(),
              op.beta_grad.data<float>()} {}

  FP8TRAIN_INLINE std::int64_t tasks() const { return problem.tasks(); }
  std::int64_t useful_teams() const { return problem.useful_teams(); }

  std::int64_t workspace_size() const {
    Arena arena;
    const std::int64_t states = problem.longest().chunks() * arena.matrix(problem.key_size, problem.value_size).room();
    return BackwardChunk(problem, problem.longest().chunk(0), arena).arena.used + states;
  }

  template <class Team>
  FP8TRAIN_DEVICE void run(const Team& team, std::int64_t task, Arena workspace) const {
    const Span span = problem.span_of(task);
    if (span.length == 0) return;
    const Matrix state_grad = workspace.matrix(problem.key_size, problem.value_size);
    float* const states = workspace.vector(span.chunks() * state_grad.room());
    const auto state = [&](int index) {
      return Matrix{states + index * state_grad.room(), problem.key_size, problem.value_size};
    };
    team.fill(state(0), [](int, int) { return 0.0F; });
    for (int index = 0; index + 1 < span.chunks(); ++index) {
      const Chunk chunk(problem, span.chunk(index), workspace);
      chunk.solve(team, state(index));
      chunk.advance(team, state(index + 1), state(index));
    }
    team.fill(state_grad, [](int, int) { return 0.0F; });
    for (int index = span.chunks() - 1; index >= 0; --index) {
      BackwardChunk(problem, span.chunk(index), workspace).pass_back(team, grads, state(index), state_grad);
    }
  }

  Problem problem;
  Gradients grads;
};

/// Sums the gradients of the value heads that share a query or key head. A task is some tokens of one such head.
struct SumGroups {
  FP8TRAIN_INLINE std::int64_t tasks() const { return ceil_div(problem.tokens, kChunkLength) * 2 * problem.key_heads; }
  std::int64_t useful_teams() const { return tasks(); }

  std::int64_t workspace_size() const { return 2 * Matrix{nullptr, kChunkLength, problem.key_size}.room(); }

  template <class Team>
  FP8TRAIN_DEVICE void run(const Team& team, std::int64_t task, Arena workspace) const {
    const std::int64_t head = task / 2 % problem.key_heads + task % 2 * problem.key_heads;
    const std::int64_t first = task / 2 / problem.key_heads * kChunkLength;
    const auto tokens = static_cast<int>(smaller(problem.tokens - first, std::int64_t{kChunkLength}));
    const Matrix sum = workspace.matrix(tokens, problem.key_size);
    const Matrix part = workspace.matrix(tokens, problem.key_size);
    team.fill(sum, [](int, int) { return 0.0F; });
    for (int member = 0; member < problem.group(); ++member) {
      team.read(part, grads.query_key.from(first, (head * problem.group() + member) * problem.key_size));
      team.fill(sum, [&](int i, int j) { return sum(i, j) + part(i, j); });
    }
    team.write(grads.qkv.from(first, head * problem.key_size), sum);
  }

  Problem problem;
  Gradients grads;
};

/// Calls run(pass) for each pass of the operation.
template <class Run>
void run_passes(const op::DeltaRule& op, const Run& run) {
  run(Forward(op));
}

template <class Run>
void run_passes(const op::DeltaRuleBackward& op, const Run& run) {
  const op::DeltaRuleProblem& problem = op.problem;
  if (problem.key_heads == problem.value_heads) return run(Backward(op, op.qkv_grad));
  const Tensor parts = Tensor::empty(
      problem.qkv.device(), {problem.qkv.size(0), 2 * problem.key_size * problem.value_heads}, problem.qkv.dtype());
  const Backward backward(op, parts);
  run(backward);
  run(SumGroups{backward.problem, backward.grads});
}

}  // namespace fp8train::delta_rule
