// The library's own copy of an MPI communicator, and what is under way on it. Nothing blocks inside MPI, where no
// time-out could reach it.
#pragma once

#include <mpi.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "comm/mpi/rank_monitor.hpp"
#include "comm/mpi_communicator.hpp"

namespace fp8train::mpi {

/// Bytes to or from a rank.
struct PeerBytes {
  int rank = 0;
  std::span<std::byte> bytes;
};

/// Messages that start together.
struct Hop {
  std::vector<PeerBytes> sends;
  std::vector<PeerBytes> receives;
};

/// Requests that finish together.
struct Batch {
  std::shared_ptr<void> memory;  ///< Keeps what they read and write alive, also when nobody waits for them.
  std::vector<MPI_Request> requests;
  std::optional<Hop> relay;  ///< Yet to start, when the requests have finished.

  bool is_done() const { return requests.empty() && !relay; }
};

class Group {
 public:
  /// How long a rank that has failed waits for the others to leave too.
  static constexpr Seconds kGrace{2};

  /// Collective.
  explicit Group(MPI_Comm parent);
  ~Group();

  RankMonitor& monitor() { return monitor_; }
  /// Whether MPI may be used from several threads. Only then do transfers advance while this rank computes.
  bool is_threaded() const { return threaded_; }

  /// Numbers a collective call. Throws if an earlier one has failed.
  std::int64_t begin_call();

  /// `relay` may send what `first` receives. It starts in the background, or else in finish().
  std::shared_ptr<Batch> start_exchange(const Hop& first, std::optional<Hop> relay, std::shared_ptr<void> memory);
  /// Fills `all`, which has an equal part for each rank, from each rank's own part.
  std::shared_ptr<Batch> start_all_gather(std::span<std::byte> all, std::shared_ptr<void> memory);
  /// Has the batches advance until somebody waits for them.
  void advance_in_background();
  void finish(Batch& batch, const Wait& wait, Seconds timeout);

  /// Tells the others that this rank leaves, and waits for them to do so: for `timeout`, or for kGrace after a
  /// failure. True if all have left after the same calls, and nothing is under way.
  bool leave(int status, std::string error, Seconds timeout);
  bool has_left() const { return left_; }

 private:
  static int on_finalize(MPI_Comm comm, int key, void* group, void* unused);
  void close() noexcept;

  std::shared_ptr<Batch> add_batch(std::shared_ptr<void> memory);
  /// Drops the requests that have finished.
  void advance(Batch& batch);
  /// Starts the relays whose turn has come.
  void start_relays();
  /// Whether any is unfinished.
  bool advance_all();
  Seconds poll_in_background();

  MPI_Comm comm_;
  bool threaded_;
  RankMonitor monitor_;
  int finalize_key_ = MPI_KEYVAL_INVALID;
  std::atomic<bool> left_ = false;
  bool closed_ = false;

  std::mutex mutex_;  ///< For the batches and their requests.
  std::vector<std::shared_ptr<Batch>> batches_;
  Stopwatch since_progress_;
  std::optional<Poller> poller_;
};

/// All ranks of the job. Collective the first time: MPI starts once in a process, unless a host program has started it,
/// and ends with it. Throws InputError if it disagrees with the launcher.
std::shared_ptr<Group> join_world(const JoinOptions& options);

/// Collective. Throws UsageError unless MPI is running.
std::shared_ptr<Group> adopt(MPI_Comm comm);

}  // namespace fp8train::mpi
