#include "fp8/amax_history.hpp"

#include <algorithm>
#include <cmath>

namespace fp8train {

AmaxHistory::AmaxHistory(const Fp8Options& options)
    : length_(options.amax_history_len), algorithm_(options.amax_compute_algo), margin_(options.margin) {}

void AmaxHistory::push(float amax) {
  amaxes_.push_back(amax);
  if (std::ssize(amaxes_) > length_) amaxes_.pop_front();
  const float chosen = algorithm_ == AmaxAlgorithm::Max ? *std::max_element(amaxes_.begin(), amaxes_.end()) : amax;
  const float range = std::ldexp(chosen, margin_);
  if (range > 0 && std::isfinite(range)) range_ = range;  // Otherwise the last useful scale stays.
}

void AmaxHistory::restore(std::span<const float> amaxes, float range) {
  amaxes_.assign(amaxes.begin(), amaxes.end());
  range_ = range;
}

}  // namespace fp8train
