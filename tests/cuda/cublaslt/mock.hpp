// A mock of the cuBLASLt functions that need a GPU, and for its version. Descriptors remain those of the real
// library, which thus checks the name and size of every attribute.
#pragma once

#include <cublasLt.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace fp8train::emulator {

/// Column-major.
struct LtMatrix {
  cudaDataType type = CUDA_R_32F;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t leading = 0;
  const void* data = nullptr;  ///< Null for the heuristic.

  bool is_fp8() const { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }
  std::int64_t element_bytes() const { return is_fp8() ? 1 : (type == CUDA_R_32F ? 4 : 2); }
};

enum class LtScaleMode : std::int32_t { Scalar = 0, Vector32 = 2, Vector128 = 4, Block128x128 = 5 };

struct LtFactor : LtMatrix {
  bool transposed = false;
  LtScaleMode scale_mode = LtScaleMode::Scalar;
  const void* scales = nullptr;  ///< E8M0 for Vector32, and otherwise FP32.
};

/// D = alpha × op(A) · op(B) + beta × C + bias, as the descriptors have it.
struct LtCall {
  LtFactor a;
  LtFactor b;
  LtMatrix c;
  LtMatrix d;
  cublasComputeType_t compute_type = CUBLAS_COMPUTE_32F;
  cudaDataType scale_type = CUDA_R_32F;
  cublasLtPointerMode_t pointer_mode = CUBLASLT_POINTER_MODE_HOST;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  LtMatrix bias;  ///< m by 1.
  bool fast_accumulation = false;
  bool has_output_scales = false;  ///< A scale of C or D, or the amax of D.

  std::int64_t m() const { return d.rows; }
  std::int64_t n() const { return d.columns; }
  std::int64_t k() const { return a.transposed ? a.rows : a.columns; }
};

/// The first documented rule that a call breaks on this GPU, or nothing. Null matrices pass, as for the heuristic.
std::string broken_rule(const LtCall& call, int capability);

/// The bytes at a factor's scale pointer, for op(A) of `length` rows or op(B) of `length` columns.
std::int64_t scale_bytes(const LtFactor& factor, std::int64_t length, std::int64_t k);

/// Sums in FP64, and rounds once. Throws if the padding of tiled scales is not zero.
void compute(const LtCall& call, float alpha, float beta);

/// What the mock is asked while this object lives. There is one at a time.
struct LtWatch {
  LtWatch();
  ~LtWatch();
  LtWatch(const LtWatch&) = delete;
  LtWatch& operator=(const LtWatch&) = delete;

  std::vector<LtCall> matmuls;
  std::int64_t fp8_matmuls_run = 0;  ///< Also by replays of a graph, which ask nothing.
  std::int64_t heuristics = 0;
  std::string refusal;  ///< The rule that the last refused call broke.
  /// Where this is false the heuristic succeeds with no result, as the real one may.
  std::function<bool(const LtCall&)> has_algorithm;
  std::function<bool(const LtCall&)> miscomputes;
  std::function<void(const LtCall&)> on_run;  ///< May read the device memory of a matmul that is about to run.
  int refused_algorithms = 0;        ///< A launch with one of the heuristic's first so many is refused. It offers two.
  bool takes_all_workspace = false;  ///< That it is offered, and not a few kilobytes.
  std::size_t version = CUBLAS_VERSION;
};

}  // namespace fp8train::emulator
