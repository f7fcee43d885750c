// What a rank learns from its launcher. None of this starts MPI.
#include <cstdlib>

#include "backend/cpu/resources.hpp"
#include "comm/job.hpp"
#include "comm/mpi_communicator.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

using Variables = std::vector<std::pair<const char*, const char*>>;

std::pair<int, int> rank_and_size_under(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name, value, 1);
  const Launch launch = find_launch();
  for (const auto& [name, value] : variables) unsetenv(name);
  return {launch.rank, launch.size};
}

TEST_CASE("the launcher's variables give the rank") {
  CHECK(rank_and_size_under({{"PMI_SIZE", "4"}, {"PMI_RANK", "3"}}) == std::pair(3, 4));
  CHECK(rank_and_size_under({{"SLURM_STEP_NUM_TASKS", "16"}, {"SLURM_PROCID", "9"}}) == std::pair(9, 16));
  // mpirun within a job of Slurm's, and then the batch script itself.
  CHECK(rank_and_size_under({{"OMPI_COMM_WORLD_SIZE", "8"},
                             {"OMPI_COMM_WORLD_RANK", "5"},
                             {"SLURM_STEP_NUM_TASKS", "2"},
                             {"SLURM_PROCID", "1"}}) == std::pair(5, 8));
  CHECK(rank_and_size_under({{"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}}) == std::pair(0, 1));
  CHECK(rank_and_size_under({{"PMI_SIZE", "many"}}) == std::pair(0, 1));
  CHECK(join_ranks() == nullptr);
}

TEST_CASE("ranks divide the cores that they have in common") {
  const std::vector<CoreSet> by_socket = {0x0f, 0xf0, 0x0f};
  CHECK(sharing_of(0x0f, by_socket).mask == 2);
  CHECK(sharing_of(0xf0, by_socket).mask == 1);
  CHECK(sharing_of(0xf0, by_socket).quota == 3);
  CHECK_FALSE(idle_cores_warning(by_socket, 0xff));
  CHECK_THAT(idle_cores_warning(std::vector<CoreSet>{0x1, 0x2}, 0xff).value_or(""), mentions("2 of its 8 cores"));
  CHECK(allowed_cores().any());
  if (std::getenv("OMP_NUM_THREADS") == nullptr) CHECK(usable_cores({.mask = 5000}) == 1);
}

}  // namespace
}  // namespace fp8train
