// Runs on three ranks.
#include "comm/communicator.hpp"

#include <mpi.h>

#include "comm/job.hpp"
#include "comm/mpi_communicator.hpp"
#include "fp8train/error.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tests/comm/contract.hpp"

namespace fp8train::test {

TEST_CASE("each of many runtimes has the launcher's rank") {
  for (int i = 0; i < 3; ++i) {
    const Runtime runtime = cpu_ranks();
    CHECK(runtime.rank() == find_launch().rank);
    CHECK(runtime.world_size() == 3);
    CHECK(runtime.sum(runtime.rank() + 1) == 6);
  }
}

TEST_CASE("MPI moves tensors") {
  const Runtime runtime = cpu_ranks();
  check_exchange(runtime, 2'200'000);  // Three of the pieces that MPI is given.
  check_gather(runtime);
  check_maximize(runtime);
  check_lifetimes(runtime);
  check_gather_lifetimes(runtime);
}

TEST_CASE("MPI finds that all ranks of one machine share a node") {
  CHECK(cpu_ranks().communicator()->subgroups().node() == std::vector{0, 1, 2});
}

TEST_CASE("MPI relays all-gathers within a node") {
  const std::vector<int> nodes = GENERATE(std::vector{0, 0, 1}, std::vector{0, 1, 0}, std::vector{0, 1, 1});
  const Runtime runtime(cpu_ranks().device(), join_ranks({.timeout = 120, .node_labels = nodes}));
  check_gather(runtime);
  check_gather_lifetimes(runtime);
}

TEST_CASE("a rank relays while it is in a host program's call") {
  const std::shared_ptr<Communicator> ranks = join_ranks({.timeout = 120, .node_labels = {0, 1, 0}});
  const Tensor tensor = pattern(cpu_ranks().device(), 20'000, ranks->rank());
  const std::unique_ptr<Transfer> transfer = ranks->all_gather_tensors({{{1, tensor}}});
  if (ranks->subgroups().tree_of(1).children.empty()) transfer->wait();
  MPI_Barrier(MPI_COMM_WORLD);
  transfer->wait();
  CHECK(holds_pattern(tensor, 1));
}

TEST_CASE("all_gather takes any bytes of any lengths") {
  const Runtime runtime = cpu_ranks();
  const auto text = [](int rank, int length) {
    std::string bytes(std::size_t{1} * rank * length, '\0');
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i * rank % 251);
    return bytes;
  };
  for (const int length : {0, 1, 239, 240, 241, 100'000}) {
    CHECK(runtime.communicator()->all_gather("testing", text(runtime.rank(), length)) ==
          std::vector{text(0, length), text(1, length), text(2, length)});
  }
}

TEST_CASE("ranks that have lost step all say so") {
  const Runtime runtime = cpu_ranks();
  CHECK_THROWS_WITH(runtime.communicator()->all_gather(runtime.rank() == 2 ? "saving" : "stepping", "x"),
                    mentions(") is stepping, while rank 2 (") && mentions(") is saving"));
  CHECK(runtime.sum(1) == 3);
}

TEST_CASE("one rank's error is thrown on all, with its type") {
  const Runtime runtime = cpu_ranks();
  const auto work = [&] {
    if (runtime.rank() > 0) throw InputError("no such file");
  };
  CHECK_THROWS_AS(runtime.communicator()->together("reading", work), InputError);
  CHECK_THROWS_WITH(runtime.communicator()->together("reading", work), "rank 1: no such file");
  CHECK_THROWS_WITH(Runtime({.device = runtime.rank() == 2 ? "tpu" : "cpu"}), mentions("rank 2: device: 'tpu'"));
}

TEST_CASE("ranks share a scratch folder") {
  const Runtime runtime = cpu_ranks();
  const SharedTempDir folder(runtime);
  std::filesystem::create_directory(folder.path() / std::to_string(runtime.rank()));
  runtime.sum(0);
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 3);
}

}  // namespace fp8train::test
