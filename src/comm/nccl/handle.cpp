#include "comm/nccl/handle.hpp"

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <optional>
#include <utility>

#include "core/check.hpp"
#include "kernels/cuda/status.hpp"

namespace fp8train::nccl {
namespace {

/// Finalizing waits for the node's other ranks, which may never come.
constexpr Seconds kTimeToFinalize{5};

Api load(Communicator& ranks) {
  std::optional<Api> api;
  ranks.together("loading NCCL", [&] { api.emplace(); });
  return api.value();  // NOLINT(bugprone-unchecked-optional-access): together() threw otherwise.
}

constexpr Seconds kInterval{50e-3};

bool has_passed(const cuda::Event& event) {
  const cudaError_t status = cudaEventQuery(event.get());
  if (status == cudaErrorNotReady) return false;
  cuda::check(status, "finish the queued work");
  return true;
}

}  // namespace

Handle::Handle(MpiCommunicator& ranks) : ranks_(ranks), api_(load(ranks)) {
  constexpr std::string_view kPurpose = "starting NCCL";
  ncclUniqueId id{};
  ranks.together(kPurpose, [&] { require(ranks.rank() == 0 ? api_.unique_id(&id) : ncclSuccess); });
  id = ranks.all_gather_value(kPurpose, id).front();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 17, 0)
  // NCCL's blocks run beside the matmuls, and each takes a multiprocessor and buffers. NCCL_MAX_CTAS overrides this.
  config.maxCTAs = 16;
#endif
  try {
    const Wait wait{ranks.begin_call(), kPurpose};
    require(api_.create(&comm_, ranks.size(), id, ranks.rank(), &config));
    settle(wait);
  } catch (const Error&) {
    abort();
    throw;
  }
}

Handle::~Handle() {
  if (comm_ != nullptr && std::uncaught_exceptions() == 0 && finalize()) {
    api_.destroy(comm_);
  } else {
    abort();
  }
}

bool Handle::finalize() noexcept try {
  require(api_.finalize(comm_));
  for (const Stopwatch since; is_busy(); pause_after(since.elapsed())) {
    if (since.elapsed() > kTimeToFinalize) return false;
  }
  return true;
} catch (const std::exception&) {
  return false;
}

std::string Handle::description() const {
  int version = 0;
  require(api_.version(&version));
  return fmt::format("NCCL {}.{}.{}", version / 10'000, version / 100 % 100, version % 100);
}

void Handle::require(ncclResult_t result) const {
  if (result == ncclSuccess || result == ncclInProgress) return;
  fail<Error>("NCCL failed on {}: {} ({}); NCCL_DEBUG=WARN shows more{}", ranks_.name_of(ranks_.rank()),
              api_.error_text(result), api_.last_error(nullptr),
              std::getenv("SLURM_JOB_ID") != nullptr ? "; under Slurm, srun needs --gpu-bind=none" : "");
}

void Handle::queue(const Calls& calls, const Wait& wait) {
  if (const std::lock_guard lock(mutex_); comm_ != nullptr) {
    require(api_.group_start());
    try {
      calls(api_, comm_);
    } catch (const Error&) {
      api_.group_end();  // A group belongs to the thread, and would swallow its later calls.
      throw;
    }
    require(api_.group_end());
  }
  settle(wait);
}

/// NCCL connects two ranks when they first meet, so this too can wait for another rank.
void Handle::settle(const Wait& wait) {
  while (is_busy()) {
    ranks_.check(wait);
    pause_after(wait.since.elapsed());
  }
}

bool Handle::is_busy() {
  const std::lock_guard lock(mutex_);
  if (comm_ == nullptr) fail<Error>("NCCL has been aborted");
  ncclResult_t state = ncclSuccess;
  require(api_.state(comm_, &state));
  require(state);
  return state == ncclInProgress;
}

void Handle::abort() {
  const std::lock_guard lock(mutex_);
  if (comm_ != nullptr) api_.abort(std::exchange(comm_, nullptr));
}

Watchdog::Watchdog(MpiCommunicator& ranks, Handle& handle, cuda::Stream& compute)
    : ranks_(ranks), handle_(handle), compute_(compute), poller_([this] { return poll(); }) {}

void Watchdog::watch(std::shared_ptr<const Call> call) {
  Calls dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(finished_);
  queued_.push_back(std::move(call));
}

std::string Watchdog::give_up(const std::string& reason) {
  {
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) return failure_;
    failure_ = reason;
    ranks_.give_up(reason);
    compute_.spoil(reason);
  }
  handle_.abort();
  return reason;
}

std::optional<Wait> Watchdog::follow_calls() {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) return std::nullopt;
  if (!queued_.empty()) compute_.select_gpu();
  while (!queued_.empty() && has_passed(queued_.front()->done)) {
    finished_.splice(finished_.end(), queued_, queued_.begin());
  }
  const auto unreached = std::ranges::find_if(queued_, [](const auto& call) { return !has_passed(call->reached); });
  ranks_.report_unreached(unreached == queued_.end() ? std::nullopt : std::optional((*unreached)->number));
  if (unreached == queued_.begin()) return std::nullopt;
  if (const Call& first = *queued_.front(); first.number != running_.call) running_ = {first.number, first.purpose};
  return running_;
}

Seconds Watchdog::poll() {
  try {
    if (const std::optional<Wait> wait = follow_calls()) {
      handle_.is_busy();  // Which throws if the network has failed.
      ranks_.check(*wait);
    }
  } catch (const std::exception& error) {
    give_up(error.what());
  }
  return kInterval;
}

}  // namespace fp8train::nccl
