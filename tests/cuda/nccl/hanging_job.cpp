// Two ranks on emulated GPUs. Rank 1's host or GPU, as the argument says, never comes to a gather.
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/stream.hpp"
#include "comm/job.hpp"
#include "comm/nccl_communicator.hpp"
#include "emulator/machine.hpp"

namespace fp8train {
namespace {

void hang() {
  while (true) pause();
}

void run(std::string_view what) {
  const int rank = find_launch().rank;
  const emulator::Machine machine({.gpus = {{.serial = rank}}});
  const Device gpu = make_cuda_device();
  const std::shared_ptr<Communicator> ranks = make_nccl_communicator(join_ranks({.timeout = 1}), gpu);
  const Tensor values = Tensor::zeros(gpu, {4}, DType::F32);
  if (rank == 1 && what == "host") hang();
  if (rank == 1) emulator::enqueue(cuda::stream_of(gpu).get(), "a kernel", [] { emulator::wait_outside(hang); });
  ranks->all_gather_tensors({{{1, values}}})->wait();
  values.to_floats();  // It must throw, rather than return what never arrived.
}

}  // namespace
}  // namespace fp8train

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  try {
    fp8train::run(argc > 1 ? argv[1] : "");
    return 0;
  } catch (const std::exception& error) {
    return fp8train::end_job(1, error.what(),
                             [](const std::string& text) { std::printf("error: %s\n", text.c_str()); });
  }
}
