// NCCL has no time-out, and behind one of its kernels the host can block in almost any call of CUDA. So a thread of
// its own follows the calls through the stream, and ends one that can never finish.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "backend/cuda/stream.hpp"
#include "comm/nccl/handle.hpp"

namespace fp8train::nccl {

struct Call {
  std::int64_t number = 0;
  std::string_view purpose;
  cuda::Event reached = cuda::make_event();  ///< In the compute stream: the work before it is done.
  cuda::Event done = cuda::make_event();     ///< In NCCL's stream.
};

class Watchdog {
 public:
  /// All three must outlive it.
  Watchdog(MpiCommunicator& ranks, Handle& handle, cuda::Stream& compute);

  /// Both its events must have been recorded.
  void watch(std::shared_ptr<const Call> call);

  /// Has the ranks and the device throw from now on, and only then releases the host: what it would read is wrong.
  /// Returns the first reason that was given.
  std::string give_up(const std::string& reason);

 private:
  using Calls = std::list<std::shared_ptr<const Call>>;

  Seconds poll();
  /// The wait of the call that is running on the device, if one is.
  std::optional<Wait> follow_calls();

  MpiCommunicator& ranks_;
  Handle& handle_;
  cuda::Stream& compute_;
  std::mutex mutex_;
  Calls queued_;
  Calls finished_;  ///< For the other thread to drop: destroying an event might block this one.
  Wait running_;
  std::string failure_;
  Poller poller_;
};

}  // namespace fp8train::nccl
