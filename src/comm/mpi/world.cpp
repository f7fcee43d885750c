#include "comm/mpi/group.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "comm/job.hpp"
#include "core/check.hpp"

namespace fp8train {
namespace mpi {
namespace {

constexpr int kFailed = 1;

struct World {
  pid_t starter = 0;  ///< The process that started MPI here, and so must end it. A forked child must not.
  std::shared_ptr<Group> group;
  Seconds timeout{};  ///< The latest Runtime's.
};

/// Never destroyed: it is needed while the process exits.
World& world() {
  static auto* const instance = new World;
  return *instance;
}

bool has_started() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0;
}

bool has_ended() {
  int ended = 0;
  MPI_Finalized(&ended);
  return ended != 0;
}

/// The launcher names the first rank to do this, so those that are not at fault hold back.
[[noreturn]] void kill_job(int status, bool at_fault) {
  std::fflush(nullptr);
  if (!at_fault) std::this_thread::sleep_for(Group::kGrace);
  MPI_Abort(MPI_COMM_WORLD, status == 0 ? kFailed : status);
  std::_Exit(kFailed);
}

/// For a program that does not call end_job(). MPI_Finalize waits for all ranks, so it is only for when all have left.
/// After success there is no time-out: one rank may have much left to do by itself.
void leave_at_exit(int status, void* /*unused*/) {
  if (getpid() != world().starter || has_ended()) return;
  if (const std::shared_ptr<Group>& group = world().group; group && !group->has_left()) {
    const bool at_fault = !group->monitor().has_given_up();
    if (!group->leave(status, "", status == 0 ? Seconds::zero() : Group::kGrace)) {
      kill_job(status, at_fault && status != 0);
    }
  }
  MPI_Finalize();
}

void start_mpi(const JoinOptions& options) {
  int level = 0;
  require(MPI_Init_thread(options.argc, options.argv, MPI_THREAD_MULTIPLE, &level), "start");
  world().starter = getpid();
  on_exit(leave_at_exit, nullptr);
}

struct Verdict {
  int status = 0;
  std::string text;  ///< What this rank is to print, if anything.
};

std::vector<int> ranks_where(const RankMonitor& monitor,
                             const std::function<bool(const std::optional<Departure>&)>& holds) {
  std::vector<int> ranks;
  int rank = 0;
  for (const std::optional<Departure>& left : monitor.departures()) {
    if (holds(left)) ranks.push_back(rank);
    ++rank;
  }
  return ranks;
}

/// The lowest of the ranks that share an error speaks for them. One whose only error is a failed wait speaks if no
/// other can.
Verdict judge(const RankMonitor& monitor, int status, const std::string& error, bool orderly) {
  const auto failed = [&](bool gave_up) {
    return ranks_where(monitor,
                       [&](const auto& left) { return left && !left->error.empty() && left->gave_up == gave_up; });
  };
  const auto status_of = [&](int rank) { return monitor.departures()[rank].value_or(Departure()).status; };
  const auto is_first_of = [&](const std::vector<int>& ranks) {
    return !ranks.empty() && ranks.front() == monitor.rank();
  };

  if (const std::vector<int> causes = failed(false); !causes.empty()) {
    const std::vector<int> sharers =
        ranks_where(monitor, [&](const auto& left) { return left && !left->gave_up && left->error == error; });
    if (error.empty() || !is_first_of(sharers)) return {status_of(causes.front())};
    const bool on_all = std::ssize(sharers) == monitor.size();
    return {status_of(causes.front()), on_all ? error : fmt::format("{}: {}", monitor.names_of(sharers), error)};
  }
  if (const std::vector<int> waiters = failed(true); !waiters.empty()) {
    return {status_of(waiters.front()), is_first_of(waiters) ? error : ""};
  }
  if (orderly) return {status};
  if (!is_first_of(ranks_where(monitor, [](const auto& left) { return left.has_value(); }))) return {kFailed};
  const std::vector<int> absent = ranks_where(monitor, [](const auto& left) { return !left; });
  return {kFailed, absent.empty()
                       ? "the ranks did not finish together"
                       : monitor.names_of(absent) + " did not come to the end of the job within ddp_timeout"};
}

/// Null if there is no other rank to tell.
std::shared_ptr<Group> world_to_leave() try {
  if (find_launch().size == 1) return nullptr;
  return world().group ? world().group : join_world({});
} catch (const Error&) {
  return nullptr;
}

}  // namespace

std::shared_ptr<Group> join_world(const JoinOptions& options) {
  if (has_ended()) fail<UsageError>("MPI has ended in this process, and cannot start again");
  if (!has_started()) start_mpi(options);
  int size = 0;
  require(MPI_Comm_size(MPI_COMM_WORLD, &size), "count the ranks");
  if (const Launch launch = find_launch(); size != launch.size) {
    fail<InputError>(
        "the launcher started {} ranks ({}), but MPI joins {}; use the mpirun of this build's MPI, {}, or "
        "srun --mpi=pmix",
        launch.size, launch.variable, size, mpi_library().value_or(""));
  }
  if (!world().group) world().group = std::make_shared<Group>(MPI_COMM_WORLD);
  world().timeout = Seconds(options.timeout);
  return world().group;
}

std::shared_ptr<Group> adopt(MPI_Comm comm) {
  if (!has_started() || has_ended()) fail<UsageError>("mpi_communicator: MPI is not running; call MPI_Init first");
  if (comm == MPI_COMM_NULL) fail<UsageError>("mpi_communicator: it is MPI_COMM_NULL");
  return std::make_shared<Group>(comm);
}

}  // namespace mpi

int end_job(int status, const std::string& error, const std::function<void(const std::string&)>& print) {
  const std::shared_ptr<mpi::Group> group = mpi::world_to_leave();
  if (!group || group->has_left()) {
    if (!error.empty()) print(error);
    return status;
  }
  const bool orderly = group->leave(status, error, mpi::world().timeout);
  const mpi::Verdict verdict = mpi::judge(group->monitor(), status, error, orderly);
  if (!verdict.text.empty()) print(verdict.text);
  if (!orderly) mpi::kill_job(verdict.status, !verdict.text.empty());
  return verdict.status;
}

}  // namespace fp8train
