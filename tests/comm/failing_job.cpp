// A job that goes wrong in the way that its argument names. "program" ways end with end_job(), and "library" ways as a
// program on the public API would.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "comm/communicator.hpp"
#include "comm/job.hpp"
#include "comm/mpi_communicator.hpp"
#include "fp8train/error.hpp"
#include "fp8train/runtime.hpp"

namespace fp8train {
namespace {

void hang() {
  while (true) pause();
}

/// Rank 1 is alone on its node, and what it sends would reach one of the others only through the other.
void hang_afar() {
  const std::shared_ptr<Communicator> ranks = join_ranks({.timeout = 1, .node_labels = {0, 1, 0}});
  const Tensor tensor = Tensor::zeros(Runtime({.device = "cpu", .threads = 1}).device(), {4}, DType::F32);
  if (ranks->rank() == 1) hang();
  ranks->all_gather_tensors({{{1, tensor}}})->wait();
}

/// Rank 1 is at fault. Rank 0 waits for it, and rank 2 only for rank 0.
int run(std::string_view way, int& argc, char**& argv) {
  if (way == "miscounts") {
    unsetenv("OMPI_COMM_WORLD_SIZE");
    setenv("SLURM_STEP_NUM_TASKS", "4", 1);
  }
  const bool at_fault = find_launch().rank == 1;
  if (way == "all-refuse" || (way == "one-refuses" && at_fault)) throw InputError("a bad key");
  const bool times_out = way == "hangs" || way == "freezes" || way == "lingers";
  const Runtime patient(argc, argv, {.device = "cpu", .threads = 1});
  const Runtime runtime({.device = "cpu", .threads = 1, .ddp_timeout = times_out ? 1.0 : 0.0});
  if (way == "hangs-afar") hang_afar();
  if (way == "stops") return 75;
  if (way == "lingers" && !at_fault) return 0;
  if (at_fault) {
    if (way == "throws") throw Error("a full disk");
    if (way == "returns") return 0;
    if (way == "hangs" || way == "lingers") hang();
    if (way == "freezes") std::raise(SIGSTOP);
    if (way == "dies") std::raise(SIGKILL);
    if (way == "exits") std::exit(3);
  }
  if (way == "throws" && runtime.rank() == 2) hang();  // As if it had much to compute.
  const Tensor tensor = Tensor::zeros(runtime.device(), {4}, DType::F32);
  const std::vector<Message> from_fault = {{1, tensor}};
  runtime.communicator()->all_to_all({}, runtime.rank() == 0 ? from_fault : std::vector<Message>())->wait();
  runtime.communicator()->all_gather_tensors({{{0, tensor}}})->wait();
  hang();
  return 0;
}

void print(const std::string& text) { std::fprintf(stderr, "error: %s\n", text.c_str()); }

}  // namespace
}  // namespace fp8train

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace fp8train;
  const std::string_view way = argc > 2 ? argv[2] : "";
  if (argc > 1 && std::string_view(argv[1]) == "library") return run(way, argc, argv);
  try {
    return end_job(run(way, argc, argv), "", print);
  } catch (const InputError& error) {
    return end_job(2, error.what(), print);
  } catch (const Error& error) {
    return end_job(1, error.what(), print);
  }
}
