#include "comm/nccl/watchdog.hpp"

#include <algorithm>
#include <exception>
#include <utility>

#include "kernels/cuda/status.hpp"

namespace fp8train::nccl {
namespace {

constexpr Seconds kInterval{50e-3};

bool has_passed(const cuda::Event& event) {
  const cudaError_t status = cudaEventQuery(event.get());
  if (status == cudaErrorNotReady) return false;
  cuda::check(status, "finish the queued work");
  return true;
}

}  // namespace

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
