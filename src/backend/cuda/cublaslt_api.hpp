// cuBLASLt, loaded on first use: linking it would cost every process, GPU or not, 200 MiB and a tenth of a second.
#pragma once

#include <cublasLt.h>

namespace fp8train::cuda {

/// Throws Error if the library or the function is missing.
void* find_cublaslt_function(const char* name);

#define FP8TRAIN_CUBLASLT_FUNCTION(name) \
  reinterpret_cast<decltype(&(name))>(::fp8train::cuda::find_cublaslt_function(#name))

struct CublasLtApi {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is a declarator.
#define FP8TRAIN_MEMBER(member, name) decltype(&(name)) member = FP8TRAIN_CUBLASLT_FUNCTION(name)
  FP8TRAIN_MEMBER(version, cublasLtGetVersion);
  FP8TRAIN_MEMBER(create, cublasLtCreate);
  FP8TRAIN_MEMBER(destroy, cublasLtDestroy);
  FP8TRAIN_MEMBER(status_name, cublasLtGetStatusName);
  FP8TRAIN_MEMBER(create_operation, cublasLtMatmulDescCreate);
  FP8TRAIN_MEMBER(set_operation, cublasLtMatmulDescSetAttribute);
  FP8TRAIN_MEMBER(destroy_operation, cublasLtMatmulDescDestroy);
  FP8TRAIN_MEMBER(create_layout, cublasLtMatrixLayoutCreate);
  FP8TRAIN_MEMBER(destroy_layout, cublasLtMatrixLayoutDestroy);
  FP8TRAIN_MEMBER(create_preference, cublasLtMatmulPreferenceCreate);
  FP8TRAIN_MEMBER(set_preference, cublasLtMatmulPreferenceSetAttribute);
  FP8TRAIN_MEMBER(destroy_preference, cublasLtMatmulPreferenceDestroy);
  FP8TRAIN_MEMBER(heuristic, cublasLtMatmulAlgoGetHeuristic);
  FP8TRAIN_MEMBER(matmul, cublasLtMatmul);
#undef FP8TRAIN_MEMBER
};

}  // namespace fp8train::cuda
