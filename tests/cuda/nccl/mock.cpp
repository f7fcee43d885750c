// NCCL's functions, for ranks that are all of MPI_COMM_WORLD and have an emulated Machine each. Like NCCL without
// blocking, it puts a group into its stream only some time after ncclGroupEnd. The group then runs when the Machine's
// timing says, or when another rank cannot go on without it.
#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <memory>
#include <random>
#include <utility>

#include "comm/waiting.hpp"
#include "emulator/computer.hpp"
#include "nccl/group.hpp"

using namespace fp8train;
using namespace fp8train::emulator;

struct ncclComm {  // NOLINT(readability-identifier-naming): NCCL's name.
  std::shared_ptr<NcclLink> link = std::make_shared<NcclLink>();
  int polls_until_done = 0;  ///< Above 0 while the last call is in progress.
  std::vector<NcclCall> group;
  cudaStream_t stream = nullptr;
  bool finalized = false;

  std::mutex mutex;
  std::deque<cudaEvent_t> unfinished;  ///< One behind each queued group.
  std::optional<Poller> helper;
};

namespace {

constexpr int kPollsPerCall = 2;

thread_local int group_depth = 0;
thread_local ncclComm* group_comm = nullptr;
thread_local ncclResult_t group_result = ncclSuccess;
thread_local std::string last_reason;

ncclResult_t refuse_call(ncclResult_t result, std::string reason) {
  last_reason = std::move(reason);
  if (group_depth > 0) group_result = result;
  return result;
}

/// The event behind the first group that has yet to run, or null.
cudaEvent_t next_unfinished(ncclComm& comm) {
  const std::lock_guard lock(comm.mutex);
  while (!comm.unfinished.empty() && cudaEventQuery(comm.unfinished.front()) != cudaErrorNotReady) {
    comm.unfinished.pop_front();
  }
  return comm.unfinished.empty() ? nullptr : comm.unfinished.front();
}

/// A GPU works on while its host waits for other ranks, and an emulated one needs a thread for that.
Seconds help(ncclComm& comm) {
  constexpr Seconds kInterval{1e-3};
  cudaEvent_t next = is_awaited(*comm.link) ? next_unfinished(comm) : nullptr;
  if (next == nullptr) return kInterval;
  cudaEventSynchronize(next);
  return Seconds::zero();
}

ncclResult_t queue_group(ncclComm& comm) {
  const auto work = [link = comm.link, group = std::exchange(comm.group, {})] { run_group(*link, group); };
  cudaEvent_t event = nullptr;
  cudaError_t status = enqueue(comm.stream, "NCCL", work);
  if (status == cudaSuccess) status = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  if (status == cudaSuccess) status = cudaEventRecord(event, comm.stream);
  if (status != cudaSuccess) return refuse_call(ncclUnhandledCudaError, cudaGetErrorString(status));
  const std::lock_guard lock(comm.mutex);
  comm.unfinished.push_back(event);
  return ncclSuccess;
}

ncclResult_t add_call(ncclComm* comm, cudaStream_t stream, const NcclCall& call) {
  if (group_depth == 0) return refuse_call(ncclInvalidUsage, "outside a group, sends and receives can deadlock");
  if (comm->polls_until_done > 0) return refuse_call(ncclInvalidUsage, "the last call is still in progress");
  if (comm->finalized) return refuse_call(ncclInvalidUsage, "the communicator is finalized");
  if (group_comm != nullptr && (group_comm != comm || comm->stream != stream)) {
    return refuse_call(ncclInvalidUsage, "the mock lacks groups of several communicators or streams");
  }
  group_comm = comm;
  comm->stream = stream;
  comm->group.push_back(call);
  return ncclSuccess;
}

template <class Byte, class Void>
std::span<Byte> bytes_at(Void* address, std::size_t count, ncclDataType_t type) {
  if (type != ncclUint8 && type != ncclUint32) std::abort();  // The mock lacks the others.
  return {static_cast<Byte*>(address), count * (type == ncclUint32 ? sizeof(std::uint32_t) : 1)};
}

/// Empty if all ranks have the same id, and a GPU each.
std::string disagreement(const NcclLink& link, const ncclUniqueId& id) {
  struct Member {
    ncclUniqueId id;
    std::array<int, 2> gpu;
  };
  const Member mine{id, {current_gpu().serial, current_ordinal()}};
  std::vector<Member> all(link.size);
  MPI_Allgather(&mine, sizeof mine, MPI_BYTE, all.data(), sizeof mine, MPI_BYTE, link.comm);
  for (const Member& member : all) {
    if (!std::ranges::equal(member.id.internal, id.internal) || id.internal[0] == 0) return "the ranks lack one id";
    if (std::ranges::count(all, member.gpu, &Member::gpu) > 1) return "Duplicate GPU detected";
  }
  return {};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): NCCL's names.

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) { return result == ncclInvalidUsage ? "invalid usage" : "error"; }

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_reason.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string text = std::to_string(std::random_device()());
  *id = {};
  text.copy(id->internal, text.size());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  if (config->blocking != 0) return refuse_call(ncclInvalidUsage, "a blocking communicator cannot be aborted safely");
  auto comm = std::make_unique<ncclComm>();
  NcclLink& link = *comm->link;
  MPI_Comm_dup(MPI_COMM_WORLD, &link.comm);  // Never freed, so that no letter of an aborted group reaches another.
  MPI_Comm_rank(link.comm, &link.rank);
  MPI_Comm_size(link.comm, &link.size);
  if (rank != link.rank || size != link.size) return refuse_call(ncclInvalidArgument, "the ranks are not the world's");
  if (std::string reason = disagreement(link, id); !reason.empty()) return refuse_call(ncclInvalidUsage, reason);
  comm->polls_until_done = kPollsPerCall;
  comm->helper.emplace([&helped = *comm] { return help(helped); });
  *result = comm.release();
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const bool advances = comm->polls_until_done > 0 && is_host_thread();
  if (advances) --comm->polls_until_done;
  const bool finishes = advances && comm->polls_until_done == 0;
  *state = comm->polls_until_done > 0 ? ncclInProgress : ncclSuccess;
  if (finishes && !comm->group.empty()) *state = queue_group(*comm);
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  comm->finalized = true;
  comm->polls_until_done = kPollsPerCall;
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  // Nobody could report a result from here.
  if (!comm->finalized || comm->polls_until_done > 0 || next_unfinished(*comm) != nullptr) std::abort();
  return ncclCommAbort(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->link->aborted = true;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return refuse_call(ncclInvalidUsage, "no group has been started");
  if (--group_depth > 0) return ncclSuccess;
  ncclComm* comm = std::exchange(group_comm, nullptr);
  ncclResult_t result = std::exchange(group_result, ncclSuccess);
  if (comm == nullptr) return result;
  if (std::string rule = broken_rule(*comm->link, comm->group); !rule.empty()) {
    result = refuse_call(ncclInvalidArgument, std::move(rule));
  }
  if (result != ncclSuccess) {
    comm->group.clear();
    return result;
  }
  comm->polls_until_done = kPollsPerCall;
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_call(comm, stream, {NcclCall::Kind::Send, peer, bytes_at<const std::byte>(data, count, type), {}});
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return add_call(comm, stream, {NcclCall::Kind::Receive, peer, {}, bytes_at<std::byte>(data, count, type)});
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return add_call(
      comm, stream,
      {NcclCall::Kind::Broadcast, root, bytes_at<const std::byte>(in, root == comm->link->rank ? count : 0, type),
       bytes_at<std::byte>(out, count, type)});
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclUint32 || operation != ncclMax) {
    return refuse_call(ncclInvalidArgument, "NCCL's sums round at every hop, and its maximum of floats drops NaN");
  }
  return add_call(comm, stream,
                  {NcclCall::Kind::MaxOfUint32, 0, bytes_at<const std::byte>(in, count, type),
                   bytes_at<std::byte>(out, count, type)});
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
