// Who the ranks are, how far each has come, and which have left. It turns a wait that would never end into an error
// that names the rank at fault.
#pragma once

#include <mpi.h>

#include <atomic>
#include <cstdint>
#include <limits>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "comm/waiting.hpp"

namespace fp8train::mpi {

/// Throws Error unless `status` is success. `action` completes "could not ...".
void require(int status, std::string_view action);

/// What a rank tells the others as it leaves.
struct Departure {
  std::int64_t calls = 0;  ///< How many it had begun.
  int status = 0;
  std::string error;
  bool gave_up = false;  ///< Its error is only that a wait failed.
};

/// Safe to share between threads, as far as MPI is.
class RankMonitor {
 public:
  /// Its control messages have this tag, beside the data.
  static constexpr int kTag = 1;

  /// Collective.
  explicit RankMonitor(MPI_Comm comm);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(hosts_.size()); }
  /// For each rank, the first one on its node.
  const std::vector<int>& node_labels() const { return node_labels_; }
  std::string name_of(int rank) const;
  /// "rank 1 (a), rank 2 (a), rank 5 (b) and 9 more".
  std::string names_of(const std::vector<int>& ranks) const;

  /// These are MpiCommunicator's.
  std::int64_t begin_call();
  void report_unreached(std::optional<std::int64_t> call) { reached_limit_ = call.value_or(kNoLimit) - 1; }
  void give_up(const std::string& reason);
  bool has_given_up() const;
  void throw_if_given_up() const;

  /// Receives the other ranks' control messages, and answers their pings.
  void listen();
  /// Gives up and throws if the wait can never end, or has timed out. Unless it may use MPI, it cannot tell who is
  /// missing.
  void check(const Wait& wait, Seconds timeout, bool may_use_mpi = true);

  /// Tells the others.
  void leave(int status, std::string error);
  /// By rank, as far as this one has heard.
  std::vector<std::optional<Departure>> departures() const;
  /// Whether all have left, and every message of this rank's is on its way.
  bool all_left() const;
  /// Whether all have left after equally many calls.
  bool left_in_step() const;
  /// The memory of the messages that MPI has yet to send.
  std::shared_ptr<void> outbox() const { return outbox_; }

 private:
  static constexpr std::int64_t kNoLimit = std::numeric_limits<std::int64_t>::max();

  enum class Kind : std::int32_t { Ping, Answer, Leaving, GivingUp };

  /// The start of a message; any text follows.
  struct Header {
    Kind kind = Kind::Ping;
    std::int32_t status = 0;
    std::int64_t calls = 0;
  };

  struct Outgoing {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void send(int to, const Header& header, const std::string& text = "");
  void send_to_all(const Header& header, const std::string& text = "");
  void take(int from, const std::string& message);
  void give_up_if_a_rank_left(const Wait& wait);
  /// Pings all ranks, and returns the ranks that hold up `call`.
  std::vector<int> find_missing(std::int64_t call);

  MPI_Comm comm_;
  int rank_ = 0;
  std::vector<std::string> hosts_;
  std::vector<int> node_labels_;
  std::atomic<std::int64_t> calls_ = 0;
  std::atomic<std::int64_t> reached_limit_ = kNoLimit;

  mutable std::mutex mutex_;
  std::shared_ptr<std::list<Outgoing>> outbox_ = std::make_shared<std::list<Outgoing>>();
  std::vector<std::optional<std::int64_t>> answers_;  ///< The last call that each rank has come to.
  std::vector<std::optional<Departure>> departures_;
  std::string failure_;
};

}  // namespace fp8train::mpi
