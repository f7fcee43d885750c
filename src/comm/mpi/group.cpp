#include "comm/mpi/group.hpp"

#include <algorithm>
#include <utility>

#include "core/check.hpp"

namespace fp8train::mpi {
namespace {

constexpr int kDataTag = RankMonitor::kTag + 1;
/// Messages with one tag pair up in order, and a relay starts at no fixed place among the other messages.
constexpr int kRelayTag = kDataTag + 1;
/// MPI counts in ints. Pieces this small also show a waiting rank that a long message is moving.
constexpr std::size_t kPieceBytes = std::size_t{4} << 20;

constexpr Seconds kBusyInterval{500e-6};
constexpr Seconds kIdleInterval{50e-3};
/// A wait that is shorter than this does not look for messages.
constexpr Seconds kCheckAfter{1e-3};

MPI_Comm duplicate(MPI_Comm parent) {
  MPI_Comm comm = MPI_COMM_NULL;
  require(MPI_Comm_dup(parent, &comm), "duplicate the communicator");
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  return comm;
}

bool allows_threads() {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  return level == MPI_THREAD_MULTIPLE;
}

/// `start` is MPI_Isend or MPI_Irecv.
void start_pieces(auto start, std::span<const PeerBytes> buffers, int tag, MPI_Comm comm,
                  std::vector<MPI_Request>& requests) {
  for (const auto& [rank, bytes] : buffers) {
    for (std::size_t done = 0; done < bytes.size(); done += kPieceBytes) {
      const int count = static_cast<int>(std::min(kPieceBytes, bytes.size() - done));
      require(start(&bytes[done], count, MPI_BYTE, rank, tag, comm, &requests.emplace_back(MPI_REQUEST_NULL)),
              "start a transfer");
    }
  }
}

void start_hop(const Hop& hop, int tag, MPI_Comm comm, std::vector<MPI_Request>& requests) {
  start_pieces(MPI_Irecv, hop.receives, tag, comm, requests);
  start_pieces(MPI_Isend, hop.sends, tag, comm, requests);
}

}  // namespace

Group::Group(MPI_Comm parent) : comm_(duplicate(parent)), threaded_(allows_threads()), monitor_(comm_) {
  // A host program may end MPI while its Runtime lives. MPI_Finalize begins by deleting MPI_COMM_SELF's attributes.
  require(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &finalize_key_, nullptr), "create a key");
  require(MPI_Comm_set_attr(MPI_COMM_SELF, finalize_key_, this), "set an attribute");
  if (threaded_) poller_.emplace([this] { return poll_in_background(); });
}

Group::~Group() {
  if (closed_) return;
  MPI_Comm_delete_attr(MPI_COMM_SELF, finalize_key_);
  MPI_Comm_free_keyval(&finalize_key_);
}

int Group::on_finalize(MPI_Comm /*comm*/, int /*key*/, void* group, void* /*unused*/) {
  static_cast<Group*>(group)->close();
  return MPI_SUCCESS;
}

void Group::close() noexcept {
  closed_ = true;
  if (left_ || leave(0, "", kGrace)) {
    MPI_Comm_free(&comm_);
    return;
  }
  // MPI may yet touch the memory, and a message that comes late must not reach a new communicator with this one's
  // number.
  static auto* const abandoned = new std::vector<std::shared_ptr<void>>;  // NOLINT(bugprone-unhandled-exception-at-new)
  abandoned->insert(abandoned->end(), batches_.begin(), batches_.end());
  abandoned->push_back(monitor_.outbox());
}

std::int64_t Group::begin_call() {
  if (left_) fail<UsageError>("this rank has left the job, or MPI has ended");
  return monitor_.begin_call();
}

/// Memory is released here and in finish(), never in the background, so that the pool's peak is repeatable.
std::shared_ptr<Batch> Group::add_batch(std::shared_ptr<void> memory) {
  std::erase_if(batches_, [](const auto& batch) { return batch->is_done(); });
  return batches_.emplace_back(std::make_shared<Batch>(std::move(memory)));
}

std::shared_ptr<Batch> Group::start_exchange(const Hop& first, std::optional<Hop> relay, std::shared_ptr<void> memory) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Batch> batch = add_batch(std::move(memory));
  start_hop(first, kDataTag, comm_, batch->requests);
  batch->relay = std::move(relay);
  since_progress_ = {};
  return batch;
}

std::shared_ptr<Batch> Group::start_all_gather(std::span<std::byte> all, std::shared_ptr<void> memory) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Batch> batch = add_batch(std::move(memory));
  require(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all.data(), static_cast<int>(all.size() / monitor_.size()),
                         MPI_BYTE, comm_, &batch->requests.emplace_back(MPI_REQUEST_NULL)),
          "start an all-gather");
  since_progress_ = {};
  return batch;
}

void Group::advance_in_background() {
  if (poller_) poller_->wake();
}

void Group::advance(Batch& batch) {
  if (batch.requests.empty()) return;
  int finished = 0;
  std::vector<int> indices(batch.requests.size());
  std::vector<MPI_Status> statuses(batch.requests.size());
  const int status = MPI_Testsome(static_cast<int>(batch.requests.size()), batch.requests.data(), &finished,
                                  indices.data(), statuses.data());
  for (int i = 0; status == MPI_ERR_IN_STATUS && i < finished; ++i) {
    require(statuses[i].MPI_ERROR, "finish a transfer");
  }
  require(status, "finish a transfer");
  if (std::erase(batch.requests, MPI_REQUEST_NULL) > 0) since_progress_ = {};
}

// In the order of the calls, as on all ranks. After a failure, what has arrived may be wrong.
void Group::start_relays() {
  for (const std::shared_ptr<Batch>& batch : batches_) {
    std::optional<Hop>& relay = batch->relay;
    if (!relay) continue;
    advance(*batch);
    if (!batch->requests.empty() || monitor_.has_given_up()) return;
    start_hop(*relay, kRelayTag, comm_, batch->requests);
    relay.reset();
  }
}

bool Group::advance_all() {
  const std::lock_guard lock(mutex_);
  start_relays();
  for (const std::shared_ptr<Batch>& batch : batches_) advance(*batch);
  return std::ranges::any_of(batches_, [](const auto& batch) { return !batch->is_done(); });
}

Seconds Group::poll_in_background() try {
  monitor_.listen();
  return advance_all() ? kBusyInterval : kIdleInterval;
} catch (const std::exception& error) {
  monitor_.give_up(error.what());
  return kIdleInterval;
}

void Group::finish(Batch& batch, const Wait& wait, Seconds timeout) try {
  while (true) {
    std::unique_lock lock(mutex_);
    if (!left_) {
      start_relays();
      advance(batch);
    }
    if (batch.is_done()) break;
    const Seconds idle = std::min(since_progress_.elapsed(), wait.since.elapsed());
    lock.unlock();
    if (left_) fail<UsageError>("this rank has left the job, or MPI has ended");
    if (idle > kCheckAfter) monitor_.check(wait, timeout);
    pause_after(idle);
  }
  monitor_.throw_if_given_up();  // A request that failed in the background is gone too.
  batch.memory.reset();
} catch (const Error& error) {
  monitor_.give_up(error.what());
  throw;
}

bool Group::leave(int status, std::string error, Seconds timeout) try {
  left_ = true;
  poller_.reset();
  if (!error.empty() || monitor_.has_given_up()) timeout = kGrace;
  monitor_.leave(status, std::move(error));
  for (const Stopwatch since; timeout == Seconds::zero() || since.elapsed() < timeout; pause_after(since.elapsed())) {
    monitor_.listen();
    const bool busy = advance_all();
    if (!monitor_.all_left()) continue;
    if (!monitor_.left_in_step()) return false;
    if (!busy) return !monitor_.has_given_up();
  }
  return false;
} catch (const Error& failure) {
  monitor_.give_up(failure.what());
  return false;
}

}  // namespace fp8train::mpi
