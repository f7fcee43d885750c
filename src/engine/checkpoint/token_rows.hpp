#pragma once

#include "zero/unit_store.hpp"

namespace fp8train {

/// Collective. For rows that train apart, after loading a checkpoint in which they did not: gives them the values that
/// their table has now, and no moments. The model then computes what the saved one did.
void copy_rows_from_table(UnitStore& store, const ParameterState& rows);

}  // namespace fp8train
