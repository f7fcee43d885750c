#include "engine/checkpoint/token_rows.hpp"

#include "backend/backend.hpp"
#include "kernels/common/config.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {

void copy_rows_from_table(UnitStore& store, const ParameterState& rows) {
  const auto& [table, ids] = *rows.copied_rows;
  const std::int64_t columns = rows.shape[1];
  std::vector<float> values(round_up(numel_of(rows.shape), kShardGranule));
  for (std::int64_t row = 0; row < std::ssize(ids); ++row)
    store.read(table, std::span(values).subspan(row * columns, columns), ids[row] * columns);
  if (rows.held.size() == 0) return;

  HostLink& link = *store.placement().link;
  const Tensor all = Tensor::from_host(link.device(), {std::ssize(values)}, values);
  const Tensor master = link.writable(rows.master);
  backend_of(master).run(op::StoreState{.values = blocks_of(all, rows.held), .state = master});
  link.store(master, rows.master);
  clear_values(rows.first_moment);
  clear_values(rows.second_moment);
}

}  // namespace fp8train
