#include "backend/backend.hpp"
#include "ops/differentiable.hpp"
#include "ops/operands.hpp"

namespace fp8train {

Tensor embedding(Tape& tape, Weight& table, const Tensor& indices, std::int64_t first_row) {
  const auto rows_in_use = [first_row](const Tensor& all) { return all.detach().slice(first_row, all.size(0)); };
  Tensor out = gather_rows(rows_in_use(table.values(WeightForm::Plain)), indices);

  if (tape.recording() && table.trainable()) {
    tape.record(out, [&table, indices, rows_in_use](const Tensor& out_grad) {
      backend_of(out_grad).run(
          op::ScatterAddRows{.rows = out_grad, .indices = indices, .table = rows_in_use(gradient_sum(&table))});
    });
  }
  return out;
}

}  // namespace fp8train
