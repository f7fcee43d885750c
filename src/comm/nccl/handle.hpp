// One NCCL communicator, in the mode where no call blocks: only then may its watchdog abort it.
#pragma once

#include <nccl.h>

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "backend/cuda/libraries.hpp"
#include "backend/cuda/stream.hpp"
#include "comm/mpi_communicator.hpp"

namespace fp8train::nccl {

/// Making one loads the library.
struct Api {
  cuda::Library library{"NCCL", "libnccl.so." + std::to_string(NCCL_MAJOR)};
// NOLINTBEGIN(bugprone-macro-parentheses): `member` is a declarator.
#define FP8TRAIN_MEMBER(member, name) \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(cuda::find_function(library, #name))
  // NOLINTEND(bugprone-macro-parentheses)
  FP8TRAIN_MEMBER(version, ncclGetVersion);
  FP8TRAIN_MEMBER(error_text, ncclGetErrorString);
  FP8TRAIN_MEMBER(last_error, ncclGetLastError);
  FP8TRAIN_MEMBER(unique_id, ncclGetUniqueId);
  FP8TRAIN_MEMBER(create, ncclCommInitRankConfig);
  FP8TRAIN_MEMBER(state, ncclCommGetAsyncError);
  FP8TRAIN_MEMBER(finalize, ncclCommFinalize);
  FP8TRAIN_MEMBER(destroy, ncclCommDestroy);
  FP8TRAIN_MEMBER(abort, ncclCommAbort);
  FP8TRAIN_MEMBER(group_start, ncclGroupStart);
  FP8TRAIN_MEMBER(group_end, ncclGroupEnd);
  FP8TRAIN_MEMBER(send, ncclSend);
  FP8TRAIN_MEMBER(receive, ncclRecv);
  FP8TRAIN_MEMBER(broadcast, ncclBroadcast);
  FP8TRAIN_MEMBER(all_reduce, ncclAllReduce);
#undef FP8TRAIN_MEMBER
};

class Handle {
 public:
  /// Calls NCCL, and passes each result to require().
  using Calls = std::function<void(const Api& api, ncclComm_t comm)>;

  /// Collective, on the current GPU. `ranks` must outlive it.
  explicit Handle(MpiCommunicator& ranks);
  /// Its work must have finished.
  ~Handle();

  /// "NCCL 2.28.9".
  std::string description() const;

  /// Makes the calls as one group, and returns once they are in their stream.
  void queue(const Calls& calls, const Wait& wait);
  /// Throws Error unless the result is success, or is yet to come.
  void require(ncclResult_t result) const;

  // ---- For any thread.

  /// Whether NCCL is still busy with the last call. Throws Error if it has failed since, or has been aborted.
  bool is_busy();
  /// Ends the kernels that wait for other ranks, and leaves their results undefined.
  void abort();

 private:
  void settle(const Wait& wait);
  bool finalize() noexcept;

  MpiCommunicator& ranks_;
  Api api_;
  std::mutex mutex_;
  ncclComm_t comm_ = nullptr;
};

struct Call {
  std::int64_t number = 0;
  std::string_view purpose;
  cuda::Event reached = cuda::make_event();  ///< In the compute stream: the work before it is done.
  cuda::Event done = cuda::make_event();     ///< In NCCL's stream.
};

/// NCCL has no time-out, and behind one of its kernels the host can block in almost any call of CUDA. So a thread of
/// its own follows the calls through the stream, and ends one that can never finish.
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
