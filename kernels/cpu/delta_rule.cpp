// A thread as the Team of kernels/delta_rule.hpp.
#include "kernels/delta_rule.hpp"

#include <algorithm>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/loops.hpp"
#include "kernels/cpu/matmul/pack.hpp"
#include "kernels/cpu/simd.hpp"

FP8TRAIN_CPU_BEGIN
namespace {

using delta_rule::Factor;
using delta_rule::kChunkLength;
using delta_rule::kPadding;
using delta_rule::Matrix;
using delta_rule::Rows;

/// With the factor's rows as its lines.
Operand operand_of(const Factor& factor) {
  return {.data = factor.stored.data,
          .dtype = DType::F32,
          .stride = factor.stored.stride(),
          .transposed = factor.transposed};
}

template <int Vectors>
void substitute_columns(const Matrix x, const Factor a, int first) {
  for (int step = 0; step < x.rows; ++step) {
    const int i = a.row_solved_at(step);
    Floats sums[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) sums[v] = load(&x(i, first) + v * kLanes);
    for (int earlier = 0; earlier < step; ++earlier) {
      const int k = a.row_solved_at(earlier);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        sums[v] = multiply_add(broadcast(a(i, k)), load(&x(k, first) + v * kLanes), sums[v]);
    }
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) store(&x(i, first) + v * kLanes, sums[v]);
  }
}

struct Team {
  template <class Body>
  [[gnu::flatten]] static void for_each(int count, const Body& body) {
    for (int i = 0; i < count; ++i) body(i);
  }

  template <class Element>
  [[gnu::flatten]] static void fill(const Matrix out, const Element element) {
    for (int i = 0; i < out.rows; ++i) {
      float* const row = &out(i, 0);
#pragma omp simd
      for (int j = 0; j < out.columns; ++j) row[j] = element(i, j);
    }
  }

  static void read(const Matrix out, const Rows rows) {
    prefetcher_for({rows.data, rows.dtype, rows.stride}, {0, out.rows}, {0, out.columns}, 1).advance();
    with_plain_dtype(rows.dtype, [&]<DType D>() {
      for (int i = 0; i < out.rows; ++i) {
        const auto* from = reinterpret_cast<const Stored<D>*>(rows.data) + i * rows.stride;
        for (int j = 0; j < out.columns; j += kLanes) store(&out(i, j), load<D>(from + j, out.columns - j));
      }
    });
  }

  static void write(const Rows rows, const Matrix in) {
    with_plain_dtype(rows.dtype, [&]<DType D>() {
      for (int i = 0; i < in.rows; ++i) {
        auto* to = reinterpret_cast<Stored<D>*>(rows.data) + i * rows.stride;
        for (int j = 0; j < in.columns; j += kLanes) store<D>(to + j, load(&in(i, j)), in.columns - j);
      }
    });
  }

  void matmul(const Matrix& out, const Factor& a, const Factor& b, bool accumulate = false) const {
    const Range depth{0, a.columns()};
    const WordMatrix rows{left, words_for(packing, depth.size())};
    const Panels panels{right, rows.stride, kPadding};
    pack_left(packing, operand_of(a), {0, out.rows}, depth, rows);
    pack_right(packing, operand_of(b).flipped(), {0, out.columns}, depth, panels);
    for (int column = 0; column < out.columns; column += kPadding) {
      multiply({.packing = packing,
                .rows = out.rows,
                .columns = kPadding,
                .depth = depth.size(),
                .left = rows,
                .right = panels[column / kPadding],
                .sums = {&out(0, column), out.stride()},
                .accumulate = accumulate});
    }
  }

  void add_matmul(const Matrix& out, const Factor& a, const Factor& b) const { matmul(out, a, b, true); }

  static void dot_rows(float* out, const Matrix a, const Matrix b) {
    for (int i = 0; i < a.rows; ++i) {
      Floats sums{};
      for (int j = 0; j < a.columns; j += kLanes) {
        sums = multiply_add(load(&a(i, j), a.columns - j), load(&b(i, j), a.columns - j), sums);
      }
      out[i] = sum_lanes(sums);
    }
  }

  static void substitute(const Matrix& x, const Factor& a) {
    int column = 0;
    for (; column + 4 * kLanes <= x.columns; column += 4 * kLanes) substitute_columns<4>(x, a, column);
    for (; column < x.columns; column += kLanes) substitute_columns<1>(x, a, column);
  }

  Packing packing;
  float* left;  ///< For packed operands.
  float* right;
};

template <class Pass>
void run_pass(const Context& context, const Pass& pass) {
  const delta_rule::Problem& problem = pass.problem;
  const std::int64_t side = round_up(std::max({problem.key_size, problem.value_size, kChunkLength}), kPadding);
  const WorkerRows left(context, side * side);
  const WorkerRows right(context, side * side);
  const WorkerRows workspace(context, pass.workspace_size());
  parallel_for(context, pass.tasks(), 1, [&](const Chunk& chunk) {
    const Team team{packing_for(problem.qkv.dtype), left.of(chunk), right.of(chunk)};
    pass.run(team, chunk.index, {workspace.of(chunk)});
  });
}

}  // namespace

void run(const Context& context, const op::DeltaRule& op) {
  delta_rule::run_passes(op, [&](const auto& pass) { run_pass(context, pass); });
}

void run(const Context& context, const op::DeltaRuleBackward& op) {
  delta_rule::run_passes(op, [&](const auto& pass) { run_pass(context, pass); });
}

FP8TRAIN_CPU_END
