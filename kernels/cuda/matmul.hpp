// The kernels around cuBLASLt's matmuls, and a complete matmul without it.
#pragma once

#include <cstdint>

#include "fp8train/tensor.hpp"
#include "kernels/common/window.hpp"
#include "kernels/cuda/context.hpp"
#include "kernels/operations.hpp"

namespace fp8train::cuda {

/// Tensor cores want every row of a matrix to start at a multiple of this many bytes.
inline constexpr std::int64_t kRowAlignment = 16;

// ---- Each copies a matrix into the corner of a larger one, whose rows are aligned, and fills the rest with zeros.

/// The stored numbers, of any plain or FP8 dtype.
void copy_padded(const Context& context, const Tensor& from, const Tensor& to);
/// The transpose of the stored numbers of an FP8 matrix.
void transpose_padded(const Context& context, const Tensor& from, const Tensor& to);
/// FP8 to BF16, with a multiple of 16 columns. Block and tile scales are applied, which rounds nothing that is
/// normal in BF16. A per-tensor scale would, and is left out.
void decode_padded(const Context& context, const Tensor& from, const Tensor& to);

// ---- Scales and sums

/// Reads scales in another order: to[i, j] = from[i × row_step + j / column_repeat × column_step] for
/// i < rows and j < columns, and 1 elsewhere.
struct ScaleOrder {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_step = 0;
  std::int64_t column_step = 0;
  std::int64_t column_repeat = 1;
};
void reorder_scales(const Context& context, const Tensor& from, const ScaleOrder& order, const Tensor& to);

/// MXFP8's units read scales in tiles of 128 rows by 4 blocks.
inline constexpr std::int64_t kMxTileRows = 128;
inline constexpr std::int64_t kMxTileBlocks = 4;

/// The block or tile scales of `matrix`, or of its transpose, as cuBLASLt's VEC32_UE8M0 mode reads them: an E8M0 byte
/// for each 32 elements of a row, so that a longer block's scale is repeated. `to` is U8 [tiles down, tiles across,
/// 512]. Row r of a tile starts at byte (r % 32) × 16 + (r / 32) × 4, and scales beyond the matrix are zero bytes.
void swizzle_scales(const Context& context, const Tensor& matrix, bool transposed, const Tensor& to);

/// Writes a matmul's two factors for cuBLASLt to read on the device: the product of the operands' per-tensor scales,
/// and whether it accumulates.
void write_factors(const Context& context, const Tensor& a, const Tensor& b, bool accumulate, const Tensor& alpha,
                   const Tensor& beta);

/// Completes `op` from F32 `sums`, which may have more rows and columns than `op.out`: adds the bias, and rounds or
/// accumulates.
void finish_matmul(const Context& context, const Tensor& sums, const op::Matmul& op);

/// All of `op` in FP32 arithmetic, without tensor cores.
void plain_matmul(const Context& context, const op::Matmul& op);

/// The lengths of a matmul.
struct MatmulSize {
  explicit MatmulSize(const op::Matmul& op)
      : rows(rows_of(op.out)), columns(columns_of(op.out)), depth(op.a_transposed ? rows_of(op.a) : columns_of(op.a)) {}

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

// ---- Convolutions as matmuls. A patch is what lies under the window at one stop, and patches are the rows
// of a matrix [stops of all images, Scan::patch_size()].

void unfold_patches(const Context& context, const Scan& scan, const Tensor& images, const Tensor& patches);

/// Each pixel becomes the sum of its places in the F32 `patches`.
void fold_patches(const Context& context, const Scan& scan, const Tensor& patches, const Tensor& images);

}  // namespace fp8train::cuda
