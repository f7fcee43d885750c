// A kernel's shared memory: its static arrays, which the program's symbol table shows, and the dynamic part.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "emulator/pages.hpp"

namespace fp8train::emulator {

struct KernelSymbols {
  std::string name;
  std::size_t static_shared_bytes = 0;  ///< Of the arrays in the kernel's own body.
  std::vector<Bytes> shared_arrays;     ///< Those, and the arrays of the device functions that it might call.
};

/// Throws if there is no kernel at the address, as in a stripped program.
const KernelSymbols& symbols_of(const void* kernel);

/// The shared memory of one launch, which its blocks use in turn. The dynamic part ends at a guard.
class SharedMemory {
 public:
  SharedMemory(const KernelSymbols& kernel, std::size_t dynamic_bytes);

  void fill_with_nan() const;
  bool holds(const void* address, std::size_t bytes) const;
  std::byte* dynamic() const { return arrays_.front().data(); }

 private:
  std::vector<Bytes> arrays_;
};

/// One thread's cp.async copies.
class AsyncCopies {
 public:
  void add(void* shared, const void* global, int bytes, int source_bytes);
  void commit() { ++groups_; }
  void wait(int pending_groups);
  void clear() { copies_.clear(); }

 private:
  struct Copy {
    std::byte* to;
    const void* from;
    int bytes;
    int source_bytes;
    long group;
  };

  std::vector<Copy> copies_;
  long groups_ = 0;
};

}  // namespace fp8train::emulator
