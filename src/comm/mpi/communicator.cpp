#include <algorithm>
#include <array>
#include <utility>

#include "comm/job.hpp"
#include "comm/mpi/group.hpp"
#include "core/check.hpp"
#include "core/tensor_impl.hpp"

namespace fp8train {
namespace mpi {
namespace {

/// Tensors as MPI sees them: in place, or else as copies in host memory.
class HostBuffers {
 public:
  std::span<std::byte> to_send(const Tensor& tensor) {
    if (is_on_host(tensor)) return hold(tensor);
    std::vector<std::byte>& copy = outgoing_.emplace_back(tensor.nbytes());
    download(tensor, copy.data());
    return copy;
  }

  std::span<std::byte> to_receive(const Tensor& tensor) {
    return is_on_host(tensor) ? hold(tensor) : incoming_.emplace_back(tensor, tensor.nbytes()).second;
  }

  void deliver() const {
    for (const auto& [tensor, copy] : incoming_) upload(tensor, copy.data());
  }

  /// MPI needs only the copies.
  void release_destinations() {
    for (auto& [tensor, copy] : incoming_) tensor = {};
  }

 private:
  static bool is_on_host(const Tensor& tensor) { return tensor.device().name() == "cpu"; }

  std::span<std::byte> hold(const Tensor& tensor) {
    held_.push_back(tensor);
    return {tensor.data<std::byte>(), static_cast<std::size_t>(tensor.nbytes())};
  }

  std::vector<Tensor> held_;
  std::vector<std::vector<std::byte>> outgoing_;
  std::vector<std::pair<Tensor, std::vector<std::byte>>> incoming_;
};

struct Exchange {
  std::shared_ptr<HostBuffers> buffers = std::make_shared<HostBuffers>();
  Hop first;
  std::optional<Hop> relay;
};

class MpiTransfer final : public Transfer {
 public:
  MpiTransfer(std::shared_ptr<Group> group, Exchange exchange, std::string_view purpose, Seconds timeout)
      : group_(std::move(group)),
        buffers_(std::move(exchange.buffers)),
        call_(group_->begin_call()),
        purpose_(purpose),
        timeout_(timeout),
        batch_(group_->start_exchange(exchange.first, std::move(exchange.relay), buffers_)) {
    group_->advance_in_background();
  }

  ~MpiTransfer() override {
    if (buffers_) buffers_->release_destinations();
  }

  void wait() override {
    if (!buffers_) return;
    group_->finish(*batch_, {call_, purpose_}, timeout_);
    std::exchange(buffers_, nullptr)->deliver();
  }

 private:
  std::shared_ptr<Group> group_;
  std::shared_ptr<HostBuffers> buffers_;
  std::int64_t call_;
  std::string_view purpose_;
  Seconds timeout_;
  std::shared_ptr<Batch> batch_;
};

/// The start of a rank's text in an all-gather. Most texts fit, and take one round.
struct TextHead {
  std::size_t length = 0;
  std::array<char, 248> text{};
};

class GroupCommunicator final : public MpiCommunicator {
 public:
  GroupCommunicator(std::shared_ptr<Group> group, const JoinOptions& options)
      : group_(std::move(group)),
        timeout_(options.timeout),
        subgroups_(options.node_labels.empty() ? monitor().node_labels() : options.node_labels, monitor().rank()) {}

  int rank() const override { return monitor().rank(); }
  int size() const override { return monitor().size(); }
  std::string description() const override { return mpi_library().value_or(""); }
  const Subgroups& subgroups() const override { return subgroups_; }
  std::string name_of(int rank) const override { return monitor().name_of(rank); }

  std::int64_t begin_call() override { return group_->begin_call(); }
  void report_unreached(std::optional<std::int64_t> call) override { monitor().report_unreached(call); }
  void check(const Wait& wait) override {
    monitor().check(wait, timeout_, group_->is_threaded() && !group_->has_left());
  }
  void give_up(const std::string& reason) override { monitor().give_up(reason); }

  std::vector<std::string> all_gather(std::string_view purpose, std::string_view bytes) override {
    const std::string prefix = std::string(purpose) + '\0';
    std::vector<std::string> all = gather_texts(purpose, prefix + std::string(bytes));
    const auto purpose_of = [&](int rank) { return std::string_view(all[rank]).substr(0, all[rank].find('\0')); };
    for (int rank = 1; rank < size(); ++rank) {
      if (purpose_of(rank) == purpose_of(0)) continue;
      fail<Error>("the ranks have lost step: {} is {}, while {} is {}; all must make the same calls in the same order",
                  name_of(0), purpose_of(0), name_of(rank), purpose_of(rank));
    }
    for (std::string& text : all) text.erase(0, prefix.size());
    return all;
  }

 private:
  RankMonitor& monitor() const { return group_->monitor(); }

  std::vector<std::string> gather_texts(std::string_view purpose, std::string mine) {
    const Wait wait{begin_call(), purpose};
    const auto heads = std::make_shared<std::vector<TextHead>>(size());
    TextHead& head = (*heads)[rank()];
    head.length = mine.size();
    const std::size_t fits = head.text.size();
    mine.copy(head.text.data(), fits);
    group_->finish(*group_->start_all_gather(std::as_writable_bytes(std::span(*heads)), heads), wait, timeout_);

    const auto texts = std::make_shared<std::vector<std::string>>(size());
    const auto rest_of = [&](int rank) {
      const std::span text((*texts)[rank]);
      return std::as_writable_bytes(text.subspan(std::min(fits, text.size())));
    };
    (*texts)[rank()] = std::move(mine);
    Hop rests;
    for (int step = 1; step < size(); ++step) {
      const int other = (rank() + step) % size();
      const TextHead& theirs = (*heads)[other];
      (*texts)[other].assign(theirs.text.data(), std::min(fits, theirs.length)).resize(theirs.length);
      rests.sends.push_back({other, rest_of(rank())});
      rests.receives.push_back({other, rest_of(other)});
    }
    group_->finish(*group_->start_exchange(rests, std::nullopt, texts), wait, timeout_);
    return std::move(*texts);
  }

  /// Sorted ranks, from the one after this on, so that not all send to the same one first.
  std::vector<int> from_next(std::vector<int> ranks) const {
    std::ranges::rotate(ranks, std::ranges::upper_bound(ranks, rank()));
    return ranks;
  }

  std::unique_ptr<Transfer> start_all_to_all(std::span<const Message> sends,
                                             std::span<const Message> receives) override {
    Exchange exchange;
    for (const auto& [to, tensor] : sends) exchange.first.sends.push_back({to, exchange.buffers->to_send(tensor)});
    for (const auto& [from, tensor] : receives)
      exchange.first.receives.push_back({from, exchange.buffers->to_receive(tensor)});
    return std::make_unique<MpiTransfer>(group_, std::move(exchange), kExchanging, timeout_);
  }

  std::unique_ptr<Transfer> start_all_gather(std::span<const Message> pieces) override {
    Exchange exchange;
    Hop relay;
    for (const auto& [owner, tensor] : pieces) {
      const auto& [parent, children] = subgroups_.tree_of(owner);
      const bool is_mine = owner == rank();
      const std::span<std::byte> bytes =
          is_mine ? exchange.buffers->to_send(tensor) : exchange.buffers->to_receive(tensor);
      if (!is_mine) (parent == owner ? exchange.first : relay).receives.push_back({parent, bytes});
      for (const int child : from_next(children)) (is_mine ? exchange.first : relay).sends.push_back({child, bytes});
    }
    if (subgroups_.has_relays()) exchange.relay = std::move(relay);
    auto transfer = std::make_unique<MpiTransfer>(group_, std::move(exchange), kGathering, timeout_);
    // Without a thread, nothing would pass the pieces on while this rank is in a host program's own call of MPI.
    if (subgroups_.has_relays() && !group_->is_threaded()) transfer->wait();
    return transfer;
  }

  /// As unsigned integers, magnitudes keep their order, and NaN of either sign is above them all.
  void run_all_reduce_max(const Tensor& magnitudes) override {
    std::vector<std::uint32_t> bits(magnitudes.numel());
    download(magnitudes, bits.data());
    for (const std::vector<std::uint32_t>& theirs : all_gather_values<std::uint32_t>(kMaximizing, bits)) {
      if (theirs.size() != bits.size()) fail<UsageError>("the ranks' tensors differ in size, while {}", kMaximizing);
      std::ranges::transform(bits, theirs, bits.begin(), std::ranges::max);
    }
    upload(magnitudes, bits.data());
  }

  std::shared_ptr<Group> group_;
  Seconds timeout_;
  Subgroups subgroups_;
};

}  // namespace
}  // namespace mpi

std::shared_ptr<MpiCommunicator> join_ranks(const JoinOptions& options) {
  if (options.adopted == nullptr && find_launch().size == 1) return nullptr;
  return std::make_shared<mpi::GroupCommunicator>(options.adopted == nullptr
                                                      ? mpi::join_world(options)
                                                      : mpi::adopt(*static_cast<const MPI_Comm*>(options.adopted)),
                                                  options);
}

std::optional<std::string> mpi_library() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string_view version = text.data();
  return std::string(version.substr(0, version.find_first_of(",\n")));
}

}  // namespace fp8train
