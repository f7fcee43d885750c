// NCCL works in a stream of its own, between two events: it starts behind the compute stream's queued work, and the
// compute stream waits for it before the pool may have its tensors back.
#include <algorithm>
#include <set>
#include <utility>

#include "comm/nccl/handle.hpp"
#include "comm/nccl_communicator.hpp"
#include "core/check.hpp"
#include "kernels/cuda/status.hpp"

namespace fp8train {
namespace nccl {
namespace {

/// The tensors that are not empty.
std::vector<Message> to_move(std::span<const Message> messages, const Device& gpu) {
  std::vector<Message> kept;
  for (const Message& message : messages) {
    if (message.tensor.numel() == 0) continue;
    if (message.tensor.device() != gpu) fail<UsageError>("a tensor for another rank is not on this rank's GPU");
    kept.push_back(message);
  }
  return kept;
}

/// Messages that start together.
struct Hop {
  std::vector<Message> sends;
  std::vector<Message> receives;
};

class NcclTransfer final : public Transfer {
 public:
  /// Without a call there is nothing to wait for.
  NcclTransfer(std::shared_ptr<const Communicator> owner, cuda::Stream& compute, std::shared_ptr<const Call> call,
               std::vector<Message> messages)
      : owner_(std::move(owner)), compute_(compute), call_(std::move(call)), messages_(std::move(messages)) {}

  /// A failure here shows again at the next call that can report it.
  ~NcclTransfer() override { hold_back_compute(); }

  void wait() override {
    cuda::check(hold_back_compute(), "wait for a transfer");
    messages_.clear();
  }

 private:
  cudaError_t hold_back_compute() {
    const std::shared_ptr<const Call> call = std::move(call_);
    return call ? cudaStreamWaitEvent(compute_.get(), call->done.get(), cudaEventWaitDefault) : cudaSuccess;
  }

  std::shared_ptr<const Communicator> owner_;  ///< Its watchdog ends the wait if a rank never comes.
  cuda::Stream& compute_;
  std::shared_ptr<const Call> call_;
  std::vector<Message> messages_;
};

/// Its GPU must be the current one when it is made.
class NcclCommunicator final : public Communicator, public std::enable_shared_from_this<NcclCommunicator> {
 public:
  NcclCommunicator(std::shared_ptr<MpiCommunicator> ranks, Device gpu)
      : ranks_(std::move(ranks)), gpu_(std::move(gpu)), handle_(*ranks_), watchdog_(*ranks_, handle_, compute_) {}

  ~NcclCommunicator() override {
    cudaSetDevice(compute_.gpu());
    cudaStreamSynchronize(stream_.get());
    ranks_->report_unreached(std::nullopt);
  }

  int rank() const override { return ranks_->rank(); }
  int size() const override { return ranks_->size(); }
  const Subgroups& subgroups() const override { return ranks_->subgroups(); }
  std::string description() const override { return handle_.description() + " and " + ranks_->description(); }

  std::vector<std::string> all_gather(std::string_view purpose, std::string_view bytes) override {
    return ranks_->all_gather(purpose, bytes);
  }

  /// Collective. NCCL takes memory for a connection at its first use, which should not be the middle of a backward
  /// pass. Training needs none but those of the subgroups' trees.
  void connect() {
    const Tensor words = Tensor::zeros(gpu_, {std::int64_t{size()}}, DType::F32);
    std::vector<Message> sends;
    std::vector<Message> receives;
    std::set<int> peers;
    for (int root = 0; root < size(); ++root) {
      const auto& [parent, children] = subgroups().tree_of(root);
      if (root != rank()) peers.insert(parent);
      peers.insert(children.begin(), children.end());
    }
    for (const int peer : peers) {
      sends.push_back({peer, words.slice(rank(), rank() + 1)});
      receives.push_back({peer, words.slice(peer, peer + 1)});
    }
    start_all_to_all(sends, receives)->wait();
    start_all_gather({{{0, words}}})->wait();
    run_all_reduce_max(words);
    compute_.synchronize();
  }

 private:
  std::unique_ptr<Transfer> start_all_to_all(std::span<const Message> sends,
                                             std::span<const Message> receives) override {
    const Hop hop{to_move(sends, gpu_), to_move(receives, gpu_)};
    std::vector<Message> all = hop.sends;
    all.insert(all.end(), hop.receives.begin(), hop.receives.end());
    return start(kExchanging, all, {calls_of(hop)});
  }

  /// `hop` must outlive them.
  Handle::Calls calls_of(const Hop& hop) {
    return [this, &hop](const Api& api, ncclComm_t comm) {
      for (const auto& [peer, tensor] : hop.sends)
        handle_.require(api.send(tensor.data(), tensor.nbytes(), ncclUint8, peer, comm, stream_.get()));
      for (const auto& [peer, tensor] : hop.receives)
        handle_.require(api.receive(tensor.data(), tensor.nbytes(), ncclUint8, peer, comm, stream_.get()));
    };
  }

  /// The stream runs the second group behind the first, so that one can pass on what has arrived.
  std::unique_ptr<Transfer> start_relayed_gather(const std::vector<Message>& pieces) {
    Hop first;
    Hop relay;
    for (const auto& [owner, tensor] : pieces) {
      const auto& [parent, children] = subgroups().tree_of(owner);
      if (owner != rank()) (parent == owner ? first : relay).receives.push_back({parent, tensor});
      for (const int child : children) (owner == rank() ? first : relay).sends.push_back({child, tensor});
    }
    return start(kGathering, pieces, {calls_of(first), calls_of(relay)});
  }

  /// Not ncclAllGather, which needs equal pieces.
  std::unique_ptr<Transfer> start_all_gather(std::span<const Message> pieces) override {
    const std::vector<Message> all = to_move(pieces, gpu_);
    if (subgroups().has_relays()) return start_relayed_gather(all);
    const auto broadcasts = [&](const Api& api, ncclComm_t comm) {
      for (const auto& [owner, tensor] : all) {
        handle_.require(
            api.broadcast(tensor.data(), tensor.data(), tensor.nbytes(), ncclUint8, owner, comm, stream_.get()));
      }
    };
    return start(kGathering, all, {broadcasts});
  }

  /// As integers, because NCCL's maximum of floats drops NaN.
  void run_all_reduce_max(const Tensor& magnitudes) override {
    const auto maximize = [&](const Api& api, ncclComm_t comm) {
      void* data = magnitudes.data();
      handle_.require(api.all_reduce(data, data, magnitudes.numel(), ncclUint32, ncclMax, comm, stream_.get()));
    };
    start(kMaximizing, to_move({{{rank(), magnitudes}}}, gpu_), {maximize})->wait();
  }

  std::unique_ptr<Transfer> start(std::string_view purpose, const std::vector<Message>& messages,
                                  std::initializer_list<Handle::Calls> groups) {
    const Wait wait{ranks_->begin_call(), purpose};
    return std::make_unique<NcclTransfer>(shared_from_this(), compute_,
                                          messages.empty() ? nullptr : queue(wait, groups), messages);
  }

  std::shared_ptr<const Call> queue(const Wait& wait, std::initializer_list<Handle::Calls> groups) try {
    compute_.select_gpu();
    auto call = std::make_shared<const Call>(wait.call, wait.purpose);
    cuda::check(cudaEventRecord(call->reached.get(), compute_.get()), "record an event");
    cuda::check(cudaStreamWaitEvent(stream_.get(), call->reached.get(), cudaEventWaitDefault), "wait for an event");
    for (const Handle::Calls& calls : groups) handle_.queue(calls, wait);
    cuda::check(cudaEventRecord(call->done.get(), stream_.get()), "record an event");
    watchdog_.watch(call);
    return call;
  } catch (const Error& error) {
    throw Error(watchdog_.give_up(error.what()));
  }

  std::shared_ptr<MpiCommunicator> ranks_;
  Device gpu_;
  cuda::Stream& compute_ = cuda::stream_of(gpu_);
  cuda::OwnedStream stream_ = cuda::make_stream(cuda::kHighestPriority);  ///< Other ranks wait for its kernels.
  Handle handle_;
  Watchdog watchdog_;
};

}  // namespace
}  // namespace nccl

std::shared_ptr<Communicator> make_nccl_communicator(std::shared_ptr<MpiCommunicator> ranks, const Device& gpu) {
  cuda::stream_of(gpu).select_gpu();
  const auto communicator = std::make_shared<nccl::NcclCommunicator>(std::move(ranks), gpu);
  communicator->connect();
  return communicator;
}

std::optional<std::string> nccl_build_version() { return fmt::format("{}.{}.{}", NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH); }

}  // namespace fp8train
