// Parameters whose values are an operation's result.
#include "backend/backend.hpp"
#include "ops/differentiable.hpp"
#include "ops/operands.hpp"

namespace fp8train {

Tensor embedding(Tape& tape, Weight& table, const Tensor& indices, std::int64_t first_row) {
  const auto rows_in_use = [first_row](const Tensor& all) { return all.detach().slice(first_row, all.size(0)); };
  LookupTable* streamed = table.streamed_table();  // Only of tokens, whose first row is 0.
  Tensor out = streamed != nullptr ? streamed->look_up(indices)
                                   : gather_rows(rows_in_use(table.values(WeightForm::Plain)), indices);

  if (tape.recording() && table.trainable()) {
    tape.record(out, [&table, streamed, indices, rows_in_use](const Tensor& out_grad) {
      if (streamed != nullptr) return streamed->add_gradient(out_grad, indices);
      backend_of(out_grad).run(
          op::ScatterAddRows{.rows = out_grad, .indices = indices, .table = rows_in_use(gradient_sum(&table))});
    });
  }
  return out;
}

Tensor vector_of(Tape& tape, Weight& vector) {
  Tensor values = plain_values(&vector).detach();
  if (tape.recording() && vector.trainable()) {
    tape.record(values, [&vector](const Tensor& gradient) {
      backend_of(gradient).run(op::ColumnSums{.in = gradient, .sums = gradient_sum(&vector)});
    });
  }
  return values;
}

}  // namespace fp8train
