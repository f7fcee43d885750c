// Ranks that talk through MPI. Nothing here needs its header, and a build without it links an alternative.
#pragma once

#include <optional>

#include "comm/communicator.hpp"
#include "comm/waiting.hpp"

namespace fp8train {

/// What the calls on device memory are for, in messages.
inline constexpr std::string_view kExchanging = "exchanging tensors";
inline constexpr std::string_view kGathering = "gathering tensors";
inline constexpr std::string_view kMaximizing = "taking maxima";

/// It moves a GPU's tensors too, slowly, through host memory.
class MpiCommunicator : public Communicator {
 public:
  /// "rank 3 (node7)".
  virtual std::string name_of(int rank) const = 0;

  // ---- For a faster transport that leaves it to this one to find out who is missing. Any thread may call these.

  /// Numbers a collective call. Throws the Error that ended an earlier one, if any did.
  virtual std::int64_t begin_call() = 0;
  /// The first call that is queued on this rank's device and that the device has yet to come to.
  virtual void report_unreached(std::optional<std::int64_t> call) = 0;
  /// Throws Error if a rank has left without making the call, or the wait has lasted for longer than the time-out.
  virtual void check(const Wait& wait) = 0;
  /// Has all later calls throw this, unless there is an earlier failure.
  virtual void give_up(const std::string& reason) = 0;
};

struct JoinOptions {
  double timeout = 0;             ///< In seconds; 0 for none.
  const void* adopted = nullptr;  ///< The address of a host program's MPI_Comm.
  int* argc = nullptr;
  char*** argv = nullptr;
  std::vector<int> node_labels;  ///< As Subgroups takes them, in place of the nodes that MPI finds.
};

/// Collective. Null if this process is alone, and MPI is then never started. Throws InputError if the launcher started
/// several ranks and MPI cannot join them: each would train alone, and overwrite the others' results.
std::shared_ptr<MpiCommunicator> join_ranks(const JoinOptions& options = {});

/// "Open MPI v4.1.4", or nothing in a build without MPI.
std::optional<std::string> mpi_library();

}  // namespace fp8train
