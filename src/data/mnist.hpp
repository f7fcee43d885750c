#pragma once

#include "fp8train/mnist.hpp"
#include "hub/hub.hpp"

namespace fp8train {

/// Downloads what the cache lacks of MNIST, from FP8TRAIN_MNIST_MIRROR if that is set, and returns the folder.
std::filesystem::path fetch_mnist(const HubOptions& options);

}  // namespace fp8train
