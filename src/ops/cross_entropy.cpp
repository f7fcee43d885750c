#include "ops/cross_entropy.hpp"

#include <algorithm>

#include "backend/backend.hpp"
#include "core/check.hpp"
#include "fp8train/math.hpp"
#include "ops/loss.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

/// Logits held at once. Each chunk passes over the head's weight and its gradient, so a backend may ask for more.
constexpr std::int64_t kChunkLogits = std::int64_t{18} << 20;
/// The least for a head that trains, whose FP32 gradient takes about as much as these rows' logits, or more.
constexpr std::int64_t kTrainedChunkRows = 512;

void require_labels(std::string_view name, const Tensor& logits, const Tensor& labels) {
  require_plain(name, logits);
  require_indices(name, labels);
  require_device(name, labels, logits.device());
  if (labels.numel() != rows_of(logits)) {
    fail<UsageError>("{}: {} does not hold one label for each row of {}", name, describe(labels), describe(logits));
  }
}

/// Returns the logits' gradient if the operation has a seed.
Tensor run_cross_entropy(op::CrossEntropy operation, DType gradient_dtype) {
  if (operation.seed.defined()) {
    operation.logits_grad = Tensor::empty(operation.logits.device(), operation.logits.shape(), gradient_dtype);
    operation.amax = attach_amax(operation.logits_grad);
  }
  backend_of(operation.logits).run(operation);
  return operation.logits_grad;
}

/// The rows of a head's input that have a label.
struct LabelledRows {
  Tensor x;
  Tensor labels;
  Tensor rows;          ///< Where each came from.
  Tensor place_of_row;  ///< For each row of the input its index here, or -1.
  Edge to_input;
};

LabelledRows labelled_rows(const Tape& tape, const Tensor& x, std::span<const std::int32_t> labels,
                           std::int64_t classes) {
  if (std::ssize(labels) != rows_of(x)) {
    fail<UsageError>("cross_entropy: {} labels are not one for each row of {}", labels.size(), describe(x));
  }
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> kept;
  std::vector<std::int32_t> places(labels.size(), -1);
  for (std::int32_t row = 0; row < std::ssize(labels); ++row) {
    if (labels[row] == kIgnoreLabel) continue;
    if (labels[row] < 0 || labels[row] >= classes) {
      fail<UsageError>("cross_entropy: the label {} of row {} is not one of {} classes", labels[row], row, classes);
    }
    places[row] = static_cast<std::int32_t>(rows.size());
    rows.push_back(row);
    kept.push_back(labels[row]);
  }
  const auto on_device = [&](const auto& values) {
    return Tensor::from_host(x.device(), {std::ssize(values)}, values);
  };
  const Tensor indices = on_device(rows);
  return {.x = gather_rows(x, indices),
          .labels = on_device(kept),
          .rows = indices,
          .place_of_row = on_device(places),
          .to_input = Edge(tape.recording() ? x : Tensor())};
}

std::int64_t chunk_rows(const Head& head, const Backend& backend) {
  const std::int64_t least = backend.rows_per_weight_pass();
  if (head.small_chunks) return least;
  const Projection& layer = head.layer;
  const std::int64_t of_logits = kChunkLogits / std::max<std::int64_t>(layer.out_features(), 1);
  return std::max({least, of_logits, layer.trainable() ? kTrainedChunkRows : 0});
}

op::Strided columns_from(const Tensor& matrix, std::int64_t first) {
  return {.tensor = matrix, .offset = first, .strides = {0, 0, 0, 0, matrix.size(1), 1}};
}

/// Without a tensor in `from`, it writes zeros.
void copy_columns(const op::Strided& from, const op::Strided& to, std::int64_t count) {
  backend_of(to.tensor).run(op::Elementwise{.shape = {1, 1, 1, 1, to.tensor.size(0), count}, .a = from, .out = to});
}

/// What the two layers of a head keep of its input for the backward pass.
struct HeadInput {
  Operand of_layer;
  Operand of_replaced;
};

HeadInput head_forward(const Head& head, const Tensor& x, const Tensor& logits, Tape::Mode mode) {
  HeadInput saved{.of_layer = head.layer.forward(LayerInput{x}, logits, mode)};
  const auto& [layer, runs] = head.replaced;
  if (runs.empty()) return saved;
  const Tensor own = Tensor::empty(x.device(), {x.size(0), layer.out_features()}, logits.dtype());
  saved.of_replaced = layer.forward(LayerInput{x}, own, mode);
  for (const ClassRun& run : runs)
    copy_columns(columns_from(own, run.first_row), columns_from(logits, run.first_class), run.count);
  return saved;
}

/// Changes `logits_grad`.
void head_backward(const Head& head, const HeadInput& saved, const Tensor& logits_grad, const Tensor& in_grad) {
  const auto& [layer, runs] = head.replaced;
  if (runs.empty()) return head.layer.backward(saved.of_layer, logits_grad, in_grad);
  const Tensor own =
      Tensor::empty(logits_grad.device(), {logits_grad.size(0), layer.out_features()}, logits_grad.dtype());
  for (const ClassRun& run : runs) {
    copy_columns(columns_from(logits_grad, run.first_class), columns_from(own, run.first_row), run.count);
    copy_columns({}, columns_from(logits_grad, run.first_class), run.count);
  }
  const Tensor own_in_grad = in_grad.defined() ? empty_like(in_grad) : Tensor();
  head.layer.backward(saved.of_layer, logits_grad, in_grad);
  layer.backward(saved.of_replaced, own, own_in_grad);
  if (in_grad.defined()) backend_of(in_grad).run(op::Add{.a = in_grad, .b = own_in_grad, .out = in_grad});
}

/// Runs the head and then `all_rows`, which lacks logits and labels, in equal chunks. With a seed it runs the head's
/// backward pass too.
void run_in_chunks(const Head& head, const LabelledRows& input, const op::CrossEntropy& all_rows, Tape::Mode mode) {
  const Projection& layer = head.layer;
  const Tensor& x = input.x;
  const Tensor in_grad = all_rows.seed.defined() && input.to_input ? empty_like(x) : Tensor();
  const std::int64_t rows = x.size(0);
  const std::int64_t chunks = ceil_div(rows, chunk_rows(head, backend_of(x)));
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    const std::int64_t begin = rows * chunk / chunks;
    const std::int64_t end = rows * (chunk + 1) / chunks;
    const auto part = [&](const Tensor& all) {
      return all.defined() && all.size(0) == rows ? all.slice(begin, end) : all;
    };
    // FP32, because real models' logits lie near ±100, where BF16 has steps of 0.5.
    const Tensor logits = Tensor::empty(x.device(), {end - begin, layer.out_features()}, DType::F32);
    const HeadInput saved = head_forward(head, part(x), logits, mode);
    op::CrossEntropy operation = all_rows;
    operation.logits = logits;
    operation.softcap = head.softcap;
    operation.labels = part(input.labels);
    operation.seed = part(all_rows.seed);
    operation.losses = part(all_rows.losses);
    const Tensor logits_grad = run_cross_entropy(operation, x.dtype());
    if (logits_grad.defined()) head_backward(head, saved, logits_grad, part(in_grad));
  }
  if (in_grad.defined()) input.to_input.add(gather_rows(in_grad, input.place_of_row));
}

/// Elements of a vector, and 0 for a negative index.
Tensor gather_elements(const Tensor& vector, const Tensor& indices) {
  return gather_rows(vector.reshape({vector.numel(), 1}), indices).reshape(indices.shape());
}

}  // namespace

Loss cross_entropy(const Tensor& logits, const Tensor& labels) {
  require_labels("cross_entropy", logits, labels);
  Tape* tape = recording_tape(logits);
  const auto compute = [logits, labels,
                        to_logits = Edge(tape != nullptr ? logits : Tensor())](const detail::LossImpl& loss) {
    to_logits.add(run_cross_entropy({.logits = logits, .labels = labels, .totals = loss.totals, .seed = loss.seed},
                                    logits.dtype()));
  };
  const auto count = [labels] { return std::ranges::count_if(labels.to_floats(), [](float id) { return id >= 0; }); };
  return make_loss(logits.device(), tape, compute, count);
}

Tensor math::log_probabilities(const Tensor& logits, const Tensor& labels) {
  require_labels("log_probabilities", logits, labels);
  const Tensor losses = Tensor::empty(logits.device(), {labels.numel()}, DType::F32);
  run_cross_entropy({.logits = logits, .labels = labels, .losses = losses}, logits.dtype());
  if (Tape* tape = recording_tape(logits)) {
    tape->record(losses, [logits, labels, to_logits = Edge(logits)](const Tensor& seeds) {
      to_logits.add(run_cross_entropy({.logits = logits, .labels = labels, .seed = seeds}, logits.dtype()));
    });
  }
  return 0 - losses.reshape(labels.shape());
}

Loss linear_cross_entropy(Tape& tape, const Head& head, const Tensor& x, std::span<const std::int32_t> labels) {
  const LabelledRows input = labelled_rows(tape, x, labels, head.layer.out_features());
  const auto compute = [head, input, mode = tape.mode](const detail::LossImpl& loss) {
    run_in_chunks(head, input, {.totals = loss.totals, .seed = loss.seed}, mode);
  };
  return make_loss(x.device(), tape.recording() ? &tape : nullptr, compute,
                   [count = input.rows.numel()] { return count; });
}

Tensor linear_log_probabilities(Tape& tape, const Head& head, const Tensor& x, std::span<const std::int32_t> labels) {
  using enum Tape::Mode;
  const LabelledRows input = labelled_rows(tape, x, labels, head.layer.out_features());
  const Tensor losses = Tensor::empty(x.device(), input.rows.shape(), DType::F32);
  // As under gradient checkpointing, only the first run counts towards the FP8 statistics.
  run_in_chunks(head, input, {.losses = losses}, tape.mode == Record || tape.mode == Forget ? Forget : Evaluate);
  const Tensor all_losses = gather_elements(losses, input.place_of_row);
  if (tape.recording() && (input.to_input || head.layer.trainable() || is_trainable(head.replaced.layer.weight))) {
    tape.record(all_losses, [head, input](const Tensor& seeds) {
      run_in_chunks(head, input, {.seed = gather_elements(seeds, input.rows)}, Recompute);
    });
  }
  return 0 - all_losses;
}

}  // namespace fp8train
