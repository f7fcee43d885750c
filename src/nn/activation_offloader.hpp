// Keeps the inputs of recomputed blocks in host memory from the forward pass until the backward pass needs them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backend/host_link.hpp"

namespace fp8train {

class ActivationOffloader {
 public:
  explicit ActivationOffloader(HostLink& link) : link_(link) {}

  /// Starts to store one block's inputs, and replaces each with a tensor that has all but its elements: its gradient
  /// slot, amax and scales stay. The result gives the elements back, and prefetches those of the block before. It is
  /// empty if the device is its own host.
  std::function<void()> offload(const std::vector<Tensor*>& inputs);

 private:
  class HostCopy;
  struct BlockInputs;

  /// Elements that several blocks are given are stored once, and loaded once.
  std::shared_ptr<HostCopy> copy_of(const Tensor& tensor);

  HostLink& link_;
  // The tape owns both, so nothing outlives its pass.
  std::vector<std::weak_ptr<HostCopy>> copies_;
  std::weak_ptr<BlockInputs> latest_;
};

}  // namespace fp8train
