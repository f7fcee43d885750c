// One NCCL communicator, in the mode where no call blocks: only then may another thread abort it.
#pragma once

#include <nccl.h>

#include <functional>
#include <mutex>
#include <string>

#include "backend/cuda/libraries.hpp"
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

}  // namespace fp8train::nccl
