// Matmuls whose operands already have the forms that cuBLASLt takes.
#pragma once

#include <cstdint>
#include <memory>

#include "fp8train/tensor.hpp"
#include "kernels/cuda/context.hpp"

namespace fp8train::cuda {

inline constexpr int kHopper = 90;
inline constexpr int kBlackwell = 100;

/// Its address and the length of its rows are multiples of kRowAlignment bytes.
struct LtOperand {
  Tensor matrix;            ///< May have more rows and columns than the matmul reads.
  bool transposed = false;  ///< Stored as [depth, length]. Never for FP8.
  Scaling scaling = Scaling::None;
  /// For FP8 only, and aligned. Block: [blocks along the depth, length]. Tile: [tiles along the length, those along
  /// the depth rounded up to a multiple of kTileScaleMultiple]. MxBlock: as swizzle_scales() writes them.
  Tensor scales;
};

inline constexpr std::int64_t kTileScaleMultiple = 4;

/// The first cuBLASLt that takes these block or tile scales, as cublaslt_version() gives it.
std::int64_t first_version_with(Scaling scaling);

/// out[r, c] = Σₖ a[r, k] · b[c, k] + bias[c], over `rows`, `columns` and `depth` indices from the first of each.
struct LtMatmul {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  /// Each keeps the matrices aligned, and is 0 with scales.
  std::int64_t first_row = 0;
  std::int64_t first_column = 0;
  std::int64_t first_depth = 0;
  LtOperand a;
  LtOperand b;
  Tensor out;
  Tensor bias;  ///< Optional, in the dtype of `out`.
  bool accumulate = false;
  /// Optional, F32 [1] each. They multiply the sum and what `out` held, and take the place of `accumulate`.
  Tensor alpha;
  Tensor beta;
  bool fast_accumulation = false;  ///< The FP8 units may keep their narrower sum from start to end.
};

class CublasLt {
 public:
  /// Each step of a new length brings a dozen or two shapes, which its layers share. Beyond this many, the one that
  /// was used longest ago is forgotten.
  static constexpr std::size_t kMostShapes = 512;

  /// Loads the library, or throws Error.
  explicit CublasLt(int capability);
  ~CublasLt();

  /// Whether both the library that is loaded and the one that this was built with are of this version or later.
  bool is_at_least(std::int64_t version) const;

  /// Queues the matmul, or returns false if cuBLASLt has no algorithm for it. If it refuses a launch, its next
  /// algorithm is tried. The algorithm depends on the matmul alone and not on earlier ones, so a run repeats exactly.
  /// A held matmul must be queued while this object lives.
  [[nodiscard]] bool multiply(const Context& context, const LtMatmul& matmul);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fp8train::cuda
