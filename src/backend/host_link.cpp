#include "backend/host_link.hpp"

#include <algorithm>
#include <cstdint>

#include "backend/backend.hpp"

namespace fp8train {
namespace {

std::intptr_t first_byte(const Tensor& tensor) { return reinterpret_cast<std::intptr_t>(tensor.data()); }
std::intptr_t end_byte(const Tensor& tensor) { return first_byte(tensor) + tensor.nbytes(); }

}  // namespace

const Tensor& Arrival::get() {
  for (const auto& transfer : transfers_) transfer->wait();
  transfers_.clear();
  return tensor_;
}

Device HostLink::host() const { return backend_of(device_).pinned_host().value_or(device_); }

Arrival HostLink::load(const Tensor& stored) {
  return stored.device() == device_ ? Arrival(stored) : load(stored, writable(stored));
}

Arrival HostLink::load(const Tensor& stored, const Tensor& to) {
  Arrival arrival(to);
  load_bytes(stored, to, arrival);
  if (stored.scales().defined()) load_bytes(stored.scales(), to.scales(), arrival);
  return arrival;
}

void HostLink::load_bytes(const Tensor& stored, const Tensor& to, Arrival& arrival) {
  if (stored.numel() == 0) return;
  Backend& backend = backend_of(device_);
  if (stored.device() == device_) return backend.copy(to.data(), stored.data(), stored.nbytes());

  // Bytes that are still on their way out are taken from their source, which spares the wait and the way back.
  const auto writes_some = [&](const Store& store) {
    return first_byte(store.to) < end_byte(stored) && first_byte(stored) < end_byte(store.to);
  };
  if (const auto last = std::find_if(stores_.rbegin(), stores_.rend(), writes_some); last != stores_.rend()) {
    const std::intptr_t offset = first_byte(stored) - first_byte(last->to);
    if (offset >= 0 && end_byte(stored) <= end_byte(last->to))
      return backend.copy(to.data(), static_cast<const std::byte*>(last->from.data()) + offset, stored.nbytes());
    finish_stores();
  }
  arrival.transfers_.push_back(backend.start_copy(stored, to));
}

Tensor HostLink::writable(const Tensor& stored) const {
  return stored.device() == device_ ? stored : Tensor::empty(device_, stored.shape(), stored.dtype(), stored.scaling());
}

void HostLink::store(const Tensor& from, const Tensor& to) {
  if (from.scales().defined()) store(from.scales(), to.scales());
  if (from.numel() == 0) return;
  if (to.device() != device_) return stores_.push_back({from, to, backend_of(device_).start_copy(from, to)});
  if (to.data() != from.data()) backend_of(device_).copy(to.data(), from.data(), from.nbytes());
}

}  // namespace fp8train
