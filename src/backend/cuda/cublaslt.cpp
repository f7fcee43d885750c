// cuBLASLt is column-major. Our row-major out = a · bᵀ is its D = op(A) · op(B) with A = b, B = a and D = out, all as
// they lie in memory.
#include "backend/cuda/cublaslt.hpp"

#include <algorithm>
#include <array>
#include <compare>
#include <cstring>
#include <map>
#include <span>
#include <string_view>
#include <type_traits>

#include "backend/cuda/cublaslt_api.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/libraries.hpp"
#include "core/check.hpp"
#include "kernels/cuda/held_launches.hpp"
#include "kernels/cuda/matmul.hpp"

#define FP8TRAIN_LT_WITH_MX_SCALES 120800
#define FP8TRAIN_LT_WITH_BLOCK_SCALES 120900

namespace fp8train::cuda {
namespace {

cudaDataType cuda_type(DType dtype) {
  if (dtype == DType::E4M3) return CUDA_R_8F_E4M3;
  if (dtype == DType::E5M2) return CUDA_R_8F_E5M2;
  if (dtype == DType::BF16) return CUDA_R_16BF;
  return dtype == DType::F16 ? CUDA_R_16F : CUDA_R_32F;
}

struct MatrixKey {
  DType dtype;
  std::int64_t rows;  ///< As it is stored, row-major.
  std::int64_t columns;
  std::int64_t stride;
  bool transposed = false;
  Scaling scaling = Scaling::None;

  auto operator<=>(const MatrixKey&) const = default;
};

MatrixKey key_of(const LtOperand& operand, std::int64_t length, std::int64_t depth) {
  return {.dtype = operand.matrix.dtype(),
          .rows = operand.transposed ? depth : length,
          .columns = operand.transposed ? length : depth,
          .stride = columns_of(operand.matrix),
          .transposed = operand.transposed,
          .scaling = operand.scaling};
}

/// All that the choice of an algorithm depends on.
struct ShapeKey {
  explicit ShapeKey(const LtMatmul& matmul)
      : a(key_of(matmul.a, matmul.rows, matmul.depth)),
        b(key_of(matmul.b, matmul.columns, matmul.depth)),
        out(key_of({.matrix = matmul.out}, matmul.rows, matmul.columns)),
        bias(matmul.bias.defined()),
        factors_on_device(matmul.alpha.defined()),
        fast_accumulation(matmul.fast_accumulation) {}

  auto operator<=>(const ShapeKey&) const = default;

  MatrixKey a;
  MatrixKey b;
  MatrixKey out;
  bool bias;
  bool factors_on_device;
  bool fast_accumulation;
};

void* address_of(const Tensor& matrix, std::int64_t row = 0, std::int64_t column = 0) {
  if (!matrix.defined()) return nullptr;
  return static_cast<std::byte*>(matrix.data()) + (row * columns_of(matrix) + column) * size_of(matrix.dtype());
}

void* address_of(const LtOperand& operand, std::int64_t along_length, std::int64_t along_depth) {
  return operand.transposed ? address_of(operand.matrix, along_depth, along_length)
                            : address_of(operand.matrix, along_length, along_depth);
}

/// A matmul as plain values, which can wait among the held launches. cuBLASLt's descriptors cannot: they have bytes
/// that nothing initialises, and their size is that of the library that is loaded, not of the header.
struct HeldMatmul {
  explicit HeldMatmul(const LtMatmul& matmul)
      : key(matmul),
        a(address_of(matmul.a, matmul.first_row, matmul.first_depth)),
        b(address_of(matmul.b, matmul.first_column, matmul.first_depth)),
        out(address_of(matmul.out, matmul.first_row, matmul.first_column)),
        a_scales(address_of(matmul.a.scales)),
        b_scales(address_of(matmul.b.scales)),
        bias(address_of(matmul.bias, 0, matmul.first_column)),
        alpha(address_of(matmul.alpha)),
        beta(address_of(matmul.beta)),
        accumulate(matmul.accumulate) {}

  ShapeKey key;
  const void* a;
  const void* b;
  void* out;
  const void* a_scales;
  const void* b_scales;
  const void* bias;
  const void* alpha;
  const void* beta;
  bool accumulate;
};

template <class Handle>
using OwnedHandle = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

struct Descriptors {
  OwnedHandle<cublasLtMatmulDesc_t> operation;
  OwnedHandle<cublasLtMatrixLayout_t> a;
  OwnedHandle<cublasLtMatrixLayout_t> b;
  OwnedHandle<cublasLtMatrixLayout_t> out;
};

/// The heuristic's choices, best first.
struct Algorithms {
  static constexpr int kMost = 3;

  void add(const cublasLtMatmulHeuristicResult_t& result) {
    std::memcpy(&choices.at(count++ * sizeof(result.algo)), &result.algo, sizeof(result.algo));
    workspace_bytes = std::max(workspace_bytes, result.workspaceSize);
  }

  cublasLtMatmulAlgo_t operator[](int i) const {
    cublasLtMatmulAlgo_t choice;
    std::memcpy(&choice, &choices.at(i * sizeof(choice)), sizeof(choice));
    return choice;
  }

  std::array<std::byte, kMost * sizeof(cublasLtMatmulAlgo_t)> choices{};  ///< HeldLaunches takes no array of structs.
  int count = 0;
  std::size_t workspace_bytes = 0;  ///< Enough for each.
};

struct CachedChoice {
  Algorithms algorithms;
  std::int64_t last_use = 0;
};

}  // namespace

class CublasLt::Impl {
 public:
  explicit Impl(int capability)
      : handle_(make(api_.create, api_.destroy)), preference_(make(api_.create_preference, api_.destroy_preference)) {
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<std::uint64_t>(cublaslt_workspace_bytes(capability)));
    // The other ways to split a sum round its parts to the output's dtype.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                              CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(matrix, std::uint32_t{kRowAlignment});
    }
  }

  bool is_at_least(std::int64_t version) const {
    return std::min<std::int64_t>(CUBLAS_VERSION, static_cast<std::int64_t>(api_.version())) >= version;
  }

  bool multiply(const Context& context, const HeldMatmul& matmul) {
    const Algorithms algorithms = choice_for(matmul).algorithms;
    if (algorithms.count == 0) return false;
    const Tensor workspace =
        Tensor::empty(context.device, {static_cast<std::int64_t>(algorithms.workspace_bytes)}, DType::U8);
    const auto launch = [this, matmul, algorithms, scratch = workspace.data()](cudaStream_t stream) {
      queue(matmul, algorithms, scratch, stream);
    };
    context.held != nullptr ? context.held->add(launch) : launch(context.stream);
    return true;
  }

 private:
  void check(cublasStatus_t status, std::string_view action) const {
    // The first run's check would keep any other error as its result on the card.
    if (status == CUBLAS_STATUS_ALLOC_FAILED) {
      fail<OutOfMemoryError>("out of memory: cuBLASLt could not {}; see with nvidia-smi what else uses the GPU",
                             action);
    }
    if (status != CUBLAS_STATUS_SUCCESS) fail<Error>("cuBLASLt could not {}: {}", action, api_.status_name(status));
  }

  template <class Handle, class Create, class... Arguments>
  OwnedHandle<Handle> make(Create create, cublasStatus_t (*destroy)(Handle), Arguments... arguments) const {
    Handle handle = nullptr;
    check(create(&handle, arguments...), "make a handle or a descriptor");
    return {handle, destroy};
  }

  template <class Value>
  void prefer(cublasLtMatmulPreferenceAttributes_t attribute, Value value) const {
    check(api_.set_preference(preference_.get(), attribute, &value, sizeof(Value)), "set a preference");
  }

  template <class Value>
  void set(const Descriptors& descriptors, cublasLtMatmulDescAttributes_t attribute, Value value) const {
    check(api_.set_operation(descriptors.operation.get(), attribute, static_cast<const void*>(&value), sizeof(Value)),
          "describe a matmul");
  }

  OwnedHandle<cublasLtMatrixLayout_t> layout(const MatrixKey& matrix) const {
    return make(api_.create_layout, api_.destroy_layout, cuda_type(matrix.dtype), matrix.columns, matrix.rows,
                matrix.stride);
  }

  void set_scales(const Descriptors& descriptors, const HeldMatmul& matmul) const {
    set(descriptors, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, matmul.b_scales);
    set(descriptors, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, matmul.a_scales);
#if CUBLAS_VERSION >= FP8TRAIN_LT_WITH_MX_SCALES
    if (matmul.key.a.scaling == Scaling::PerTensor) return;
    const auto mode = []([[maybe_unused]] const MatrixKey& matrix) -> std::int32_t {
#if CUBLAS_VERSION >= FP8TRAIN_LT_WITH_BLOCK_SCALES
      if (matrix.scaling == Scaling::Tile) return CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
      if (matrix.scaling == Scaling::Block) return CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
#endif
      return CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
    };
    set(descriptors, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode(matmul.key.b));
    set(descriptors, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode(matmul.key.a));
#endif
  }

  Descriptors descriptors_for(const HeldMatmul& matmul) const {
    const ShapeKey& key = matmul.key;
    // CUBLAS_COMPUTE_32F never rounds FP32 operands to TF32.
    Descriptors made{.operation = make(api_.create_operation, api_.destroy_operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
                     .a = layout(key.a),
                     .b = layout(key.b),
                     .out = layout(key.out)};
    set(made, CUBLASLT_MATMUL_DESC_TRANSA, std::int32_t{key.b.transposed ? CUBLAS_OP_N : CUBLAS_OP_T});
    set(made, CUBLASLT_MATMUL_DESC_TRANSB, std::int32_t{key.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
    if (key.bias) {
      set(made, CUBLASLT_MATMUL_DESC_EPILOGUE, std::uint32_t{CUBLASLT_EPILOGUE_BIAS});
      set(made, CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias);
    }
    if (key.factors_on_device) set(made, CUBLASLT_MATMUL_DESC_POINTER_MODE, std::int32_t{CUBLASLT_POINTER_MODE_DEVICE});
    if (key.fast_accumulation) set(made, CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});
    if (key.a.scaling != Scaling::None) set_scales(made, matmul);
    return made;
  }

  Algorithms choose(const HeldMatmul& matmul) const {
    const auto [operation, a, b, out] = descriptors_for(matmul);
    std::array<cublasLtMatmulHeuristicResult_t, Algorithms::kMost> results{};
    int found = 0;
    const cublasStatus_t status = api_.heuristic(handle_.get(), operation.get(), b.get(), a.get(), out.get(), out.get(),
                                                 preference_.get(), Algorithms::kMost, results.data(), &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    check(status, "choose an algorithm");
    Algorithms algorithms;
    for (const cublasLtMatmulHeuristicResult_t& result : std::span(results).first(found)) {
      if (result.state == CUBLAS_STATUS_SUCCESS) algorithms.add(result);
    }
    return algorithms;
  }

  const CachedChoice& choice_for(const HeldMatmul& matmul) {
    auto found = choices_.find(matmul.key);
    if (found == choices_.end()) {
      if (choices_.size() == kMostShapes) {
        choices_.erase(std::ranges::min_element(choices_, {}, [](const auto& entry) { return entry.second.last_use; }));
      }
      found = choices_.emplace(matmul.key, CachedChoice{.algorithms = choose(matmul)}).first;
    }
    found->second.last_use = ++uses_;
    return found->second;
  }

  void queue(const HeldMatmul& matmul, const Algorithms& algorithms, void* workspace, cudaStream_t stream) const {
    const auto [operation, a, b, out] = descriptors_for(matmul);
    const float one = 1;
    const float kept = matmul.accumulate ? 1 : 0;
    const void* alpha = matmul.key.factors_on_device ? matmul.alpha : &one;
    const void* beta = matmul.key.factors_on_device ? matmul.beta : &kept;
    cublasStatus_t status = CUBLAS_STATUS_NOT_SUPPORTED;
    for (int i = 0; i < algorithms.count && status != CUBLAS_STATUS_SUCCESS; ++i) {
      if (i > 0) cudaGetLastError();  // Of the refused launch.
      const cublasLtMatmulAlgo_t algorithm = algorithms[i];
      status =
          api_.matmul(handle_.get(), operation.get(), alpha, matmul.b, b.get(), matmul.a, a.get(), beta, matmul.out,
                      out.get(), matmul.out, out.get(), &algorithm, workspace, algorithms.workspace_bytes, stream);
    }
    check(status, "queue a matmul");
  }

  CublasLtApi api_;
  OwnedHandle<cublasLtHandle_t> handle_;
  OwnedHandle<cublasLtMatmulPreference_t> preference_;
  std::map<ShapeKey, CachedChoice> choices_;
  std::int64_t uses_ = 0;
};

CublasLt::CublasLt(int capability) : impl_(std::make_unique<Impl>(capability)) {}

CublasLt::~CublasLt() = default;

bool CublasLt::is_at_least(std::int64_t version) const { return impl_->is_at_least(version); }

bool CublasLt::multiply(const Context& context, const LtMatmul& matmul) {
  return impl_->multiply(context, HeldMatmul(matmul));
}

std::int64_t first_version_with(Scaling scaling) {
  return scaling == Scaling::MxBlock ? FP8TRAIN_LT_WITH_MX_SCALES : FP8TRAIN_LT_WITH_BLOCK_SCALES;
}

void* find_cublaslt_function(const char* name) {
  return find_function(
      {.name = "cuBLASLt", .file = "libcublasLt.so." + std::to_string(CUBLAS_VER_MAJOR), .prefers_own = true}, name);
}

}  // namespace fp8train::cuda
