// The rules of cuBLASLt 13.1's manual and release notes.
#include <algorithm>
#include <initializer_list>
#include <utility>

#include "cublaslt/mock.hpp"

namespace fp8train::emulator {
namespace {

constexpr std::int64_t kAlignment = 16;

using Rules = std::initializer_list<std::pair<bool, const char*>>;

std::string first_broken(Rules rules) {
  const auto* broken = std::ranges::find(rules, false, &std::pair<bool, const char*>::first);
  return broken == rules.end() ? "" : broken->second;
}

bool aligned(const void* address) { return reinterpret_cast<std::uintptr_t>(address) % kAlignment == 0; }

bool has_aligned_columns(const LtMatrix& matrix) {
  return aligned(matrix.data) && matrix.leading * matrix.element_bytes() % kAlignment == 0;
}

bool is_valid(const LtMatrix& matrix) { return matrix.rows > 0 && matrix.columns > 0 && matrix.leading >= matrix.rows; }

bool has_shape(const LtFactor& factor, std::int64_t rows, std::int64_t columns) {
  if (factor.transposed) std::swap(rows, columns);
  return factor.rows == rows && factor.columns == columns;
}

std::string broken_general_rule(const LtCall& call) {
  const bool bias = call.epilogue == CUBLASLT_EPILOGUE_BIAS;
  return first_broken({
      {is_valid(call.a) && is_valid(call.b) && is_valid(call.d), "a matrix is empty or its columns overlap"},
      {has_shape(call.a, call.m(), call.k()) && has_shape(call.b, call.k(), call.n()), "the shapes do not agree"},
      {call.c.type == call.d.type && call.c.rows == call.d.rows && call.c.columns == call.d.columns &&
           call.c.leading == call.d.leading,
       "C and D need equal descriptors"},
      {call.compute_type == CUBLAS_COMPUTE_32F && call.scale_type == CUDA_R_32F, "sums and factors must be FP32"},
      {call.pointer_mode == CUBLASLT_POINTER_MODE_HOST || call.pointer_mode == CUBLASLT_POINTER_MODE_DEVICE,
       "alpha and beta must be scalars"},
      {bias || call.epilogue == CUBLASLT_EPILOGUE_DEFAULT, "only the default and bias epilogues are allowed"},
      {!bias || (call.bias.data != nullptr && aligned(call.bias.data)), "the bias must be 16-byte aligned"},
      {!call.d.is_fp8() && !call.has_output_scales, "D must be BF16, FP16 or FP32, without scales or an amax"},
  });
}

std::string broken_plain_rule(const LtCall& call) {
  const auto unscaled = [](const LtFactor& factor) {
    return factor.scales == nullptr && factor.scale_mode == LtScaleMode::Scalar;
  };
  return first_broken({
      {call.a.type == call.b.type, "A and B must have one type"},
      {call.d.type == call.a.type || call.d.type == CUDA_R_32F, "D must be FP32 or have the type of A"},
      {unscaled(call.a) && unscaled(call.b), "only FP8 matrices take scales"},
      {!call.fast_accumulation, "fast accumulation is for FP8"},
      {call.epilogue == CUBLASLT_EPILOGUE_DEFAULT || (call.d.type == call.a.type && call.bias.type == call.d.type),
       "a bias needs A, D and itself to have one type"},
  });
}

std::string broken_fp8_rule(const LtCall& call, int capability) {
  const auto is_of_128 = [](LtScaleMode mode) {
    return mode == LtScaleMode::Vector128 || mode == LtScaleMode::Block128x128;
  };
  const auto both = [&](LtScaleMode mode) { return call.a.scale_mode == mode && call.b.scale_mode == mode; };
  const bool of_128 = is_of_128(call.a.scale_mode) && is_of_128(call.b.scale_mode);
  const bool of_32 = both(LtScaleMode::Vector32);
  const bool blocks = of_128 || of_32;
  return first_broken({
      {capability >= 89, "there is no FP8 matmul below sm_89"},
      {call.a.is_fp8() && call.b.is_fp8(), "both A and B must be FP8"},
      {call.a.type == CUDA_R_8F_E4M3 || call.b.type == CUDA_R_8F_E4M3, "E5M2 cannot multiply E5M2"},
      {call.a.transposed && !call.b.transposed, "FP8 takes only the TN layout"},
      {call.k() % kAlignment == 0, "k must be a multiple of 16"},
      {call.m() * call.d.element_bytes() % kAlignment == 0, "a column of D must be a multiple of 16 bytes"},
      {has_aligned_columns(call.a) && has_aligned_columns(call.b) && has_aligned_columns(call.c) &&
           has_aligned_columns(call.d),
       "pointers and leading dimensions must be multiples of 16 bytes"},
      {aligned(call.a.scales) && aligned(call.b.scales), "scale pointers must be 16-byte aligned"},
      {call.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
           call.bias.type == (call.d.type == CUDA_R_16F ? CUDA_R_16F : CUDA_R_16BF),
       "the bias must be FP16 for an FP16 D, and otherwise BF16"},
      {blocks || both(LtScaleMode::Scalar), "A and B need both scalar scales, or both blocks of one length"},
      {!of_128 || capability == 90, "blocks of 128 exist on sm_90 only"},
      {!of_32 || capability >= 100, "blocks of 32 exist from sm_100 on"},
      {!of_32 || call.k() % 32 == 0, "the manual defines sums over whole blocks of 32 only"},
      {!blocks || (call.a.scales != nullptr && call.b.scales != nullptr), "block scales need pointers"},
      {!both(LtScaleMode::Block128x128), "A and B cannot both have 128x128 scales"},
      {!of_128 || (call.m() % 8 == 0 && call.n() % 8 == 0), "blocks of 128 need m and n to be multiples of 8"},
      {!blocks || !call.fast_accumulation, "block scales allow no fast accumulation"},
  });
}

}  // namespace

std::string broken_rule(const LtCall& call, int capability) {
  if (std::string rule = broken_general_rule(call); !rule.empty()) return rule;
  return call.a.is_fp8() || call.b.is_fp8() ? broken_fp8_rule(call, capability) : broken_plain_rule(call);
}

}  // namespace fp8train::emulator
