#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace fp8train::cuda {

/// Warnings that work has gone to a much slower kernel. Each is given once.
class Fallbacks {
 public:
  void note(std::string warning) {
    if (std::find(all_.begin(), all_.end(), warning) == all_.end()) all_.push_back(std::move(warning));
  }

  /// Those since the last call.
  std::vector<std::string> take_warnings() {
    return {all_.begin() + std::exchange(taken_, std::ssize(all_)), all_.end()};
  }

 private:
  std::vector<std::string> all_;
  std::ptrdiff_t taken_ = 0;
};

}  // namespace fp8train::cuda
