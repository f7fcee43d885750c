#include "models/layers/row_chunks.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/device_memory.hpp"
#include "core/scoped_value.hpp"
#include "nn/module_impl.hpp"

namespace fp8train {
namespace {

/// Copies `part` into the rows of `all` from `begin` on. The first call makes `all`.
void place_rows(const Tensor& part, std::int64_t begin, std::int64_t rows, Tensor& all) {
  if (!all.defined()) all = Tensor::empty(part.device(), {rows, part.size(1)}, part.dtype());
  part.device().memory().copy(all.slice(begin, begin + part.size(0)).data(), part.data(), part.nbytes());
}

/// Gives out runs of a matrix's rows, and collects their gradients in one tensor. With Tensor::slice() each would be
/// padded to the full size.
class RowSource {
 public:
  RowSource(Tape& tape, const Tensor& all) : tape_(tape) {
    if (!all.defined()) return;
    values_ = all.detach();
    if (recording_tape(all) == nullptr) return;
    gradient_ = std::make_shared<Tensor>();
    tape.record([gradient = gradient_, to_all = Edge(all)] { to_all.add(*gradient); });
  }

  Tensor rows(std::int64_t begin, std::int64_t end) const {
    if (!values_.defined()) return {};
    Tensor part = values_.slice(begin, end);
    if (gradient_) {
      tape_.record(part, [gradient = gradient_, begin, rows = values_.size(0)](const Tensor& part_grad) {
        place_rows(part_grad, begin, rows, *gradient);
      });
    }
    return part;
  }

 private:
  Tape& tape_;
  Tensor values_;
  std::shared_ptr<Tensor> gradient_;
};

/// Of the results of all chunks together. They arrive before any chunk's backward pass.
struct ChunksGradients {
  Tensor out;
  Tensor probabilities;
};

struct RowChunks {
  /// Runs the rows [begin, end), and adds what their routers did to `load`, without a way for its gradient.
  Tensor run(std::int64_t begin, std::int64_t end, RouterLoad& load) const {
    RouterLoad own{.wanted = wants_load};
    Tensor out = sum_of(half({{.branch = x.rows(begin, end)}, extra.rows(begin, end)}, rows.slice(begin, end), own));
    if (tape.recording()) {
      tape.record([of_all = gradients, begin, end, to_out = Edge(out), to_probabilities = Edge(own.probabilities)] {
        to_probabilities.add(of_all->probabilities);
        if (of_all->out.defined()) to_out.add(of_all->out.slice(begin, end));
      });
    }
    if (own.probabilities.defined()) load.add(own.rows, own.probabilities.detach(), own.choices);
    return out;
  }

  Tape& tape;
  RowSource x;
  RowSource extra;
  Sequences rows;
  bool wants_load;
  MlpHalf half;
  std::shared_ptr<ChunksGradients> gradients = std::make_shared<ChunksGradients>();
};

}  // namespace

Residual in_row_chunks(const ModuleBase& block, MlpInput input, const Sequences& rows, RouterLoad& load,
                       const MlpHalf& half) {
  const ModelContext& context = block.impl().context();
  const std::int64_t tokens = rows.tokens();
  if (tokens <= context.mlp_chunk_rows) return half(std::move(input), rows, load);

  Tape& tape = *context.tape;
  input.x = {.branch = sum_of(input.x)};
  const RowChunks chunks{tape, {tape, input.x.branch}, {tape, input.extra}, rows, load.wanted, half};
  const bool defers = tape.mode == Tape::Mode::Recompute && block.impl().place.is_block;
  Tensor out;
  RouterLoad own;
  bool awaits_gradient = false;
  for (std::int64_t begin = 0; begin < tokens; begin += context.mlp_chunk_rows) {
    const std::int64_t end = std::min(begin + context.mlp_chunk_rows, tokens);
    // The last chunk's backward pass comes first, so it runs now, and shows what the results look like.
    if (defers && end < tokens) {
      tape.record([chunks, begin, end] {
        const ScopedValue scope(chunks.tape.mode, Tape::Mode::Recompute);
        RouterLoad counted_before;
        chunks.run(begin, end, counted_before);
      });
      continue;
    }
    const Tensor part = chunks.run(begin, end, own);
    awaits_gradient = recording_tape(part) != nullptr;
    place_rows(part, begin, tokens, out);
  }
  if (awaits_gradient) {
    tape.record([gradients = chunks.gradients, from_out = tape.watch(out), from_load = tape.watch(own.probabilities)] {
      *gradients = {.out = from_out.take(), .probabilities = from_load.take()};
    });
  }
  if (own.probabilities.defined()) load.add(own.rows, own.probabilities, own.choices);
  return {.branch = out};
}

}  // namespace fp8train
