// Every operation that a backend provides, and its contract.
//
// - Callers validate shapes and allocate outputs. Outputs are overwritten unless they are said to be added to.
// - "Plain" tensors are unscaled F32, BF16 or F16. The plain activations of one operation share a dtype unless it says
//   otherwise. Arithmetic is FP32, and a result is rounded once, to nearest even; plain dtypes overflow to infinity.
// - A tensor of any rank counts as a matrix [rows, last dimension]. Any size works, zero included.
// - An optional tensor or array is absent when it is not defined().
// - An `amax` output is an optional F32 [1]: the largest magnitude of the rounded result, NaN if it holds a NaN.
// - "State" is a vector of whole blocks: unscaled F32 or BF16, or F16, E4M3 or UE4M4 with Scaling::Block.
// - A block's or tile's scale is the smallest power of two that brings its amax within the format's range.
// - Every scale is finite and not zero, whatever the input.
// - No result depends on the number of threads. A NaN's sign and payload are not kept.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "core/device_array.hpp"
#include "fp8train/op_arguments.hpp"
#include "fp8train/tensor.hpp"
#include "kernels/common/element_functions.hpp"
#include "kernels/common/records.hpp"
#include "kernels/common/window.hpp"

namespace fp8train::op {

// ---- Casts

/// out = in's values. `in` is floating, with any scaling; `out` is floating and unscaled. 8-bit dtypes saturate.
struct Convert {
  Tensor in;
  Tensor out;
};

/// The amax of a plain tensor; 0 if it is empty.
struct Amax {
  Tensor in;
  Tensor amax;
};

/// Casts a plain matrix to E4M3 or E5M2, to nearest even, saturating and keeping NaN, and writes the scales.
/// Scaling::PerTensor multiplies by q = format maximum / amax and stores the scale 1 / q.
/// `transposed` is [columns, n] for any n >= rows, and is cast as if `in` went on with rows of zeros, which `stats`
/// does not count.
struct Quantize {
  Tensor in;
  Tensor amax;                   ///< Input, for Scaling::PerTensor only. It may be below the true amax.
  Tensor out;                    ///< Optional. Scaling::PerTensor, Scaling::Block or Scaling::MxBlock.
  Tensor transposed;             ///< Optional. It is scaled in the same way, with blocks along its own rows.
  DeviceArray<CastStats> stats;  ///< Optional; added to. Describes `out`, or `transposed` if there is no `out`.
};

/// Copies the codes and scales of an E4M3 matrix with Scaling::PerTensor or Scaling::Tile into its transpose.
struct Transpose {
  Tensor in;
  Tensor out;
};

// ---- Primitives, in which a rare operation is written without a kernel of its own

inline constexpr int kMaxRank = 6;
using Extents = std::array<std::int64_t, kMaxRank>;

/// Element i of the iteration space is the tensor's element offset + Σ i[d] × strides[d]. A stride of 0 broadcasts.
struct Strided {
  Tensor tensor;
  std::int64_t offset = 0;
  Extents strides{};
};

/// out = function(a, b) for each index of `shape`. Each tensor has any plain dtype of its own. NaN propagates, also
/// through Maximum; Greater and Equal give 1 or 0.
struct Elementwise {
  ElementFunction function = ElementFunction::Copy;
  Extents shape{};  ///< Unused leading dimensions are 1.
  Strided a;
  Strided b;         ///< Unary functions do not read it.
  float scalar = 0;  ///< Stands for an operand whose tensor is not defined.
  Strided out;       ///< Does not overlap itself or the inputs. Its other elements are left alone.
};

/// Sums stay accurate for millions of terms, in an order that only the shape decides. An empty sum is 0, and an empty
/// maximum -∞. Max keeps NaN.
struct Reduce {
  Reduction function = Reduction::Sum;
  Tensor in;   ///< Plain [outer, n, inner].
  Tensor out;  ///< [outer, inner], of any plain dtype.
};

// ---- Layers

/// out[r, c] = Σₖ a[r, k] · b[c, k] + bias[c], summed in FP32. The operands are both FP8, or plain and of one dtype.
/// FP8 operands are both Scaling::PerTensor, or else have scales that are powers of two: both Scaling::MxBlock, or
/// each Scaling::Block or Scaling::Tile. Of these only tiles may be stored transposed. Values that are subnormal in
/// FP32 may count as zero.
///
/// If allows_fixed_point(), each number of a row a[r] or b[c], before any per-tensor scale, may first be rounded to the
/// nearest multiple of a power of two. That step is at most the largest of 2^-13 × the row's amax, 2^-14 × its L2 norm
/// and 2^-126. So an FP8 number of 8 steps or more stays exact, and to first order a sum moves by at most
/// (step(a[r]) · Σ|b[c]| + step(b[c]) · Σ|a[r]|) / 2. If `is_gradient`, `a` is instead rounded so that the errors
/// along a row cancel, and a number other than zero moves by up to 1.1 steps. A row with an infinity may give NaN, and
/// two rows whose steps have a product outside FP32's range may give 0 or NaN.
struct Matmul {
  Tensor a;
  Tensor b;
  bool a_transposed = false;  ///< `a` is stored as [k, r].
  bool b_transposed = false;  ///< `b` is stored as [k, c].
  Tensor bias;                ///< Optional, F32. It may be rounded as the backend's MatrixAccuracy states.
  Tensor out;                 ///< Any plain dtype.
  bool accumulate = false;    ///< Adds to `out`, which is then F32.
  bool is_gradient = false;   ///< Rules out the faster, narrower sums that FP8 units may use for a 16-bit `out`.
  bool fixed_point = false;   ///< Lets BF16 operands be rounded as FP8 operands may be.

  bool allows_fixed_point() const { return size_of(a.dtype()) == 1 || (fixed_point && a.dtype() == DType::BF16); }
};

/// Adds each column's sum of a plain matrix to F32 `sums`.
struct ColumnSums {
  Tensor in;
  Tensor sums;
};

struct Add {
  Tensor a;
  Tensor b;
  Tensor out;
  Tensor amax;
};

struct Activate {
  Activation function = Activation::Relu;  ///< Each keeps NaN.
  Tensor in;
  Tensor out;
  Tensor amax;
};

struct ActivateBackward {
  Activation function = Activation::Relu;
  Tensor in;
  Tensor out_grad;
  Tensor in_grad;
  Tensor amax;
};

/// A row of `in` holds n gates and then n values: out = function(gate) · value, of n columns.
struct Swiglu {
  Activation function = Activation::Silu;  ///< Silu, or GeluTanh for a GeGLU.
  Tensor in;
  Tensor out;
  Tensor amax;
};

struct SwigluBackward {
  Activation function = Activation::Silu;
  Tensor in;
  Tensor out_grad;
  Tensor in_grad;
  Tensor amax;
};

/// Casts the rounded result of a Swiglu, or with `out_grad` that of a SwigluBackward, and does not keep it. Their
/// function is Silu.
struct QuantizeSwiglu {
  Quantize cast;    ///< Its `in` holds the gates and values, and it has an `out`.
  Tensor out_grad;  ///< Optional.
};

/// Row r has the key key[0].with(site).with(row_keys[r], or r if there are none). Its feature f is kept, and multiplied
/// by 1 / (1 - rate), if that key's bits(f) >= dropout_threshold(rate). The others are multiplied by 0.
struct DropoutMask {
  float rate = 0;  ///< Below 1. At 0 nothing else is read.
  std::uint64_t site = 0;
  DeviceArray<RandomKey> key;
  Tensor row_keys;  ///< Optional, I64.
};

/// Applies a mask, which is also its own backward.
struct Dropout {
  DropoutMask mask;
  Tensor in;
  Tensor out;
  Tensor amax;
};

/// sum = in + stream, rounded; out = (sum - mean) / √(variance + epsilon) · weight + bias over each row.
struct AddNorm {
  Tensor in;
  Tensor stream;  ///< Optional. Without it `in` is normalised and there is no `sum`.
  Tensor weight;  ///< F32.
  Tensor bias;    ///< Optional, F32.
  float epsilon = 0;
  bool centred = true;  ///< Without it the mean counts as 0, which gives RMSNorm.
  Tensor sum;
  Tensor out;
  Tensor moments;  ///< F32 [rows, 2]: the mean, and 1 / √(variance + epsilon).
  Tensor amax;     ///< Of `out`.
};

/// Runs `norm`, and then `cast`, whose `in` is the norm's `out` as a matrix. That tensor may be left unwritten.
struct QuantizeNorm {
  AddNorm norm;
  Quantize cast;
};

/// in_grad = the norm's gradient for `out_grad`, plus `sum_grad`.
struct AddNormBackward {
  Tensor sum;  ///< What was normalised.
  Tensor moments;
  Tensor weight;
  bool centred = true;
  Tensor out_grad;
  Tensor sum_grad;  ///< Optional.
  Tensor in_grad;
  Tensor weight_grad;  ///< Optional, F32; added to.
  Tensor bias_grad;    ///< Optional, F32; added to.
  Tensor amax;
};

/// Rotary position embeddings for the query and key heads of qkv, laid out as in AttentionProblem. With n frequencies,
/// features i and i + n are a point, which is turned anticlockwise by the token's position × frequencies[i], and
/// multiplied by `amplitude`. A head has from 2n to kLargestRotaryHead features, and those after 2n stay as they are.
struct Rotation {
  Tensor positions;    ///< I32 [tokens].
  Tensor frequencies;  ///< I64 [n], in 2^-64 of a turn; n is at least 1.
  float amplitude = 1;
  int heads = 1;
  int key_value_heads = 1;  ///< May be 0.
  Tensor query_weight;      ///< Optional, F32 [head size]: each head first goes through an RMSNorm with this weight.
  Tensor key_weight;        ///< Present with `query_weight`, if there are key heads.
  float epsilon = 0;
};

/// The values are copied.
struct Rotate {
  Rotation rotation;
  Tensor in;
  Tensor out;
};

struct RotateBackward {
  Rotation rotation;
  Tensor in;  ///< Present with the weights.
  Tensor out_grad;
  Tensor in_grad;
  Tensor query_weight_grad;  ///< Optional, F32; added to.
  Tensor key_weight_grad;    ///< Optional, F32; added to.
  Tensor amax;
};

/// Attention within each sequence. Query head h uses key and value head h / (heads / key_value_heads).
struct AttentionProblem {
  Tensor qkv;      ///< [tokens, (heads + 2 × key_value_heads) × head size]: queries, keys, values.
  Tensor offsets;  ///< I32 [sequences + 1], from 0 to tokens. A sequence may be empty.
  std::int64_t max_length = 0;
  bool causal = true;       ///< Without it a query sees every key of its sequence, and `window` is 0.
  std::int64_t window = 0;  ///< If positive, a query sees only this many keys: its own and the latest before it.
  int heads = 1;
  int key_value_heads = 1;
  float scale = 1;
  DropoutMask dropout;  ///< Of the probabilities: a query's row key .with(head), and the key's position as the feature.
};

/// With 16-bit inputs, probabilities and score gradients may be rounded to that dtype on their way into a matmul.
struct Attention {
  AttentionProblem problem;
  Tensor out;      ///< [tokens, heads × head size].
  Tensor log_sum;  ///< F32 [heads, tokens]: ln Σ exp(scaled score).
  Tensor amax;
};

struct AttentionBackward {
  AttentionProblem problem;
  Tensor out;
  Tensor log_sum;
  Tensor out_grad;
  Tensor qkv_grad;
  Tensor amax;
};

/// A sequence that has `tokens` more, after `past` others.
struct CachedSequence {
  Tensor cache;  ///< [at least past + tokens, 2 × key_value_heads × head size]: keys, values.
  std::int64_t past = 0;
  std::int64_t tokens = 1;
};

/// Causal attention for the new tokens of some sequences. It first writes their keys and values into each one's KV
/// cache, from row `past` on. It is meant for a few tokens of each: with none before them, Attention is faster.
struct CachedAttention {
  Tensor qkv;  ///< As in AttentionProblem: the sequences' new tokens, end to end.
  std::vector<CachedSequence> sequences;
  std::int64_t window = 0;  ///< As in AttentionProblem.
  int heads = 1;
  int key_value_heads = 1;
  float scale = 1;
  Tensor out;  ///< Optional. [tokens, heads × head size].
};

inline constexpr std::int64_t kLargestCausalWidth = 8;

/// A depthwise convolution along each sequence, and a SiLU:
///
///     out[t, c] = silu(Σ filters[c, 0, width - 1 - d] · in[t - d, c]), for each d < width with d <= positions[t]
struct CausalConvolve {
  Tensor in;         ///< It may have more rows than `out`. The first ones are then earlier tokens, with t < 0.
  Tensor positions;  ///< I32 [tokens]: each token's index within its sequence.
  Tensor filters;    ///< [channels, 1, width], of any plain dtype. The width is from 1 to kLargestCausalWidth.
  Tensor out;        ///< [tokens, channels]
};

struct CausalConvolveBackward {
  Tensor in;  ///< Without earlier tokens.
  Tensor positions;
  Tensor filters;
  Tensor out_grad;
  Tensor in_grad;
  Tensor filters_grad;  ///< Optional, F32; added to.
};

/// The gated delta rule within each sequence. Value head h uses query and key head h / (value_heads / key_heads).
/// Queries and keys are divided by √(Σ x² + 1e-6), and queries also by √key_size. Each value head has a state
/// S [key_size, value_size], which starts at zero. For each token in turn:
///
///     S = exp(log_decay) · S;   S = S + beta · k (v - Sᵀk)ᵀ;   out = Sᵀq
///
/// With 16-bit inputs, any number may be rounded to that dtype on its way into a matmul, and so may each value head's
/// part of a query's or key's gradient. An input that is not finite may give NaN anywhere in its sequence and head.
struct DeltaRuleProblem {
  Tensor qkv;        ///< [tokens, 2 × key_heads × key_size + value_heads × value_size]: queries, keys, values.
  Tensor log_decay;  ///< F32 [tokens, value_heads], at most 0. A run of tokens with a sum below -40 may decay to 0.
  Tensor beta;       ///< F32 [tokens, value_heads].
  Tensor offsets;    ///< As in AttentionProblem.
  std::int64_t max_length = 0;
  int key_heads = 1;
  int value_heads = 1;
  std::int64_t key_size = 1;  ///< Both sizes are from 1 to kLargestDeltaRuleHead.
  std::int64_t value_size = 1;
};

inline constexpr std::int64_t kLargestDeltaRuleHead = 4096;

struct DeltaRule {
  DeltaRuleProblem problem;
  Tensor state;  ///< Optional, F32 [sequences, value_heads, key_size, value_size]: S starts from it, and is left in it.
  Tensor out;    ///< [tokens, value_heads × value_size].
};

/// For a DeltaRule without a `state`.
struct DeltaRuleBackward {
  DeltaRuleProblem problem;
  Tensor out_grad;
  Tensor qkv_grad;
  Tensor log_decay_grad;
  Tensor beta_grad;
};

/// The columns of each row's k largest values, largest first. NaN is the largest, and a tie goes to the lower column.
struct TopK {
  Tensor in;       ///< F32 [rows, n].
  Tensor indices;  ///< I32 [rows, k], with k <= n.
};

/// out[i] = table[indices[i]], for I32 indices. A negative index gives zeros, and one past the table's end NaN.
struct GatherRows {
  Tensor table;
  Tensor indices;
  Tensor out;
  /// If positive, `table` is a later piece of the table, which starts at this row, and other rows of `out` are left
  /// alone.
  std::int64_t first_row = 0;
};

/// Adds plain rows[i] to F32 table[indices[i]], in the order of i. Indices outside the table are passed over.
struct ScatterAddRows {
  Tensor rows;
  Tensor indices;
  Tensor table;
  std::int64_t first_row = 0;  ///< The index of the first row of `table`, which may be a piece.
};

/// Softmax cross-entropy. A row with a negative label does not count, and has a zero gradient. A label past the last
/// class makes its loss NaN.
struct CrossEntropy {
  Tensor logits;
  float softcap = 0;               ///< If positive, a logit x counts as softcap · tanh(x / softcap), also at ±∞.
  Tensor labels;                   ///< I32.
  DeviceArray<LossTotals> totals;  ///< Optional; added to.
  Tensor losses;                   ///< Optional, F32 [rows]: 0 for a row that does not count.
  Tensor seed;                     ///< F32 [1], or [rows] with one for each row; present with `logits_grad`.
  Tensor logits_grad;              ///< Optional, any plain dtype: seed × (softmax - one-hot) × the cap's slope.
  Tensor amax;                     ///< Of `logits_grad`.
};

/// Adds the sum of F32 `losses`, in FP64, and their number to the totals.
struct SumLosses {
  Tensor losses;
  DeviceArray<LossTotals> totals;
};

// ---- Images: plain [batch, height, width, channels], of which only the batch may be 0. The window fits the padded
// image, and a result has a pixel for each of its stops.

/// out[stop, f] = Σ in[pixel, c] · weight[f, the pixel's place, c] + bias[f], summed as in Matmul. The padding is zero.
/// With 16-bit inputs, the pixels under a window, and a filter's weights, may be added to each other in FP32 before
/// they are multiplied. An infinity may then give NaN.
struct Convolve {
  Window window;
  Tensor in;
  Tensor weight;  ///< [filters, size, size, channels]
  Tensor bias;    ///< Optional, F32.
  Tensor out;
};

struct ConvolveBackward {
  Window window;
  Tensor in;
  Tensor weight;
  Tensor out_grad;
  Tensor in_grad;      ///< Optional.
  Tensor weight_grad;  ///< Optional, F32; added to.
};

/// Takes each channel's first NaN under the window, or else its first maximum. The padding is below the size, and is
/// never taken.
struct MaxPool {
  Window window;
  Tensor in;
  Tensor out;
  Tensor places;  ///< Optional, I32, of the shape of `out`: each value's Window::place().
};

struct MaxPoolBackward {
  Window window;
  Tensor places;
  Tensor out_grad;
  Tensor in_grad;
};

// ---- Parameter state. Element i of a parameter's block b draws key.with(parameter).with(b).bits(i).

/// Rounds F32 `values`, padded with zeros to whole blocks, into `state`, and writes its scales. In a scaled dtype a
/// non-finite value is stored as NaN.
struct StoreState {
  Tensor values;
  Tensor state;
  bool accumulate = false;     ///< Stores the sum of `values` and what `state` held.
  DeviceArray<RandomKey> key;  ///< Rounds stochastically with it, and to nearest without.
  std::uint64_t parameter = 0;
  std::int64_t first_block = 0;  ///< Of `state` within the parameter.
};

/// Sums the rows of `parts` in FP32, in order, after what `state` held if `accumulate`, and rounds the sum once into
/// `state`, as StoreState does. Each is F32, BF16 or E4M3, whatever the other is.
struct SumStates {
  Tensor parts;  ///< State [count, n], with a count of at least 1.
  Tensor state;  ///< State [n].
  bool accumulate = false;
  DeviceArray<RandomKey> key;
  std::uint64_t parameter = 0;
  std::int64_t first_block = 0;
};

/// The sum of the squares of each segment's values; not finite only if a value is not.
struct SumSquares {
  Tensor state;
  DeviceArray<Segment> segments;
  DeviceArray<double> sums;
};

/// The dtypes of (master, first_moment, second_moment) are those of a level; `gradient` is F32, BF16 or E4M3.
struct AdamShard {
  Tensor master;
  Tensor gradient;
  Tensor first_moment;
  Tensor second_moment;  ///< In UE4M4 it holds √v.
  DeviceArray<Segment> segments;
  bool decay = false;  ///< Without it, weight_factor counts as 1 and gradient_decay as 0.
  Tensor amaxes;       ///< As MasterAmax, of the new rounded master.
};

/// One pass of Adam over a unit's shards, with w the master weight:
///
///     g = gradient × gradient_factor + gradient_decay × w
///     m = beta1 × m + (1 - beta1) × g;   v = beta2 × v + (1 - beta2) × g²
///     w = weight_factor × w - step_size × m / (√v × root_correction + epsilon)
///
/// It then stores w, m and v, rounded stochastically. An m below 2^-100 in magnitude becomes zero, and a non-zero v is
/// at least 2^-100 and never rounds to zero.
struct AdamW {
  AdamShard shard;
  std::optional<AdamShard> vectors;  ///< A second shard, all F32, which is too small to be worth a launch of its own.
  DeviceArray<AdamStep> step;
};

/// Raises the F32 `amaxes` that the segments ask for to the magnitudes in an F32 or F16 `master` shard.
struct MasterAmax {
  Tensor master;
  DeviceArray<Segment> segments;
  Tensor amaxes;  ///< Optional if no segment asks for any.
};

/// Rounds a segment of F32 or F16 master weights into the same elements of the whole working matrix:
/// stochastically into BF16 and F16, and to nearest into E4M3. Under Scaling::Tile they are first rounded as into BF16:
/// a power-of-two scale puts one pre-trained BF16 weight in 16 on a tie, which the smallest update would break.
struct CastWeight {
  Tensor master;                   ///< The segment's blocks, if any. Elements past the end of `out` are padding.
  std::int64_t first_element = 0;  ///< Of the segment in the parameter; a multiple of the block size.
  Tensor amaxes;                   ///< The whole parameter's, if `out` is scaled. All its scales are written.
  Tensor out;                      ///< Plain, or E4M3 with Scaling::PerTensor (as in Quantize) or Scaling::Tile.
  RandomKey key;                   ///< With the element's index in the parameter, it gives the noise.
  std::int64_t first_of_out = 0;   ///< A plain `out` may be a piece, which starts at this multiple of the block size.
};

using Operation = std::variant<Convert, Amax, Quantize, Matmul, ColumnSums, Add, Activate, ActivateBackward, Swiglu,
                               SwigluBackward, Dropout, AddNorm, AddNormBackward, Rotate, RotateBackward, Attention,
                               AttentionBackward, CachedAttention, GatherRows, ScatterAddRows, CrossEntropy, Convolve,
                               ConvolveBackward, MaxPool, MaxPoolBackward, StoreState, SumStates, SumSquares, AdamW,
                               MasterAmax, CastWeight, Transpose, QuantizeSwiglu, QuantizeNorm, Elementwise, Reduce,
                               SumLosses, CausalConvolve, CausalConvolveBackward, DeltaRule, DeltaRuleBackward, TopK>;

// clang-format off
/// For profilers, in the order of Operation.
inline constexpr std::array kNames{
    "Convert", "Amax", "Quantize", "Matmul", "ColumnSums", "Add", "Activate", "ActivateBackward", "Swiglu",
    "SwigluBackward", "Dropout", "AddNorm", "AddNormBackward", "Rotate", "RotateBackward", "Attention",
    "AttentionBackward", "CachedAttention", "GatherRows", "ScatterAddRows", "CrossEntropy", "Convolve",
    "ConvolveBackward", "MaxPool", "MaxPoolBackward", "StoreState", "SumStates", "SumSquares", "AdamW", "MasterAmax",
    "CastWeight", "Transpose", "QuantizeSwiglu", "QuantizeNorm", "Elementwise", "Reduce", "SumLosses",
    "CausalConvolve", "CausalConvolveBackward", "DeltaRule", "DeltaRuleBackward", "TopK"};
// clang-format on
static_assert(kNames.size() == std::variant_size_v<Operation>);

}  // namespace fp8train::op
