#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fp8train/device.hpp"

namespace fp8train {

namespace detail {
class Communicator;
}

/// For a Runtime.
struct RuntimeOptions {
  std::string device = "auto";  ///< "cpu", "cuda", or "auto" for a usable GPU if there is one.
  int threads = 0;              ///< CPU threads; 0 takes this rank's share of the cores. Never changes a result.
  double ddp_timeout = 1800;    ///< Seconds that a rank waits for the others before it gives up; 0 for ever.
  /// To share a host program's ranks: the address of its MPI_Comm, which is duplicated. The host starts and ends MPI.
  /// Below MPI_THREAD_MULTIPLE, transfers between CPUs do not overlap with work, and a GPU's time-out names no rank.
  const void* mpi_communicator = nullptr;
  /// To queue all work on a host program's cudaStream_t, on its current GPU. The stream must outlive the Runtime.
  void* cuda_stream = nullptr;
};

/// This process's device, and its place among the ranks of a job. Under mpirun or srun it starts MPI and joins the
/// others; alone it is rank 0 of 1. Every rank must make a call that is marked "collective", and in the same order.
///
/// MPI starts once, and ends with the process. If a rank exits early or hangs, the others' collective calls throw an
/// Error that names it, and the job ends with a failing status.
class Runtime {
 public:
  /// Collective. Throws InputError for a device that this build or machine lacks. The first use of a GPU by a build
  /// checks its kernels, which takes a few seconds, and throws Error if they give wrong results.
  explicit Runtime(const RuntimeOptions& options = {});
  /// The same, and hands main()'s arguments to MPI.
  Runtime(int& argc, char**& argv, const RuntimeOptions& options = {});

  /// Where this rank's tensors belong.
  const Device& device() const { return device_; }
  /// From 0 to world_size() - 1.
  int rank() const;
  /// The number of ranks.
  int world_size() const;

  /// Collective: the sum of every rank's value, bitwise identical on all of them.
  double sum(double value) const;

  /// For the user to see: what makes the run slow, such as a fast kernel that failed that check. The same on all ranks.
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// For the library's own use.
  explicit Runtime(Device device);
  Runtime(Device device, std::shared_ptr<detail::Communicator> communicator);
  const std::shared_ptr<detail::Communicator>& communicator() const { return communicator_; }

 private:
  static Runtime open(const RuntimeOptions& options, int* argc, char*** argv);

  std::vector<std::string> warnings_;
  Device device_;
  std::shared_ptr<detail::Communicator> communicator_;
};

}  // namespace fp8train
