#pragma once

#include <cstdint>
#include <optional>

#include "backend/cuda/cublaslt.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "kernels/operations.hpp"

namespace fp8train::cuda {

/// The FP8 units take a depth that is a multiple of this.
inline constexpr std::int64_t kFp8Multiple = 16;

inline bool has_fp8_units(int capability) { return capability >= 89; }

/// The scaling in which a GPU's FP8 units take an operand's scales, or Scaling::None if they cannot. Blackwell's know
/// no block but MXFP8's, and take a longer one's scale once for each 32 elements.
inline Scaling scaling_on(int capability, Scaling stored) {
  if (!has_fp8_units(capability)) return Scaling::None;
  if (!has_blocks(stored)) return stored;
  if (capability >= kBlackwell) return Scaling::MxBlock;
  return capability == kHopper && stored != Scaling::MxBlock ? stored : Scaling::None;
}

/// What the depth is padded to for them.
inline std::int64_t depth_multiple(Scaling scaling) {
  return scaling == Scaling::MxBlock ? kMxBlockSize : kFp8Multiple;
}

/// Runs any matmul or convolution. An operand or a result is copied only if cuBLASLt cannot take it as it lies.
class MatmulDispatcher {
 public:
  /// As CudaOptions::slow_matmuls.
  explicit MatmulDispatcher(MatmulFamilies slow) : slow_(slow) {}

  void run(const Context& context, const op::Matmul& op);
  void run(const Context& context, const op::Convolve& op);
  void run(const Context& context, const op::ConvolveBackward& op);

 private:
  bool takes_fp8_units(const Context& context, const op::Matmul& op);
  bool try_fp8(const Context& context, const op::Matmul& op);
  void run_plain_or_decoded(const Context& context, const op::Matmul& op);
  CublasLt& library(const Context& context);

  MatmulFamilies slow_;
  std::optional<CublasLt> library_;
  bool lacked_fp8_algorithm_ = false;
};

}  // namespace fp8train::cuda
