// The ways to save memory that change no result.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "config/config.hpp"

namespace fp8train::trainer {

struct SavingKind {
  std::string_view name;
  std::optional<bool> MemoryKeys::*key;
  bool EngineOptions::*option;
};

inline constexpr std::array kSavingKinds = {
    SavingKind{"gradient_checkpointing", &MemoryKeys::gradient_checkpointing, &EngineOptions::gradient_checkpointing},
    SavingKind{"activation_offloading", &MemoryKeys::activation_offloading, &EngineOptions::activation_offloading},
    SavingKind{"offload_optimizer", &MemoryKeys::offload_optimizer, &EngineOptions::offload_optimizer},
    SavingKind{"offload_param", &MemoryKeys::offload_param, &EngineOptions::offload_param}};

/// Some of kSavingKinds. A set with activation_offloading has gradient_checkpointing too.
class Savings {
 public:
  Savings() = default;

  /// Those that are set to true.
  static Savings asked_by(const MemoryKeys& keys);
  /// Every set that the keys allow, each before its supersets. Only a GPU offloads.
  static std::vector<Savings> allowed_by(const MemoryKeys& keys, bool gpu);

  EngineOptions applied_to(EngineOptions options) const;
  bool includes(Savings other) const { return (bits_ & other.bits_) == other.bits_; }
  Savings without(Savings other) const { return Savings(bits_ & ~other.bits_); }
  std::vector<std::string_view> names() const;

  bool operator==(const Savings&) const = default;

 private:
  explicit Savings(unsigned bits) : bits_(bits) {}

  unsigned bits_ = 0;  ///< By their places in kSavingKinds.
};

}  // namespace fp8train::trainer
