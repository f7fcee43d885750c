#include "zero/weight_amaxes.hpp"

#include "zero/state_tensor.hpp"

namespace fp8train {

WeightAmaxes WeightAmaxes::make(const Placement& placement, std::int64_t count) {
  const Tensor measured = Tensor::zeros(placement.optimizer_device, {count}, DType::F32);
  return {measured, on_device(measured, placement.device)};
}

void WeightAmaxes::clear() const { clear_values(measured); }

void WeightAmaxes::agree(Communicator& ranks, bool sharded) const {
  if (measured.device() != agreed.device()) copy_stored(measured, agreed);
  if (sharded) ranks.maximize(agreed);
}

}  // namespace fp8train
