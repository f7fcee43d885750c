#include "nn/activation_offloader.hpp"

#include <utility>

#include "core/tensor_impl.hpp"

namespace fp8train {

class ActivationOffloader::HostCopy {
 public:
  HostCopy(HostLink& link, const Tensor& tensor)
      : link_(link),
        source_(tensor.impl().data),
        bytes_(tensor.nbytes()),
        stored_(Tensor::empty(link.host(), tensor.shape(), tensor.dtype())) {
    const Tensor elements = tensor.detach();
    elements.impl().scaling = Scaling::None;
    elements.impl().scales = {};
    link.store(elements, stored_);
  }

  bool source_lives() const { return !source_.expired(); }
  bool is_of(const Tensor& tensor) const { return source_.lock() == tensor.impl().data && bytes_ == tensor.nbytes(); }

  /// What the model still holds on the device need not come back.
  void prefetch() {
    if (!stored_.defined()) return;
    held_ = source_.lock();
    if (!held_) arrival_ = link_.load(stored_);
    stored_ = {};
  }

  /// Only after prefetch().
  std::shared_ptr<std::byte> elements() { return held_ ? held_ : arrival_.get().impl().data; }

 private:
  HostLink& link_;
  std::weak_ptr<std::byte> source_;
  std::int64_t bytes_;
  Tensor stored_;
  std::shared_ptr<std::byte> held_;
  Arrival arrival_;
};

struct ActivationOffloader::BlockInputs {
  void prefetch() const {
    for (const auto& input : inputs) input.second->prefetch();
  }

  void restore() const {
    prefetch();
    if (const std::shared_ptr<BlockInputs> next = earlier.lock()) next->prefetch();
    for (const auto& [tensor, copy] : inputs) tensor.impl().data = copy->elements();
  }

  std::vector<std::pair<Tensor, std::shared_ptr<HostCopy>>> inputs;
  std::weak_ptr<BlockInputs> earlier;
};

std::function<void()> ActivationOffloader::offload(const std::vector<Tensor*>& inputs) {
  if (link_.host() == link_.device()) return {};
  const auto block = std::make_shared<BlockInputs>();
  block->earlier = std::exchange(latest_, block);
  for (Tensor* input : inputs) {
    // A borrowed tensor has no owner, and its memory would not be freed.
    if (!input->defined() || input->device() != link_.device() || input->impl().data.use_count() == 0) continue;
    std::shared_ptr<HostCopy> copy = copy_of(*input);
    *input = input->reshape(input->shape());  // A view, so that the caller's tensor keeps its elements.
    input->impl().data = nullptr;
    block->inputs.emplace_back(*input, std::move(copy));
  }
  return [block] { block->restore(); };
}

std::shared_ptr<ActivationOffloader::HostCopy> ActivationOffloader::copy_of(const Tensor& tensor) {
  std::erase_if(copies_, [](const auto& copy) { return copy.expired() || !copy.lock()->source_lives(); });
  for (const std::weak_ptr<HostCopy>& copy : copies_)
    if (copy.lock()->is_of(tensor)) return copy.lock();
  auto copy = std::make_shared<HostCopy>(link_, tensor);
  copies_.push_back(copy);
  return copy;
}

}  // namespace fp8train
