// What a CPU kernel may use besides its operands: threads and scratch memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/pool.hpp"

namespace fp8train::cpu {

/// How a CPU best multiplies pairs of 16-bit integers. See matmul/fixed_point.hpp.
enum class IntegerUnits {
  None,          ///< No faster than it does floats.
  MultiplyAdd,   ///< With vpmaddwd and vpaddd.
  Vnni,          ///< With vpdpwssd, which keeps all vector ports busy.
  VnniAndAdders  ///< With vpdpwssd, beside which other ports are free to add.
};

struct Context {
  int threads;
  Pool& pool;
  IntegerUnits integers = IntegerUnits::None;
};

/// Uninitialised elements from the device's pool, aligned for any vector.
template <class T>
class Scratch {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Scratch(const Context& context, std::int64_t size)
      : pool_(context.pool), bytes_(size * static_cast<std::int64_t>(sizeof(T))), memory_(pool_.allocate(bytes_)) {}
  ~Scratch() { pool_.free(memory_, bytes_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return reinterpret_cast<T*>(memory_); }
  T& operator[](std::int64_t index) const { return data()[index]; }

 private:
  Pool& pool_;
  std::int64_t bytes_;
  std::byte* memory_;
};

/// A piece of a parallel loop. Only `worker` depends on the threads, so one partial result for each `index`, combined
/// in order, is deterministic.
struct Chunk {
  std::int64_t index;
  std::int64_t begin;
  std::int64_t end;
  int worker;  ///< Below Context::threads. No two chunks with the same worker run at once.
};

/// A grain for parallel_for(): how many items of this many elements are worth handing to another thread.
constexpr std::int64_t grain_for(std::int64_t elements_per_item) {
  constexpr std::int64_t kElementsPerChunk = 32768;
  return std::max<std::int64_t>(1, kElementsPerChunk / std::max<std::int64_t>(1, elements_per_item));
}

void run_chunks(const Context& context, std::int64_t count, std::int64_t grain, const void* body,
                void (*call)(const void* body, const Chunk& chunk));

/// Cuts [0, count) into ceil_div(count, grain) chunks and calls body(chunk) for each. Each thread goes through a run of
/// neighbouring chunks, and then helps the others from the ends of theirs. A single chunk wakes no thread. `body` must
/// not throw.
template <class Body>
void parallel_for(const Context& context, std::int64_t count, std::int64_t grain, const Body& body) {
  run_chunks(context, count, grain, &body,
             [](const void* erased, const Chunk& chunk) { (*static_cast<const Body*>(erased))(chunk); });
}

}  // namespace fp8train::cpu
