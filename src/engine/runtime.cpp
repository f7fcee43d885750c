#include "fp8train/runtime.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <sstream>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cpu/resources.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "comm/nccl_communicator.hpp"
#include "core/check.hpp"
#include "diagnostics/selftest/first_run.hpp"
#include "engine/runtime_info.hpp"

namespace fp8train {
namespace {

/// A launcher may show each rank only its own GPU. If there are too few, check_devices() finds two ranks on one.
int gpu_ordinal(const RuntimeOptions& options, int rank_on_node) {
  return options.cuda_stream != nullptr ? current_gpu_ordinal() : rank_on_node % std::max(1, gpu_count());
}

/// The GPU that the options lead to, or nothing for the CPU.
std::optional<GpuInfo> find_gpu(const RuntimeOptions& options, int rank_on_node) {
  const int ordinal = gpu_ordinal(options, rank_on_node);
  if (!chooses_gpu(options, ordinal)) return std::nullopt;
  GpuProbe probe = probe_gpu(ordinal);
  if (!probe.gpu) make_cuda_device({.ordinal = ordinal});  // Which throws, and says why.
  return std::move(probe.gpu);
}

bool wants_graphs() {
  const char* variable = std::getenv("FP8TRAIN_CUDA_GRAPHS");
  const std::string_view value = variable != nullptr ? variable : "";
  if (!value.empty() && value != "0" && value != "1") {
    fail<InputError>("FP8TRAIN_CUDA_GRAPHS: '{}' is neither 0, for plain launches, nor 1", value);
  }
  return value != "0";
}

Device open_device(const std::optional<GpuInfo>& gpu, const RuntimeOptions& options,
                   std::vector<std::string>& warnings) {
  if (!gpu) {
    // Such as a program that was built on a login node without a card. The file is the NVIDIA driver's.
    if (options.device == "auto" && !cuda_is_built() && ::access("/dev/nvidiactl", F_OK) == 0) {
      warnings.emplace_back(
          "this machine has an NVIDIA GPU, but this build has no CUDA backend, so it trains on the CPU; build it again "
          "here, or set 'device: cpu'");
    }
    return make_cpu_device({.threads = options.threads});
  }
  const auto open = [&](CudaOptions kernels) {
    kernels.ordinal = gpu->ordinal;
    kernels.stream = options.cuda_stream;
    kernels.host_threads = options.threads;
    return make_cuda_device(kernels);
  };
  selftest::ResultCache results = selftest::ResultCache::of(*gpu);
  selftest::KernelChoice choice =
      selftest::choose_kernels(open, results, wants_graphs() && options.cuda_stream == nullptr);
  warnings.insert(warnings.end(), choice.warnings.begin(), choice.warnings.end());
  return open(choice.kernels);
}

// ---- What the ranks settle among themselves as each opens its device. All of it is collective.

struct CoreShare {
  int threads = 1;                     ///< This rank's share of the cores that it may use.
  int allowed = 1;                     ///< The hardware threads that it is bound to.
  std::optional<std::string> warning;  ///< If the launcher has left most of this node idle.
};

CoreShare share_cores(MpiCommunicator& ranks) {
  const CoreSet mine = allowed_cores();
  const std::vector<CoreSet> all = ranks.all_gather_value("sharing out the cores", mine);
  std::vector<CoreSet> on_node;
  for (const int rank : ranks.subgroups().node()) on_node.push_back(all[rank]);
  // OpenMP's own binding narrows the mask to that of the first thread.
  const bool mask_tells = std::getenv("OMP_PROC_BIND") == nullptr && std::getenv("OMP_PLACES") == nullptr;
  return {usable_cores(sharing_of(mine, on_node)), static_cast<int>(mine.count()),
          mask_tells ? idle_cores_warning(on_node, allowed_cores(getppid())) : std::nullopt};
}

/// `gpu_uuid` is empty for a CPU. Throws InputError on all ranks if they mix CPUs and GPUs, or two share a GPU.
void check_devices(MpiCommunicator& ranks, const std::string& gpu_uuid) {
  const std::vector<std::string> uuids = ranks.all_gather("comparing devices", gpu_uuid);
  const auto kind_of = [&](int rank) { return uuids[rank].empty() ? "the CPU" : "a GPU"; };
  std::map<std::string, int> users;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    if (uuids[rank].empty() != uuids[0].empty()) {
      fail<InputError>("device: {} would use {} and {} {}; 'device: cuda' shows why one has no GPU", ranks.name_of(0),
                       kind_of(0), ranks.name_of(rank), kind_of(rank));
    }
    if (const auto [user, is_first] = users.emplace(uuids[rank], rank); !is_first && !uuids[rank].empty()) {
      fail<InputError>(
          "device: {} and {} would share a GPU; start one rank for each GPU (with srun, add --gpu-bind=none), or set "
          "'device: cpu'",
          ranks.name_of(user->second), ranks.name_of(rank));
    }
  }
}

/// Every rank's warnings, once each, and with the first rank's name unless all have them.
std::vector<std::string> merge_warnings(MpiCommunicator& ranks, const std::vector<std::string>& mine) {
  std::string joined;
  for (const std::string& warning : mine) joined += warning + '\0';
  std::map<std::string, std::vector<int>> ranks_with;
  int rank = 0;
  for (const std::string& theirs : ranks.all_gather("collecting warnings", joined)) {
    std::istringstream parts(theirs);
    for (std::string warning; std::getline(parts, warning, '\0');) ranks_with[warning].push_back(rank);
    ++rank;
  }
  std::vector<std::string> merged;
  merged.reserve(ranks_with.size());
  for (const auto& [warning, those] : ranks_with) {
    merged.push_back(std::ssize(those) == ranks.size() ? warning : ranks.name_of(those.front()) + ": " + warning);
  }
  return merged;
}

Runtime open_among(const std::shared_ptr<MpiCommunicator>& ranks, RuntimeOptions options,
                   std::vector<std::string>& warnings) {
  const std::vector<int>& node = ranks->subgroups().node();
  const auto rank_on_node = std::ranges::find(node, ranks->rank()) - node.begin();
  std::optional<GpuInfo> gpu;
  ranks->together("looking for devices", [&] { gpu = find_gpu(options, static_cast<int>(rank_on_node)); });
  check_devices(*ranks, gpu ? gpu->uuid : "");
  const CoreShare share = share_cores(*ranks);
  if (options.threads == 0) options.threads = share.threads;
  // A GPU's rank needs few cores, but on one, with its two hardware threads, launches compete with NCCL's threads.
  if (share.warning && (!gpu || share.allowed <= 2)) warnings.push_back(*share.warning);

  Device device(nullptr);
  ranks->together("opening the devices", [&] { device = open_device(gpu, options, warnings); });
  const bool uses_nccl = gpu && nccl_build_version();
  if (gpu && !uses_nccl)
    warnings.emplace_back("this build has no NCCL, so GPUs talk through host memory, which is slow");
  warnings = merge_warnings(*ranks, warnings);
  return {device, uses_nccl ? make_nccl_communicator(ranks, device) : ranks};
}

}  // namespace

bool chooses_gpu(const RuntimeOptions& options, int ordinal) {
  if (options.threads < 0) fail<InputError>("threads: must be 0 or more, not {}", options.threads);
  if (options.device != "auto" && options.device != "cpu" && options.device != "cuda") {
    fail<InputError>("device: '{}' is not one of auto, cpu and cuda", options.device);
  }
  const bool has_stream = options.cuda_stream != nullptr;
  if (has_stream && options.device == "cpu") fail<InputError>("cuda_stream: it is set, but the device is 'cpu'");
  return options.device == "cuda" || has_stream || (options.device == "auto" && probe_gpu(ordinal).gpu);
}

std::string build_info() {
  std::string kernels;
  for (const Isa isa : supported_isas()) kernels += fmt::format("{}{}", kernels.empty() ? "" : ", ", to_string(isa));
  std::string info = fmt::format("fp8train {}\nbackends: cpu{}\ncpu kernels for this machine: {}\n", FP8TRAIN_VERSION,
                                 cuda_is_built() ? ", cuda" : "", kernels);
  if (cuda_is_built()) info += fmt::format("cuda kernels: {}\n", cuda_build_description());
  if (cuda_is_built()) info += fmt::format("nccl: {}\n", nccl_build_version().value_or("none"));
  return info + fmt::format("mpi: {}\n", mpi_library().value_or("none (one process only)"));
}

Runtime::Runtime(const RuntimeOptions& options) : Runtime(open(options, nullptr, nullptr)) {}

Runtime::Runtime(int& argc, char**& argv, const RuntimeOptions& options) : Runtime(open(options, &argc, &argv)) {}

Runtime Runtime::open(const RuntimeOptions& options, int* argc, char*** argv) {
  if (!(options.ddp_timeout >= 0)) fail<InputError>("ddp_timeout: must be 0 or more, not {}", options.ddp_timeout);
  const std::shared_ptr<MpiCommunicator> ranks =
      join_ranks({options.ddp_timeout, options.mpi_communicator, argc, argv});
  std::vector<std::string> warnings;
  Runtime runtime =
      ranks ? open_among(ranks, options, warnings) : Runtime(open_device(find_gpu(options, 0), options, warnings));
  runtime.warnings_ = std::move(warnings);
  return runtime;
}

Runtime::Runtime(Device device) : Runtime(std::move(device), make_single_process()) {}

Runtime::Runtime(Device device, std::shared_ptr<Communicator> communicator)
    : device_(std::move(device)), communicator_(std::move(communicator)) {}

int Runtime::rank() const { return communicator_->rank(); }

int Runtime::world_size() const { return communicator_->size(); }

double Runtime::sum(double value) const {
  const std::vector<double> values = communicator_->all_gather_value("summing a value", value);
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace fp8train
