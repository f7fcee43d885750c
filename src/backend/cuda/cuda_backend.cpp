#include "backend/cuda/cuda_backend.hpp"

#include <nvtx3/nvToolsExt.h>

#include "backend/backend.hpp"
#include "backend/cpu/resources.hpp"
#include "backend/cuda/cublaslt_api.hpp"
#include "backend/cuda/matmul_dispatch.hpp"
#include "backend/cuda/pinned_host.hpp"
#include "backend/cuda/stream.hpp"
#include "core/check.hpp"
#include "kernels/cuda/context.hpp"
#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/status.hpp"

namespace fp8train {
namespace cuda {
namespace {

/// Tensor cores align 16-bit products to the largest with 24 bits or more, and cut each partial sum off at FP32's 23.
constexpr int kTensorCoreBits = 22;
/// The FP8 units of sm_89 and sm_90 keep 14 bits, the leading one included. Later ones are not held to more.
constexpr int kFp8UnitBits = 13;

/// Its GPU must be the current one when it is made.
class CudaBackend final : public Backend, public std::enable_shared_from_this<CudaBackend> {
 public:
  CudaBackend(GpuInfo gpu, const CudaOptions& options, std::shared_ptr<Stream> stream)
      : Backend(make_gpu_memory(stream)), gpu_(std::move(gpu)), options_(options), stream_(std::move(stream)) {}

  /// cuBLASLt goes first, and queued work may need it.
  ~CudaBackend() override {
    cudaSetDevice(gpu_.ordinal);
    cudaStreamSynchronize(stream_->get());
    stream_->drop_graphs();
  }

  std::string name() const override { return "cuda"; }

  std::string description() const override {
    std::string notes = stream_->uses_graphs() ? "" : "; no CUDA graphs";
    if (!has_fp8_units(gpu_.capability)) notes += "; no FP8 units, so FP8 values are multiplied in BF16";
    for (std::size_t i = 0; i < kMatmulFamilyNames.size(); ++i) {
      if (!options_.slow_matmuls.contains(static_cast<MatmulFamily>(i))) continue;
      notes += fmt::format("; slower {} matmuls", kMatmulFamilyNames.at(i));
    }
    if (options_.plain_attention) notes += "; attention without tensor cores";
    return fmt::format("cuda ({}, sm_{}, {:.0f} GiB{})", gpu_.name, gpu_.capability,
                       static_cast<double>(gpu_.memory_bytes) / (1 << 30), notes);
  }

  Fp8Support fp8_support() const override {
    if (!has_fp8_units(gpu_.capability)) return {.row_multiple = kFp8Multiple, .fuses_casts = true};
    const Scaling blocks = scaling_on(gpu_.capability, Scaling::Block);
    return {.prefers_copies = true,
            .row_multiple = depth_multiple(blocks),
            .block_scales = blocks != Scaling::None,
            .mx_scales = scaling_on(gpu_.capability, Scaling::MxBlock) != Scaling::None,
            .fuses_casts = true};
  }

  MatrixAccuracy matrix_accuracy() const override {
    MatrixAccuracy accuracy{.attention_bits = options_.plain_attention ? 0 : kTensorCoreBits};
    if (options_.slow_matmuls == MatmulFamilies::all()) return accuracy;
    accuracy.fp8_bits = has_fp8_units(gpu_.capability) ? kFp8UnitBits : kTensorCoreBits;
    accuracy.half_bits = kTensorCoreBits;
    accuracy.narrow_bias = true;
    return accuracy;
  }

  std::optional<Device> pinned_host() override {
    stream_->select_gpu();
    if (!host_) host_.emplace(std::make_shared<PinnedHost>(stream_));
    return host_;
  }
  std::unique_ptr<Transfer> start_copy(const Tensor& from, const Tensor& to) override {
    return backend_of(*pinned_host()).start_copy(from, to);
  }

  int host_threads() const override { return options_.host_threads > 0 ? options_.host_threads : usable_cores(); }

  std::int64_t rows_per_weight_pass() const override { return kGpuRowsPerWeightPass; }

  std::vector<std::string> take_warnings() override {
    std::vector<std::string> warnings = fallbacks_.take_warnings();
    for (std::string& warning : stream_->take_warnings()) warnings.push_back(std::move(warning));
    return warnings;
  }

  std::vector<Probe> instruction_probes() override {
    std::vector<Probe> probes;
    for (const PtxProbe& probe : ptx_probes()) {
      probes.push_back({std::string(probe.name), [this, probe] { return probe.run(context()); }});
    }
    return probes;
  }

  void run(const op::Operation& operation) override {
    const ProfileRange range(*this, op::kNames[operation.index()]);
    const Pool::Purpose purpose(pool(), MemoryUse::Workspace);
    std::visit([&](const auto& op) { dispatch(context(), op); }, operation);
  }

  void synchronize() override { stream().synchronize(); }

  void begin_capture_region() noexcept override { stream_->begin_capture_region(); }
  void end_capture_region() noexcept override { stream_->end_capture_region(); }
  void split_capture_region() noexcept override { stream_->split_capture_region(); }

  void begin_range(const char* name) override { nvtxRangePushA(name); }
  void end_range() noexcept override { nvtxRangePop(); }

  void upload(void* device, const void* host, std::int64_t bytes) override { stream().upload(device, host, bytes); }
  void download(void* host, const void* device, std::int64_t bytes) override { stream().download(host, device, bytes); }
  void copy(void* to, const void* from, std::int64_t bytes) override { stream().copy(to, from, bytes); }
  void zero(void* device, std::int64_t bytes) override { stream().zero(device, bytes); }

  Stream& stream() {
    stream_->select_gpu();
    return *stream_;
  }

  const CudaOptions& options() const { return options_; }

 private:
  /// Made anew each time, since a Device that the backend kept would keep the backend alive.
  Context context() {
    HeldLaunches* held = stream().held();
    return {.stream = held == nullptr ? stream_->get() : nullptr,
            .device = Device(shared_from_this()),
            .capability = gpu_.capability,
            .multiprocessors = gpu_.multiprocessors,
            .plain_attention = options_.plain_attention,
            .fallbacks = &fallbacks_,
            .held = held};
  }

  void dispatch(const Context& context, const op::Matmul& op) { matmuls_.run(context, op); }
  void dispatch(const Context& context, const op::Convolve& op) { matmuls_.run(context, op); }
  void dispatch(const Context& context, const op::ConvolveBackward& op) { matmuls_.run(context, op); }
  void dispatch(const Context& context, const auto& op) { cuda::run(context, op); }

  GpuInfo gpu_;
  CudaOptions options_;
  std::shared_ptr<Stream> stream_;  ///< The pool outlives this class, and needs it too.
  MatmulDispatcher matmuls_{options_.slow_matmuls};
  Fallbacks fallbacks_;
  std::optional<Device> host_;
};

CudaBackend& cuda_backend_of(const Device& gpu) {
  auto* backend = dynamic_cast<CudaBackend*>(&backend_of(gpu));
  if (backend == nullptr) fail<UsageError>("the device is not a GPU");
  return *backend;
}

}  // namespace

Stream& stream_of(const Device& gpu) { return cuda_backend_of(gpu).stream(); }

}  // namespace cuda

std::int64_t cublaslt_version() { return static_cast<std::int64_t>(FP8TRAIN_CUBLASLT_FUNCTION(cublasLtGetVersion)()); }

Device make_cuda_device(const CudaOptions& options) {
  GpuProbe probe = probe_gpu(options.ordinal);
  if (!probe.gpu) fail<InputError>("device: cannot use 'cuda', because {}; use 'cpu' or 'auto'", probe.problem);
  cuda::check(cudaSetDevice(options.ordinal), "open the GPU");
  auto stream = std::make_shared<cuda::Stream>(options.ordinal, static_cast<cudaStream_t>(options.stream),
                                               !options.plain_launches);
  return Device(std::make_shared<cuda::CudaBackend>(std::move(*probe.gpu), options, std::move(stream)));
}

}  // namespace fp8train
