// The runtime's functions that allocate, copy and fill memory.
#include <cstring>
#include <vector>

#include "emulator/computer.hpp"

using namespace fp8train::emulator;

namespace {

enum class Place : std::uint8_t { Pageable, Pinned, Device };

Place place_of(const void* address, std::size_t bytes) {
  require(address != nullptr, cudaErrorInvalidValue, "the address is null");
  const Allocation* near = computer().memory.find_near(address);
  if (near == nullptr) return Place::Pageable;
  require(contains(near->bytes(), address, bytes), cudaErrorInvalidValue, "the bytes reach outside their allocation");
  return near->owner() == kPinned ? Place::Pinned : Place::Device;
}

cudaMemcpyKind direction(Place to, Place from) {
  if (from == Place::Device) return to == Place::Device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  return to == Place::Device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

std::size_t free_bytes() { return current_gpu().memory_bytes - computer().memory.used_bytes(current_ordinal()); }

void* allocate(int owner, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  forbid_strict_capture("memory cannot be allocated during this capture");
  const std::size_t room =
      owner == kPinned ? computer().options.pinned_bytes - computer().memory.used_bytes(kPinned) : free_bytes();
  require(bytes <= room, cudaErrorMemoryAllocation, "out of memory");
  ++computer().counters.allocations;
  computer().counters.pinnings += owner == kPinned ? 1 : 0;
  return computer().memory.allocate(owner, bytes);
}

void release(void* address, Place place) {
  if (address == nullptr) return;
  const Allocation* allocation = computer().memory.find(address, 0);
  require(allocation != nullptr && allocation->bytes().data() == address && place_of(address, 0) == place,
          cudaErrorInvalidValue, "the address is not that of an allocation of this kind");
  wait_for_all();
  mark_graphs_dangling(*allocation);  // NOLINT(clang-analyzer-core.NonNullParamChecker): require() threw.
  computer().memory.free(*allocation);
}

void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, Stream& stream) {
  if (bytes == 0) return;
  const Place target = place_of(to, bytes);
  const Place source = place_of(from, bytes);
  require(kind == cudaMemcpyDefault || kind == direction(target, source), cudaErrorInvalidValue,
          "the kind of the copy does not match its addresses");
  const Bytes written(static_cast<std::byte*>(to), bytes);
  const auto* first = static_cast<const std::byte*>(from);
  require(!contains(written, first, 1) && !contains(written, first + bytes - 1, 1), cudaErrorInvalidValue,
          "the source and the destination overlap");

  if (source == Place::Pageable || target == Place::Pageable) {
    forbid_capture_of(stream, "a copy of pageable memory may wait for the stream, and so cannot be captured");
  }

  Work work{.name = "a copy", .run = [=] { std::memcpy(to, from, bytes); }};
  if (source == Place::Pageable) {
    // The runtime reads pageable memory before it returns, and is free to wait for the stream to do so.
    work.run = [to, staged = std::vector(first, first + bytes)] { std::memcpy(to, staged.data(), staged.size()); };
    ++computer().counters.host_waits;
  }
  submit(stream, {.type = cudaGraphNodeTypeMemcpy, .work = std::move(work), .addresses = {to, from}});
  if (target == Place::Pageable) wait_for(stream.end());
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): CUDA's names.

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return runtime_call([&] {
    *free = free_bytes();
    *total = current_gpu().memory_bytes;
  });
}

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  return runtime_call([&] { *address = allocate(current_ordinal(), bytes); });
}

cudaError_t cudaHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  return runtime_call([&] { *address = allocate(kPinned, bytes); });
}

cudaError_t cudaMallocHost(void** address, std::size_t bytes) {
  return cudaHostAlloc(address, bytes, cudaHostAllocDefault);
}

cudaError_t cudaFree(void* address) {
  return runtime_call([&] { release(address, Place::Device); });
}

cudaError_t cudaFreeHost(void* address) {
  return runtime_call([&] { release(address, Place::Pinned); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return runtime_call([&] { copy(to, from, bytes, kind, stream_of(stream)); });
}

cudaError_t cudaMemsetAsync(void* address, int value, std::size_t bytes, cudaStream_t stream) {
  return runtime_call([&] {
    if (bytes == 0) return;
    require(place_of(address, bytes) != Place::Pageable, cudaErrorInvalidValue, "the address is not the device's");
    submit(stream_of(stream), {.type = cudaGraphNodeTypeMemset,
                               .work = {.name = "a fill", .run = [=] { std::memset(address, value, bytes); }},
                               .addresses = {address}});
  });
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
