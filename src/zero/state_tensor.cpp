#include "zero/state_tensor.hpp"

#include "backend/backend.hpp"
#include "core/tensor_impl.hpp"
#include "kernels/common/config.hpp"

namespace fp8train {
namespace {

Scaling scaling_of(DType dtype) { return dtype == DType::F32 || dtype == DType::BF16 ? Scaling::None : Scaling::Block; }

}  // namespace

Tensor empty_state(const Device& device, std::int64_t blocks, DType dtype) {
  return Tensor::empty(device, {blocks * kStateBlockSize}, dtype, scaling_of(dtype));
}

Tensor zero_state(const Device& device, std::int64_t blocks, DType dtype) {
  if (!backend_of(device).holds_values()) return empty_state(device, blocks, dtype);  // Spares a plan the scales.
  return Tensor::zeros(device, {blocks * kStateBlockSize}, dtype, scaling_of(dtype));
}

Tensor blocks_of(const Tensor& state, BlockRange range) {
  return state.slice(range.begin * kStateBlockSize, range.end * kStateBlockSize);
}

void clear_values(const Tensor& state) {
  if (state.numel() == 0) return;
  fill_zero(state);
  if (state.scales().defined()) fill_zero(state.scales());
}

void copy_stored(const Tensor& from, const Tensor& to) {
  if (from.scales().defined()) copy_stored(from.scales(), to.scales());
  if (from.numel() > 0) to.device().memory().copy(to.data(), from.data(), from.nbytes());
}

Tensor stored_numbers(const Tensor& tensor) {
  const Tensor view = tensor.detach();
  view.impl().scaling = Scaling::None;
  view.impl().scales = {};
  return view.reshape({tensor.numel()});
}

void add_messages(std::vector<Message>& messages, int rank, const Tensor& tensor) {
  if (tensor.numel() == 0) return;
  messages.push_back({rank, tensor});
  if (tensor.scales().defined()) messages.push_back({rank, tensor.scales()});
}

std::int64_t stored_bytes(const Tensor& tensor) {
  return tensor.defined() ? tensor.nbytes() + stored_bytes(tensor.scales()) : 0;
}

}  // namespace fp8train
