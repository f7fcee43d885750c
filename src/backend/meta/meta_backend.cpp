#include "backend/meta/meta_backend.hpp"

#include <algorithm>
#include <concepts>
#include <cstring>

#include "backend/backend.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "kernels/common/config.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/delta_rule.hpp"
#include "kernels/two_passes.hpp"

namespace fp8train {
namespace {

/// Addresses that nothing stands behind, so that a plan of any size costs no memory.
class Addresses final : public MemorySource {
 public:
  std::int64_t segment_bytes() const override { return std::int64_t{1} << 40; }

  std::byte* reserve(std::int64_t bytes) override {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): they are never followed.
    return reinterpret_cast<std::byte*>(std::exchange(next_, next_ + round_up(bytes, Pool::kAlignment)));
  }
  void release(std::byte* /*segment*/, std::int64_t /*bytes*/) noexcept override {}

 private:
  std::uintptr_t next_ = Pool::kAlignment;
};

/// Estimates of what an operation holds while it runs.
std::int64_t workspace_of(const op::Matmul& matmul, const MetaOptions& options) {
  if (options.gpu) {
    // FP8 units take an operand in one orientation. A GPU without them decodes it.
    const auto copy_of = [&](const Tensor& operand, bool transposed) -> std::int64_t {
      if (size_of(operand.dtype()) > 1) return 0;
      if (options.fp8 && !options.fp8->prefers_copies) return operand.numel() * size_of(DType::BF16);
      return transposed ? operand.nbytes() : 0;
    };
    // Block scales are rearranged for the FP8 units, into at most a byte for each 32 elements.
    const auto scales = [](const Tensor& operand) {
      return has_blocks(operand.scaling()) ? operand.numel() / kMxBlockSize : 0;
    };
    return cublaslt_workspace_bytes(options.capability) + copy_of(matmul.a, matmul.a_transposed) +
           copy_of(matmul.b, matmul.b_transposed) + scales(matmul.a) + scales(matmul.b);
  }
  static const cpu::Kernels kernels = cpu::kernels_for(supported_isas().back());
  return kernels.scratch_bytes(matmul, options.threads, kernels.integers);
}

/// A GPU holds the patches of the whole batch, or their gradient. A CPU holds copies of the weight in FP32, or partial
/// sums of its gradient, and for each thread an image and a band of patches, or else Winograd's planes.
std::int64_t workspace_of(const Scan& scan, const Tensor& weight, DType patches, std::int64_t weights,
                          const MetaOptions& options) {
  if (options.gpu)
    return cublaslt_workspace_bytes(options.capability) +
           scan.batch * scan.out_pixels() * scan.patch_size() * size_of(patches);
  constexpr std::int64_t kBandStops = 96;
  constexpr std::int64_t kPlaneRows = std::int64_t{16} * 48;
  const std::int64_t of_thread =
      std::max(scan.pixel(1, 0, 0) * scan.channels + kBandStops * (scan.patch_size() + weight.size(0)),
               kPlaneRows * (scan.channels + weight.size(0)));
  return size_of(DType::F32) * (weights * weight.numel() + options.threads * of_thread);
}

std::int64_t workspace_of(const op::Convolve& op, const MetaOptions& options) {
  return workspace_of(Scan(op.window, op.in.shape()), op.weight, op.in.dtype(), 4, options);
}

std::int64_t workspace_of(const op::ConvolveBackward& op, const MetaOptions& options) {
  constexpr std::int64_t kMostGroups = 32;
  constexpr std::int64_t kMostSums = std::int64_t{1} << 24;
  const std::int64_t groups = std::min({op.in.size(0), kMostGroups, ceil_div(kMostSums, op.weight.numel())});
  return workspace_of(Scan(op.window, op.in.shape()), op.weight, op.in_grad.defined() ? DType::F32 : op.in.dtype(),
                      groups, options);
}

std::int64_t workspace_of(const op::QuantizeSwiglu& op, const MetaOptions& options) {
  return options.gpu && fits_one_pass(op) ? 0 : op.cast.out.numel() * size_of(op.cast.in.dtype());
}

/// The workspaces of a CPU's threads or a GPU's blocks, and any gradients that a later pass sums.
template <class Operation>
requires std::same_as<decltype(Operation::problem), op::DeltaRuleProblem> std::int64_t workspace_of(
    const Operation& op, const MetaOptions& options) {
  constexpr std::int64_t kMostBlocks = 264;
  const Pool& pool = backend_of(op.problem.qkv).pool();
  const std::int64_t before = pool.stats().used_bytes;
  std::int64_t most = 0;
  delta_rule::run_passes(op, [&](const auto& pass) {
    const std::int64_t teams = options.gpu ? std::min(pass.useful_teams(), kMostBlocks) : options.threads;
    most = std::max(most, pool.stats().used_bytes - before + teams * pass.workspace_size() * size_of(DType::F32));
  });
  return most;
}

/// The others' is small beside their operands.
std::int64_t workspace_of(const auto& /*op*/, const MetaOptions& /*options*/) { return 0; }

/// Multiply-adds count twice.
double flop_of_sums(const Tensor& sums, std::int64_t terms) {
  return 2 * static_cast<double>(sums.numel()) * static_cast<double>(terms);
}

/// As if every sequence were as long as the longest.
std::int64_t mean_keys(const op::AttentionProblem& problem) {
  const std::int64_t keys = problem.causal ? (problem.max_length + 1) / 2 : problem.max_length;
  return problem.window > 0 ? std::min(keys, problem.window) : keys;
}

double flop_of(const op::Matmul& op) {
  return op.out.numel() == 0 ? 0 : flop_of_sums(op.out, op.b.numel() / op.out.shape().back());
}
double flop_of(const op::Attention& op) { return flop_of_sums(op.out, 2 * mean_keys(op.problem)); }
double flop_of(const op::AttentionBackward& op) { return flop_of_sums(op.out, 5 * mean_keys(op.problem)); }
double flop_of(const op::DeltaRule& op) { return flop_of_sums(op.out, 3 * op.problem.key_size); }
double flop_of(const op::DeltaRuleBackward& op) { return flop_of_sums(op.out_grad, 6 * op.problem.key_size); }
double flop_of(const op::Convolve& op) { return flop_of_sums(op.out, op.weight.numel() / op.weight.size(0)); }
double flop_of(const op::ConvolveBackward& op) {
  const int gradients = (op.in_grad.defined() ? 1 : 0) + (op.weight_grad.defined() ? 1 : 0);
  return flop_of_sums(op.out_grad, gradients * op.weight.numel() / op.weight.size(0));
}
double flop_of(const auto& /*op*/) { return 0; }

/// Holds its tensors for as long as a real copy would.
class PlannedCopy final : public Transfer {
 public:
  PlannedCopy(Tensor from, Tensor to) : from_(std::move(from)), to_(std::move(to)) {}

  void wait() override {}

 private:
  Tensor from_;
  Tensor to_;
};

class MetaBackend final : public Backend {
 public:
  explicit MetaBackend(MetaOptions options) : Backend(std::make_unique<Addresses>()), options_(std::move(options)) {}

  std::string name() const override { return "meta"; }
  std::string description() const override {
    if (!options_.description.empty()) return options_.description;
    return options_.gpu ? "a GPU, planned" : "the CPU, planned";
  }
  bool holds_values() const override { return false; }

  std::optional<Device> pinned_host() override {
    if (options_.gpu && !host_) host_ = make_meta_device({.threads = options_.threads});
    return host_;
  }
  std::unique_ptr<Transfer> start_copy(const Tensor& from, const Tensor& to) override {
    observe();
    dynamic_cast<MetaBackend&>(backend_of(*host_)).observe();
    (&backend_of(to) == this ? work_.bytes_to_device : work_.bytes_to_host) += static_cast<double>(from.nbytes());
    return std::make_unique<PlannedCopy>(from, to);
  }
  Fp8Support fp8_support() const override {
    return options_.fp8.value_or(Fp8Support{.prefers_copies = options_.gpu, .fuses_casts = options_.gpu});
  }
  std::int64_t rows_per_weight_pass() const override {
    return options_.gpu ? kGpuRowsPerWeightPass : Backend::rows_per_weight_pass();
  }

  void run(const op::Operation& operation) override {
    work_.flop += std::visit([](const auto& op) { return flop_of(op); }, operation);
    const std::int64_t bytes = std::visit([&](const auto& op) { return workspace_of(op, options_); }, operation);
    if (bytes == 0) return observe();
    const Pool::Purpose purpose(pool(), MemoryUse::Workspace);
    std::byte* workspace = pool().allocate(bytes);
    observe();
    pool().free(workspace, bytes);
  }

  void upload(void* /*device*/, const void* /*host*/, std::int64_t /*bytes*/) override { observe(); }
  void copy(void* /*to*/, const void* /*from*/, std::int64_t /*bytes*/) override { observe(); }
  void zero(void* /*device*/, std::int64_t /*bytes*/) override { observe(); }

  /// Every count reads as 1 and every float as next to 0, so a step has a target, is finite, and is not skipped.
  void download(void* host, const void* /*device*/, std::int64_t bytes) override {
    constexpr std::int64_t kOne = 1;
    constexpr std::int64_t kWord = sizeof(kOne);
    for (std::int64_t at = 0; at < bytes; at += kWord) {
      std::memcpy(static_cast<std::byte*>(host) + at, &kOne, std::min(kWord, bytes - at));
    }
  }

  const BytesByUse& peak() const { return peak_.used_for; }
  void restart_peak() { peak_ = pool().stats(); }
  PlannedWork take_work() { return std::exchange(work_, {}); }

 private:
  void observe() {
    if (const PoolStats now = pool().stats(); now.used_bytes > peak_.used_bytes) peak_ = now;
  }

  MetaOptions options_;
  PoolStats peak_;
  PlannedWork work_;
  std::optional<Device> host_;
};

MetaBackend& meta_backend_of(const Device& device) { return dynamic_cast<MetaBackend&>(backend_of(device)); }

}  // namespace

MetaOptions meta_options_like(const Device& real) {
  Backend& backend = backend_of(real);
  MetaOptions options{.gpu = backend.pinned_host().has_value(),
                      .threads = backend.host_threads(),
                      .fp8 = backend.fp8_support(),
                      .description = backend.description()};
  if (options.gpu) options.capability = probe_gpu(current_gpu_ordinal()).gpu.value_or(GpuInfo()).capability;
  return options;
}

Device make_meta_device(const MetaOptions& options) { return Device(std::make_shared<MetaBackend>(options)); }

BytesByUse peak_by_use(const Device& device) { return meta_backend_of(device).peak(); }

void restart_peak(const Device& device) { meta_backend_of(device).restart_peak(); }

PlannedWork take_work(const Device& device) { return meta_backend_of(device).take_work(); }

}  // namespace fp8train
