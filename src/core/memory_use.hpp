// What a device's memory is used for, so that running out of it can say what would help.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace fp8train {

enum class MemoryUse : std::uint8_t {
  Activations,  ///< And whatever else is not said to be one of the others.
  State,        ///< Weights, gradients and moments.
  Workspace,    ///< Held by one operation while it runs.
};

class BytesByUse {
 public:
  std::int64_t& operator[](MemoryUse use) { return bytes_[static_cast<std::size_t>(use)]; }
  std::int64_t operator[](MemoryUse use) const { return bytes_[static_cast<std::size_t>(use)]; }

 private:
  std::array<std::int64_t, 3> bytes_{};
};

struct Shortage {
  std::int64_t wanted_bytes = 0;
  MemoryUse wanted_for = MemoryUse::Activations;
  BytesByUse held;
  std::int64_t idle_bytes = 0;  ///< Free, but in pieces that are too small.
};

/// What was asked for, what holds the rest, and the settings that would help, the likeliest first.
std::string describe(const Shortage& shortage);
/// The same for the pinned memory that a GPU offloads to.
std::string describe_pinned(const Shortage& shortage);

}  // namespace fp8train
