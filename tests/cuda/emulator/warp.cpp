#include "emulator/warp.hpp"

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>

#include "emulator/computer.hpp"
#include "emulator/cuda_language.hpp"
#include "emulator/grid.hpp"
#include "kernels/cuda/launch.cuh"

void* fp8train::cuda::dynamic_shared_memory() { return emulator::shared_memory().dynamic(); }

namespace fp8train::emulator {
namespace {

void require_aligned(const void* address, std::size_t alignment) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) {
    fault(fmt::format("the address {} is misaligned: it must be a multiple of {}", address, alignment));
  }
}

}  // namespace

void fault(const std::string& message) { throw std::runtime_error(message); }

void require_shared(const void* address, std::size_t bytes, std::size_t alignment) {
  require_aligned(address, alignment);
  if (!shared_memory().holds(address, bytes)) {
    fault(fmt::format("the {} bytes at {} are not within a shared array", bytes, address));
  }
}

void require_global(const void* address, std::size_t bytes, std::size_t alignment) {
  require_aligned(address, alignment);
  if (computer().memory.find(address, bytes) == nullptr) {
    fault(fmt::format("the {} bytes at {} are not within an allocation", bytes, address));
  }
}

void copy_async(void* shared, const void* global, int bytes, int source_bytes) {
  if ((bytes != 4 && bytes != 8 && bytes != 16) || source_bytes < 0 || source_bytes > bytes) {
    fault(fmt::format("cp.async cannot copy {} of {} bytes", source_bytes, bytes));
  }
  require_shared(shared, bytes, bytes);
  if (source_bytes > 0) require_global(global, source_bytes, bytes);
  async_copies().add(shared, global, bytes, source_bytes);
}

void commit_async() { async_copies().commit(); }
void wait_async(int pending_groups) { async_copies().wait(pending_groups); }

}  // namespace fp8train::emulator
