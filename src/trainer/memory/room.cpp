#include "trainer/memory/room.hpp"

#include <algorithm>
#include <string_view>

#include "backend/cpu/resources.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "comm/communicator.hpp"

namespace fp8train::trainer {
namespace {

/// Left for gaps in the pool and for what lies outside it, such as CUDA's buffers or the tokenizer.
constexpr double kReserve = 0.1;
/// NCCL's buffers for each other GPU of a node. They are reported to take 3 GB on a node of eight.
constexpr std::int64_t kNcclBytesPerPeer = 430'000'000;
constexpr int kMaxPeersOnNode = 7;

std::int64_t less_reserve(std::int64_t bytes) {
  return static_cast<std::int64_t>((1 - kReserve) * static_cast<double>(bytes));
}

std::int64_t nccl_bytes(int world_size) { return std::min(world_size - 1, kMaxPeersOnNode) * kNcclBytesPerPeer; }

Room with_device(Room room, std::int64_t memory, std::int64_t taken) {
  room.target.device_bytes = std::max<std::int64_t>(less_reserve(memory) - taken, 0);
  room.hard_limit.device_bytes = std::max<std::int64_t>(memory - taken, 0);
  return room;
}

/// `for_nccl` is what NCCL has yet to take of a GPU.
Room free_room(bool gpu, int ranks_on_host, std::int64_t for_nccl) {
  const HostMemoryState host = host_memory_state();
  const std::int64_t planned = less_reserve(host.available) / ranks_on_host;
  // A CPU's job can swap, and can outlast a program that holds memory now.
  if (!gpu)
    return {.target = {.device_bytes = planned},
            .hard_limit = {.device_bytes = (host.total + host.free_swap) / ranks_on_host}};
  const std::optional<std::int64_t> free = free_gpu_memory();
  if (!free) return {};
  // Pinned pages are never swapped, but other programs' can make way for them.
  const std::int64_t pinnable = std::min(host.available + host.free_swap, host.total) / ranks_on_host;
  return with_device({.target = {.host_bytes = planned}, .hard_limit = {.host_bytes = pinnable}}, *free, for_nccl);
}

Limits tighter(const Limits& a, const Limits& b) {
  return {.device_bytes = std::min(a.device_bytes, b.device_bytes), .host_bytes = std::min(a.host_bytes, b.host_bytes)};
}

}  // namespace

Room room_of_job(const Runtime& runtime) {
  constexpr std::string_view kPurpose = "measuring the free memory";
  Communicator& ranks = *runtime.communicator();
  const auto on_host = static_cast<int>(ranks.subgroups().node().size());
  Room least;
  for (const Room& room : ranks.all_gather_value(kPurpose, free_room(runtime.device().name() != "cpu", on_host, 0)))
    least = {.target = tighter(least.target, room.target), .hard_limit = tighter(least.hard_limit, room.hard_limit)};
  return least;
}

Room room_of_this_machine(bool gpu, int world_size) {
  return free_room(gpu, gpu ? std::clamp(gpu_count(), 1, world_size) : world_size, nccl_bytes(world_size));
}

Room room_of_device(bool gpu, int world_size, std::int64_t memory_bytes) {
  return with_device({}, memory_bytes, gpu ? nccl_bytes(world_size) : 0);
}

std::optional<std::int64_t> device_memory(bool gpu, int world_size) {
  if (!gpu) return host_memory_state().total / world_size;
  const GpuProbe probe = probe_gpu(current_gpu_ordinal());
  return probe.gpu ? std::optional(probe.gpu->memory_bytes) : std::nullopt;
}

}  // namespace fp8train::trainer
