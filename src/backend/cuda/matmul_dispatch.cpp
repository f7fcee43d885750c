#include "backend/cuda/matmul_dispatch.hpp"

#include <optional>
#include <utility>

#include "core/check.hpp"
#include "kernels/common/config.hpp"
#include "kernels/cuda/context.hpp"
#include "kernels/cuda/matmul.hpp"

namespace fp8train::cuda {
namespace {

/// Under Hopper's block scales the result's rows must be a multiple of this.
constexpr std::int64_t kBlockRowMultiple = 8;
/// From here on, a second matmul for the last few indices is cheaper than slowing down or copying all the others.
constexpr std::int64_t kLeastToSplit = 1024;
/// cuBLASLt's fastest 16-bit kernels need this to divide each length along which a matrix is contiguous.
constexpr std::int64_t kHalfMultiple = 8;

bool is_fp8(const Tensor& tensor) { return size_of(tensor.dtype()) == 1; }

bool is_aligned(const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data()) % kRowAlignment == 0; }

std::int64_t aligned_length(std::int64_t length, DType dtype) {
  return round_up(length, kRowAlignment / size_of(dtype));
}

/// Whether the matrix can serve as one of `rows` by `columns` with aligned rows.
bool fits(const Tensor& matrix, std::int64_t rows, std::int64_t columns) {
  return is_aligned(matrix) && rows_of(matrix) == rows && columns_of(matrix) == aligned_length(columns, matrix.dtype());
}

Tensor padded(const Context& context, const Tensor& matrix, std::int64_t rows, std::int64_t columns) {
  if (fits(matrix, rows, columns)) return matrix;
  Tensor copy = Tensor::empty(context.device, {rows, aligned_length(columns, matrix.dtype())}, matrix.dtype());
  copy_padded(context, matrix, copy);
  return copy;
}

// ---- Operands

/// Only the distance between rows grows. So a vocabulary of 50257 costs a copy of the logits, but none of the weight.
LtOperand plain_operand(const Context& context, const Tensor& matrix, bool transposed) {
  const std::int64_t rows = rows_of(matrix);
  if (!is_fp8(matrix)) return {.matrix = padded(context, matrix, rows, columns_of(matrix)), .transposed = transposed};
  const Tensor decoded = Tensor::empty(context.device, {rows, round_up(columns_of(matrix), kFp8Multiple)}, DType::BF16);
  decode_padded(context, matrix, decoded);
  return {.matrix = decoded, .transposed = transposed};
}

/// The scales of `matrix` as LtOperand has them for `scaling`, whose blocks may be smaller than its own.
Tensor arranged_scales(const Context& context, const Tensor& matrix, bool transposed, Scaling scaling,
                       std::int64_t padded_length) {
  const Tensor& scales = matrix.scales();
  if (scaling == Scaling::PerTensor) return is_aligned(scales) ? scales : scales.clone();

  const std::int64_t length = transposed ? columns_of(matrix) : rows_of(matrix);
  if (scaling == Scaling::MxBlock) {
    const std::int64_t depth = transposed ? rows_of(matrix) : columns_of(matrix);
    const Shape tiles{ceil_div(length, kMxTileRows), ceil_div(depth, kMxTileBlocks * kMxBlockSize),
                      kMxTileRows * kMxTileBlocks};
    Tensor out = Tensor::empty(context.device, tiles, DType::U8);
    swizzle_scales(context, matrix, transposed, out);
    return out;
  }

  const std::int64_t across = columns_of(scales);
  const std::int64_t blocks = transposed ? rows_of(scales) : across;
  const std::int64_t length_step = transposed ? 1 : across;
  const std::int64_t depth_step = transposed ? across : 1;
  if (scaling == Scaling::Block) {
    Tensor out = Tensor::empty(context.device, {blocks, padded_length}, DType::F32);
    reorder_scales(context, scales,
                   {.rows = blocks,
                    .columns = length,
                    .row_step = depth_step,
                    .column_step = length_step,
                    .column_repeat = matrix.scaling() == Scaling::Tile ? kFp8BlockSize : 1},
                   out);
    return out;
  }
  if (!transposed && is_aligned(scales) && blocks % kTileScaleMultiple == 0) return scales;
  const std::int64_t tiles = ceil_div(length, kFp8BlockSize);
  Tensor out = Tensor::empty(context.device, {tiles, round_up(blocks, kTileScaleMultiple)}, DType::F32);
  reorder_scales(context, scales,
                 {.rows = tiles, .columns = blocks, .row_step = length_step, .column_step = depth_step}, out);
  return out;
}

/// The FP8 units sum along rows only, and over whole padded lengths.
LtOperand fp8_operand(const Context& context, const Tensor& matrix, bool transposed, Scaling scaling,
                      std::int64_t length, std::int64_t depth) {
  LtOperand operand{.scaling = scaling, .scales = arranged_scales(context, matrix, transposed, scaling, length)};
  if (transposed) {
    operand.matrix = Tensor::empty(context.device, {length, depth}, matrix.dtype());
    transpose_padded(context, matrix, operand.matrix);
  } else {
    operand.matrix = padded(context, matrix, length, depth);
  }
  return operand;
}

// ---- Splitting

bool is_worth_splitting(const op::Matmul& op, std::int64_t length) {
  return size_of(op.a.dtype()) == 2 && length > kLeastToSplit && length % kHalfMultiple != 0;
}

bool splits_depth(const op::Matmul& op, const LtMatmul& matmul) {
  return !(op.a_transposed && op.b_transposed) && is_worth_splitting(op, matmul.depth);
}

/// Takes the last few indices of an odd vocabulary off `matmul`, and returns them as a matmul to run after it.
std::optional<LtMatmul> split_off_tail(const op::Matmul& op, LtMatmul& matmul) {
  LtMatmul tail = matmul;
  const auto split = [&](std::int64_t LtMatmul::*length, std::int64_t LtMatmul::*first) {
    tail.*length %= kHalfMultiple;
    tail.*first = matmul.*length -= tail.*length;
    return tail;
  };
  if (splits_depth(op, matmul)) {
    tail.accumulate = true;
    return split(&LtMatmul::depth, &LtMatmul::first_depth);
  }
  if (is_worth_splitting(op, matmul.columns)) return split(&LtMatmul::columns, &LtMatmul::first_column);
  if (op.a_transposed && is_worth_splitting(op, matmul.rows)) return split(&LtMatmul::rows, &LtMatmul::first_row);
  return std::nullopt;
}

// ---- The result

/// Whether cuBLASLt can write `op.out` itself.
bool writes_directly(const op::Matmul& op, const LtMatmul& matmul) {
  const DType in = matmul.a.matrix.dtype();
  const DType out = op.out.dtype();
  if (columns_of(op.out) != matmul.columns || !fits(op.out, matmul.rows, matmul.columns)) return false;
  if (out != DType::F32 && splits_depth(op, matmul)) return false;  // It would be rounded twice.
  if (out == in) return true;
  // Beside an FP32 result of narrower operands there is no FP32 bias.
  return out == DType::F32 ? !op.bias.defined() : is_fp8(matmul.a.matrix);
}

/// Gives `matmul` the result of `op` or else FP32 sums, and returns whether it was the first.
bool attach_result(const Context& context, const op::Matmul& op, LtMatmul& matmul) {
  if (!writes_directly(op, matmul)) {
    matmul.out = Tensor::empty(context.device, {matmul.rows, aligned_length(matmul.columns, DType::F32)}, DType::F32);
    return false;
  }
  matmul.out = op.out;
  matmul.accumulate = op.accumulate;
  // Always a copy: the algorithm is chosen for the alignment of the first bias that it meets.
  if (op.bias.defined()) matmul.bias = op.bias.detach().to(op.out.dtype());
  return true;
}

/// FP8 operands are decoded to BF16.
MatmulFamily plain_family(DType dtype) {
  if (dtype == DType::F32) return MatmulFamily::F32;
  return dtype == DType::F16 ? MatmulFamily::F16 : MatmulFamily::BF16;
}

MatmulFamily fp8_family(Scaling scaling) {
  if (scaling == Scaling::PerTensor) return MatmulFamily::Fp8;
  return scaling == Scaling::MxBlock ? MatmulFamily::MxFp8 : MatmulFamily::BlockFp8;
}

op::Matmul slice_rows(op::Matmul op, std::int64_t begin, std::int64_t end) {
  op.a = op.a.detach().reshape({-1, columns_of(op.a)}).slice(begin, end);
  op.out = op.out.detach().reshape({-1, columns_of(op.out)}).slice(begin, end);
  return op;
}

// ---- Convolutions, as matmuls with the patches of the whole batch

Tensor with_columns(const Tensor& tensor, std::int64_t columns) {
  return tensor.detach().reshape({tensor.numel() / columns, columns});
}

Tensor empty_patches(const Context& context, const Scan& scan, DType dtype) {
  return Tensor::empty(context.device, {scan.batch * scan.out_pixels(), scan.patch_size()}, dtype);
}

Tensor patches_of(const Context& context, const Scan& scan, const Tensor& images) {
  Tensor patches = empty_patches(context, scan, images.dtype());
  unfold_patches(context, scan, images, patches);
  return patches;
}

}  // namespace

void MatmulDispatcher::run(const Context& context, const op::Matmul& op) {
  const MatmulSize size(op);
  if (op.out.numel() == 0) return;
  if (size.depth == 0) return plain_matmul(context, op);
  if (!takes_fp8_units(context, op)) return run_plain_or_decoded(context, op);

  const auto run_fp8 = [&](const op::Matmul& part) {
    if (try_fp8(context, part)) return;
    if (!std::exchange(lacked_fp8_algorithm_, true)) {
      context.fallbacks->note(
          fmt::format("cuBLASLt has no FP8 algorithm for {} by {}; such matmuls run in BF16, which is slower",
                      describe(part.a), describe(part.b)));
    }
    run_plain_or_decoded(context, part);
  };
  const std::int64_t whole = size.rows - size.rows % kBlockRowMultiple;
  const bool pads_rows = scaling_on(context.capability, op.a.scaling()) == Scaling::Block;
  if (!pads_rows || whole == size.rows || whole < kLeastToSplit) return run_fp8(op);
  run_fp8(slice_rows(op, 0, whole));
  run_fp8(slice_rows(op, whole, size.rows));
}

bool MatmulDispatcher::takes_fp8_units(const Context& context, const op::Matmul& op) {
  const Scaling scaling = scaling_on(context.capability, op.a.scaling());
  if (!is_fp8(op.a) || scaling == Scaling::None || slow_.contains(fp8_family(op.a.scaling()))) return false;
  if (op.a.dtype() == DType::E5M2 && op.b.dtype() == DType::E5M2) return false;
  if (scaling == Scaling::PerTensor) return true;
  const std::int64_t version = first_version_with(scaling);
  if (library(context).is_at_least(version)) return true;
  context.fallbacks->note(fmt::format(
      "FP8 matmuls with block scales run in BF16, which is slower, because they need cuBLASLt {}.{} or later",
      version / 10000, version / 100 % 100));
  return false;
}

bool MatmulDispatcher::try_fp8(const Context& context, const op::Matmul& op) {
  const MatmulSize size(op);
  const bool per_tensor = op.a.scaling() == Scaling::PerTensor;
  const Scaling b_scaling = scaling_on(context.capability, op.b.scaling());
  // Only one of the two may have tile scales.
  const Scaling a_scaling =
      b_scaling == Scaling::Tile ? Scaling::Block : scaling_on(context.capability, op.a.scaling());
  const bool pads_rows = !per_tensor && a_scaling != Scaling::MxBlock;
  LtMatmul matmul{.rows = pads_rows ? round_up(size.rows, kBlockRowMultiple) : size.rows,
                  .columns = round_up(size.columns, kFp8Multiple),
                  .depth = round_up(size.depth, depth_multiple(a_scaling))};
  matmul.a = fp8_operand(context, op.a, op.a_transposed, a_scaling, matmul.rows, matmul.depth);
  matmul.b = fp8_operand(context, op.b, op.b_transposed, b_scaling, matmul.columns, matmul.depth);
  matmul.fast_accumulation = per_tensor && !op.is_gradient && op.out.dtype() != DType::F32;

  const bool direct = attach_result(context, op, matmul);
  if (!library(context).multiply(context, matmul)) return false;
  if (!direct) finish_matmul(context, matmul.out, op);
  return true;
}

void MatmulDispatcher::run_plain_or_decoded(const Context& context, const op::Matmul& op) {
  if (slow_.contains(plain_family(op.a.dtype()))) return plain_matmul(context, op);
  const MatmulSize size(op);
  LtMatmul matmul{.rows = size.rows,
                  .columns = size.columns,
                  .depth = size.depth,
                  .a = plain_operand(context, op.a, op.a_transposed),
                  .b = plain_operand(context, op.b, op.b_transposed)};
  const bool direct = attach_result(context, op, matmul);
  if (op.a.scaling() == Scaling::PerTensor) {
    matmul.alpha = Tensor::empty(context.device, {1}, DType::F32);
    matmul.beta = empty_like(matmul.alpha);
    write_factors(context, op.a, op.b, matmul.accumulate, matmul.alpha, matmul.beta);
  }
  const std::optional<LtMatmul> tail = split_off_tail(op, matmul);
  if (!library(context).multiply(context, matmul) || (tail && !library(context).multiply(context, *tail))) {
    fail<Error>("cuBLASLt has no algorithm for the matmul of {} and {} on this GPU", describe(op.a), describe(op.b));
  }
  if (!direct) finish_matmul(context, matmul.out, op);
}

CublasLt& MatmulDispatcher::library(const Context& context) {
  if (!library_) library_.emplace(context.capability);
  return *library_;
}

void MatmulDispatcher::run(const Context& context, const op::Convolve& op) {
  const Scan scan(op.window, op.in.shape());
  run(context, op::Matmul{.a = patches_of(context, scan, op.in),
                          .b = with_columns(op.weight, scan.patch_size()),
                          .bias = op.bias,
                          .out = with_columns(op.out, op.out.size(-1))});
}

void MatmulDispatcher::run(const Context& context, const op::ConvolveBackward& op) {
  const Scan scan(op.window, op.in.shape());
  const Tensor out_grad = with_columns(op.out_grad, op.out_grad.size(-1));
  if (op.in_grad.defined()) {
    const Tensor patches = empty_patches(context, scan, DType::F32);
    run(context,
        op::Matmul{
            .a = out_grad, .b = with_columns(op.weight, scan.patch_size()), .b_transposed = true, .out = patches});
    fold_patches(context, scan, patches, op.in_grad);
  }
  if (op.weight_grad.defined()) {
    run(context, op::Matmul{.a = out_grad,
                            .b = patches_of(context, scan, op.in),
                            .a_transposed = true,
                            .b_transposed = true,
                            .out = with_columns(op.weight_grad, scan.patch_size()),
                            .accumulate = true});
  }
}

}  // namespace fp8train::cuda
