#include "comm/mpi/rank_monitor.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/check.hpp"

namespace fp8train::mpi {
namespace {

/// A rank that has not answered a ping by then is frozen or cut off.
constexpr Seconds kTimeToAnswer{2};
constexpr std::size_t kMostNamed = 8;

std::vector<std::string> gather_hosts(MPI_Comm comm) {
  using Name = std::array<char, MPI_MAX_PROCESSOR_NAME>;
  Name mine{};
  int length = 0;
  int size = 0;
  require(MPI_Get_processor_name(mine.data(), &length), "name this host");
  require(MPI_Comm_size(comm, &size), "count the ranks");
  std::vector<Name> names(size);
  require(MPI_Allgather(&mine, sizeof(Name), MPI_BYTE, names.data(), sizeof(Name), MPI_BYTE, comm), "list the hosts");
  std::vector<std::string> hosts;
  hosts.reserve(size);
  for (const Name& name : names) hosts.emplace_back(name.data());
  return hosts;
}

/// Not by host name, which containers on different nodes may share.
std::vector<int> gather_node_labels(MPI_Comm comm, int rank, int size) {
  MPI_Comm node = MPI_COMM_NULL;
  int first = rank;
  require(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node), "find this node's ranks");
  require(MPI_Bcast(&first, 1, MPI_INT, 0, node), "find this node's first rank");
  MPI_Comm_free(&node);
  std::vector<int> labels(size);
  require(MPI_Allgather(&first, 1, MPI_INT, labels.data(), 1, MPI_INT, comm), "list the ranks' nodes");
  return labels;
}

}  // namespace

void require(int status, std::string_view action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail<Error>("MPI could not {}: {}", action, text.data());
}

RankMonitor::RankMonitor(MPI_Comm comm)
    : comm_(comm), hosts_(gather_hosts(comm)), answers_(size()), departures_(size()) {
  require(MPI_Comm_rank(comm, &rank_), "tell this process's rank");
  node_labels_ = gather_node_labels(comm, rank_, size());
}

std::string RankMonitor::name_of(int rank) const { return fmt::format("rank {} ({})", rank, hosts_[rank]); }

std::string RankMonitor::names_of(const std::vector<int>& ranks) const {
  std::string text;
  for (std::size_t i = 0; i < std::min(ranks.size(), kMostNamed); ++i) {
    text += (i == 0 ? "" : i + 1 == ranks.size() ? " and " : ", ") + name_of(ranks[i]);
  }
  return ranks.size() > kMostNamed ? fmt::format("{} and {} more", text, ranks.size() - kMostNamed) : text;
}

std::int64_t RankMonitor::begin_call() {
  throw_if_given_up();
  return ++calls_;
}

void RankMonitor::give_up(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (failure_.empty()) failure_ = reason;
}

bool RankMonitor::has_given_up() const {
  const std::lock_guard lock(mutex_);
  return !failure_.empty();
}

void RankMonitor::throw_if_given_up() const {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw Error(failure_);
}

void RankMonitor::send(int to, const Header& header, const std::string& text) {
  Outgoing& message = outbox_->emplace_back(std::string(reinterpret_cast<const char*>(&header), sizeof header) + text);
  require(MPI_Isend(message.bytes.data(), static_cast<int>(message.bytes.size()), MPI_BYTE, to, kTag, comm_,
                    &message.request),
          "send a message");
}

void RankMonitor::send_to_all(const Header& header, const std::string& text) {
  for (int to = 0; to < size(); ++to) {
    if (to != rank_) send(to, header, text);
  }
}

void RankMonitor::listen() {
  const std::lock_guard lock(mutex_);
  while (true) {
    int found = 0;
    MPI_Status status;
    require(MPI_Iprobe(MPI_ANY_SOURCE, kTag, comm_, &found, &status), "look for messages");
    if (found == 0) break;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    std::string message(bytes, '\0');
    require(MPI_Recv(message.data(), bytes, MPI_BYTE, status.MPI_SOURCE, kTag, comm_, MPI_STATUS_IGNORE),
            "receive a message");
    take(status.MPI_SOURCE, message);
  }
  outbox_->remove_if([](Outgoing& message) {
    int sent = 0;
    require(MPI_Test(&message.request, &sent, MPI_STATUS_IGNORE), "send a message");
    return sent != 0;
  });
}

void RankMonitor::take(int from, const std::string& message) {
  Header header;
  std::memcpy(static_cast<void*>(&header), message.data(), sizeof header);
  switch (header.kind) {
    case Kind::Ping:
      return send(from, {.kind = Kind::Answer, .calls = std::min(calls_.load(), reached_limit_.load())});
    case Kind::Answer:
      answers_[from] = header.calls;
      return;
    case Kind::Leaving:
    case Kind::GivingUp:
      departures_[from] = {header.calls, header.status, message.substr(sizeof header), header.kind == Kind::GivingUp};
      answers_[from] = header.calls;
      return;
  }
}

void RankMonitor::check(const Wait& wait, Seconds timeout, bool may_use_mpi) {
  if (may_use_mpi) listen();
  give_up_if_a_rank_left(wait);
  throw_if_given_up();
  if (timeout == Seconds::zero() || wait.since.elapsed() < timeout) return;

  const std::vector<int> missing = may_use_mpi ? find_missing(wait.call) : std::vector<int>();
  const std::string who = !missing.empty() ? names_of(missing) + " did not come"
                          : may_use_mpi    ? "every rank came, but the bytes did not arrive"
                                           : "a rank did not come";
  give_up(fmt::format("{} within {:g} s, while {}; if that is no hang, raise ddp_timeout", who, timeout.count(),
                      wait.purpose));
  throw_if_given_up();
}

/// Of those that left too soon, the one with the fewest calls went first, and the others because of it.
void RankMonitor::give_up_if_a_rank_left(const Wait& wait) {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) return;
  std::int64_t fewest = wait.call;
  for (int rank = 0; rank < size(); ++rank) {
    const std::optional<Departure>& left = departures_[rank];
    if (!left || left->calls >= fewest) continue;
    fewest = left->calls;
    if (left->error.empty()) {
      failure_ = fmt::format("{} left the job, and the others need it for {}", name_of(rank), wait.purpose);
    } else {
      failure_ = left->gave_up ? left->error : fmt::format("{} failed: {}", name_of(rank), left->error);
    }
  }
}

/// A rank that is behind may only be waiting for one that is further behind, or silent.
std::vector<int> RankMonitor::find_missing(std::int64_t call) {
  std::unique_lock lock(mutex_);
  answers_[rank_] = std::min(calls_.load(), reached_limit_.load());
  send_to_all({.kind = Kind::Ping});
  for (const Stopwatch asked; std::ranges::count(answers_, std::optional<std::int64_t>()) > 0;) {
    if (asked.elapsed() > kTimeToAnswer) break;
    lock.unlock();
    pause_after(asked.elapsed());
    listen();
    lock.lock();
  }
  const std::optional<std::int64_t> least = std::ranges::min(answers_);  // No answer is the least of all.
  std::vector<int> missing;
  for (int rank = 0; rank < size(); ++rank) {
    if (answers_[rank] == least && least < call) missing.push_back(rank);
  }
  return missing;
}

void RankMonitor::leave(int status, std::string error) {
  const std::lock_guard lock(mutex_);
  const bool gave_up = !failure_.empty();
  send_to_all({.kind = gave_up ? Kind::GivingUp : Kind::Leaving, .status = status, .calls = calls_}, error);
  departures_[rank_] = {calls_, status, std::move(error), gave_up};
}

std::vector<std::optional<Departure>> RankMonitor::departures() const {
  const std::lock_guard lock(mutex_);
  return departures_;
}

bool RankMonitor::all_left() const {
  const std::lock_guard lock(mutex_);
  return outbox_->empty() && std::ranges::all_of(departures_, [](const auto& left) { return left.has_value(); });
}

bool RankMonitor::left_in_step() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(departures_, [&](const auto& left) { return left && left->calls == calls_; });
}

}  // namespace fp8train::mpi
