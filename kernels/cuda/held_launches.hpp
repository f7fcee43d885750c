// Launches that the host has prepared and not yet queued. They are kept as plain bytes, and queueing them reads nothing
// else, so equal bytes are equal work: the same kernels, grids, addresses and values.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>

#include "kernels/cuda/context.hpp"

namespace fp8train::cuda {

class HeldLaunches {
 public:
  /// Otherwise equal launches may differ in the padding of their arguments, which costs a replay but no result.
#if __has_builtin(__builtin_clear_padding)
  static constexpr bool kClearsPadding = true;
#else
  static constexpr bool kClearsPadding = false;
#endif

  /// `launch(stream)` queues one kernel, matmul, copy or fill, or throws. It captures all that it needs by value, but
  /// no array of structs: after a long one, GCC 12 clears bytes that are not padding.
  template <class Launch>
  void add(Launch launch) {
    static_assert(std::is_trivially_copyable_v<Launch>);
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&launch);
#endif
    const Reader reader = read_and_queue<Launch>;
    bytes_.append(reinterpret_cast<const char*>(&reader), sizeof(reader));
    bytes_.append(reinterpret_cast<const char*>(&launch), sizeof(launch));
    ++count_;
  }

  void queue_on(cudaStream_t stream) const {
    for (const char* next = bytes_.data(); next != bytes_.data() + bytes_.size();) read<Reader>(next)(next, stream);
  }

  void clear() {
    bytes_.clear();
    count_ = 0;
  }

  const std::string& bytes() const { return bytes_; }
  int count() const { return count_; }

 private:
  using Reader = void (*)(const char*& next, cudaStream_t stream);

  template <class T>
  static T read(const char*& next) {
    std::array<char, sizeof(T)> copy;
    std::memcpy(copy.data(), next, sizeof(T));
    next += sizeof(T);
    return std::bit_cast<T>(copy);
  }

  template <class Launch>
  static void read_and_queue(const char*& next, cudaStream_t stream) {
    read<Launch>(next)(stream);
  }

  std::string bytes_;
  int count_ = 0;
};

/// The bytes of an absent value are not padding, and yet hold whatever was there before.
template <class T>
void clear_if_absent(std::optional<T>& argument) {
  if (!argument) std::memset(static_cast<void*>(&argument), 0, sizeof(argument));
}
template <class T>
void clear_if_absent(T& /*argument*/) {}

/// Keeps a call of launch() for later.
template <class Shape, class... Parameters>
void hold_kernel(HeldLaunches& held, Shape shape, void (*kernel)(Parameters...),
                 std::type_identity_t<Parameters>... arguments) {
  (clear_if_absent(arguments), ...);
  held.add([=](cudaStream_t stream) {
    launch(Context{.stream = stream, .device = Device(nullptr)}, shape, kernel, arguments...);
  });
}

}  // namespace fp8train::cuda
