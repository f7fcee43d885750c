// The program exports these functions, so the backend's loader finds them before the real library's.
#include "cublaslt/mock.hpp"

#include <fmt/core.h>

#include <array>
#include <cstring>
#include <stdexcept>

#include "backend/cuda/cublaslt_api.hpp"
#include "emulator/machine.hpp"

struct cublasLtContext {};  // NOLINT(readability-identifier-naming)

namespace fp8train::emulator {
namespace {

LtWatch* watch = nullptr;

constexpr std::uint64_t kWorkspaceBytes = 4096;
constexpr std::uintptr_t kWorkspaceAlignment = 256;
constexpr int kAlgorithms = 2;

template <class Value, class Get, class Handle, class Attribute>
Value attribute(Get get, Handle handle, Attribute name) {
  Value value;
  std::size_t written = 0;
  if (get(handle, name, static_cast<void*>(&value), sizeof(Value), &written) != CUBLAS_STATUS_SUCCESS) {
    throw std::logic_error(fmt::format("cuBLASLt does not give attribute {}", static_cast<int>(name)));
  }
  return value;
}

template <class Value>
Value get(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name) {
  static const auto kGet = FP8TRAIN_CUBLASLT_FUNCTION(cublasLtMatmulDescGetAttribute);
  return attribute<Value>(kGet, operation, name);
}

template <class Value>
Value get(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name) {
  static const auto kGet = FP8TRAIN_CUBLASLT_FUNCTION(cublasLtMatrixLayoutGetAttribute);
  return attribute<Value>(kGet, layout, name);
}

template <class Value>
Value get(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name) {
  static const auto kGet = FP8TRAIN_CUBLASLT_FUNCTION(cublasLtMatmulPreferenceGetAttribute);
  return attribute<Value>(kGet, preference, name);
}

LtMatrix read_matrix(cublasLtMatrixLayout_t layout) {
  return {.type = get<cudaDataType>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE),
          .rows = get<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
          .columns = get<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS),
          .leading = get<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD)};
}

LtCall read_call(cublasLtMatmulDesc_t operation, const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  const auto pointer = [&](cublasLtMatmulDescAttributes_t name) { return get<const float*>(operation, name); };
  const auto transposed = [&](cublasLtMatmulDescAttributes_t name) {
    return get<cublasOperation_t>(operation, name) != CUBLAS_OP_N;
  };
  LtCall call{.a = {read_matrix(layouts[0])},
              .b = {read_matrix(layouts[1])},
              .c = read_matrix(layouts[2]),
              .d = read_matrix(layouts[3]),
              .compute_type = get<cublasComputeType_t>(operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE),
              .scale_type = get<cudaDataType>(operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE),
              .pointer_mode = get<cublasLtPointerMode_t>(operation, CUBLASLT_MATMUL_DESC_POINTER_MODE),
              .epilogue = get<cublasLtEpilogue_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE),
              .fast_accumulation = get<std::int8_t>(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM) != 0,
              .has_output_scales = pointer(CUBLASLT_MATMUL_DESC_C_SCALE_POINTER) != nullptr ||
                                   pointer(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER) != nullptr ||
                                   pointer(CUBLASLT_MATMUL_DESC_AMAX_D_POINTER) != nullptr};
  call.a.transposed = transposed(CUBLASLT_MATMUL_DESC_TRANSA);
  call.b.transposed = transposed(CUBLASLT_MATMUL_DESC_TRANSB);
  call.a.scales = pointer(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER);
  call.b.scales = pointer(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER);
#if CUBLAS_VERSION >= 120800
  call.a.scale_mode = get<LtScaleMode>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE);
  call.b.scale_mode = get<LtScaleMode>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE);
#endif
  const auto bias_type = get<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE);
  const cudaDataType usual = call.a.is_fp8() && call.d.type == CUDA_R_32F ? CUDA_R_16BF : call.d.type;
  call.bias = {.type = bias_type < 0 ? usual : static_cast<cudaDataType>(bias_type),
               .rows = call.m(),
               .columns = 1,
               .leading = call.m(),
               .data = get<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER)};
  return call;
}

/// What the heuristic hides in a cublasLtMatmulAlgo_t.
struct Algorithm {
  std::uint64_t problem;  ///< It suits no other.
  std::uint64_t workspace_bytes;
  std::int64_t place;                       ///< Among the results.
  std::array<std::uint32_t, 4> alignments;  ///< Of A to D: as much as it was allowed to assume.
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

std::uint64_t fingerprint(const LtCall& call) {
  std::uint64_t hash = 0;
  const auto add = [&](auto... values) {
    ((hash = (hash + static_cast<std::uint64_t>(values)) * 0x100000001b3U), ...);
  };
  for (const LtMatrix& matrix : std::array<LtMatrix, 3>{call.a, call.b, call.d}) {
    add(matrix.type, matrix.rows, matrix.columns, matrix.leading);
  }
  add(call.a.transposed, call.b.transposed, call.a.scale_mode, call.b.scale_mode, call.pointer_mode, call.epilogue,
      call.fast_accumulation);
  return hash;
}

bool on_device(const LtMatrix& matrix) {
  return is_device_memory(matrix.data, ((matrix.columns - 1) * matrix.leading + matrix.rows) * matrix.element_bytes());
}

bool scales_on_device(const LtFactor& factor, std::int64_t length, std::int64_t k) {
  return factor.scales == nullptr || is_device_memory(factor.scales, scale_bytes(factor, length, k));
}

bool is_multiple(const void* address, std::uintptr_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) % bytes == 0;
}

std::string misuse_of_memory(const LtCall& call, const Algorithm& algorithm, const void* workspace, std::size_t bytes) {
  if (algorithm.problem != fingerprint(call)) return "the algorithm was chosen for another problem";
  const std::array<LtMatrix, 4> matrices{call.a, call.b, call.c, call.d};
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    if (!on_device(matrices[i])) return "a matrix is not in device memory";
    if (!is_multiple(matrices[i].data, algorithm.alignments[i])) return "a matrix is less aligned than was promised";
  }
  if (call.epilogue == CUBLASLT_EPILOGUE_BIAS && !on_device(call.bias)) return "the bias is not in device memory";
  if (!scales_on_device(call.a, call.m(), call.k()) || !scales_on_device(call.b, call.n(), call.k())) {
    return "scales are not in device memory";
  }
  if (bytes < algorithm.workspace_bytes || (bytes > 0 && !is_device_memory(workspace, bytes))) {
    return "the workspace is too small";
  }
  return is_multiple(workspace, kWorkspaceAlignment) ? "" : "the workspace must be 256-byte aligned";
}

cublasStatus_t refuse(const std::string& rule) {
  if (watch == nullptr) {  // The backend would try its next algorithm, and so hide the misuse.
    fmt::print(stderr, "cuBLASLt mock: {}\n", rule);
    std::abort();
  }
  watch->refusal = rule;
  return CUBLAS_STATUS_INVALID_VALUE;
}

/// Reads a host factor now, and a device factor when the matmul runs.
std::function<float()> factor_at(const void* address, cublasLtPointerMode_t mode) {
  const auto* value = static_cast<const float*>(address);
  if (mode == CUBLASLT_POINTER_MODE_DEVICE) return [value] { return *value; };
  return [now = *value] { return now; };
}

}  // namespace

LtWatch::LtWatch() { watch = this; }
LtWatch::~LtWatch() { watch = nullptr; }

}  // namespace fp8train::emulator

using namespace fp8train::emulator;

// The header's own names for the parameters are not in this project's style.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

std::size_t cublasLtGetVersion() { return watch != nullptr ? watch->version : CUBLAS_VERSION; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  if (is_capturing()) return refuse("a handle cannot be made during a capture");
  *handle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (is_capturing()) return refuse("the heuristic of some versions fails during a capture");
  if (wanted <= 0) return refuse("no algorithm was asked for");
  const LtCall call = read_call(operation, {a, b, c, d});
  if (const std::string rule = broken_rule(call, current_gpu().capability); !rule.empty()) return refuse(rule);
  const std::size_t first_version = call.a.scale_mode == LtScaleMode::Vector32 ? 120800 : 120900;
  if (call.a.scale_mode != LtScaleMode::Scalar && cublasLtGetVersion() < first_version)
    return refuse("no block scales yet");
  *found = 0;
  if (watch != nullptr) {
    ++watch->heuristics;
    if (watch->has_algorithm && !watch->has_algorithm(call)) return CUBLAS_STATUS_SUCCESS;
  }
  const auto offered = get<std::uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  const bool takes_all = watch != nullptr && watch->takes_all_workspace;
  Algorithm algorithm{.problem = fingerprint(call),
                      .workspace_bytes = takes_all ? offered : std::min(kWorkspaceBytes, offered),
                      .alignments = {get<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                                     get<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                                     get<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
                                     get<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)}};
  for (; *found < std::min(wanted, kAlgorithms); ++*found) {
    algorithm.place = *found;
    results[*found] = {.workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(&results[*found].algo, &algorithm, sizeof(algorithm));
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (chosen == nullptr) return refuse("no algorithm was given");
  LtCall call = read_call(operation, {a_layout, b_layout, c_layout, d_layout});
  call.a.data = a;
  call.b.data = b;
  call.c.data = c;
  call.d.data = d;
  Algorithm algorithm{};
  std::memcpy(&algorithm, chosen, sizeof(algorithm));

  std::string rule = broken_rule(call, current_gpu().capability);
  if (rule.empty()) rule = misuse_of_memory(call, algorithm, workspace, workspace_bytes);
  if (!rule.empty()) return refuse(rule);
  for (const void* factor : {alpha, beta}) {
    if (is_device_memory(factor, sizeof(float)) != (call.pointer_mode == CUBLASLT_POINTER_MODE_DEVICE)) {
      return refuse("alpha and beta are not where the pointer mode says");
    }
  }

  if (watch != nullptr && algorithm.place < watch->refused_algorithms) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (watch != nullptr) watch->matmuls.push_back(call);
  const auto work = [=, alpha = factor_at(alpha, call.pointer_mode), beta = factor_at(beta, call.pointer_mode)] {
    if (workspace_bytes > 0) std::memset(workspace, 0xff, workspace_bytes);
    if (watch != nullptr && watch->on_run) watch->on_run(call);
    const bool is_wrong = watch != nullptr && watch->miscomputes && watch->miscomputes(call);
    compute(call, is_wrong ? -alpha() : alpha(), beta());
    if (watch != nullptr && call.a.is_fp8()) ++watch->fp8_matmuls_run;
  };
  return enqueue(stream, "cublasLtMatmul", work) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                                : CUBLAS_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
