// The bounds on what a template may do, since it comes with a model and is not trusted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "core/check.hpp"

namespace fp8train::jinja {

inline constexpr std::size_t kMaxSourceBytes = 1 << 20;
/// Of blocks and expressions in the source.
inline constexpr int kMaxNesting = 100;
/// Of lists and dicts in a value.
inline constexpr int kMaxValueDepth = 200;
/// Of blocks and expressions while they run, through all the macros that call each other.
inline constexpr int kMaxRecursion = 500;
/// As in Jinja's sandbox.
inline constexpr std::int64_t kMaxRange = 100'000;
/// Making or searching this much text is one step, so that steps bound memory and output as well as time.
inline constexpr std::size_t kBytesPerStep = 16;
/// What a value on the heap costs beside its contents.
inline constexpr std::uint64_t kAllocationSteps = 2;

/// What went wrong, without a place. Template adds the file and line, and throws an InputError.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail<Fault>(format, std::forward<Args>(args)...);
}

/// The steps that one rendering may take. Whatever loops or allocates is given the budget, and spends from it first.
class Budget {
 public:
  explicit Budget(std::uint64_t steps = UINT64_MAX) : granted_(steps), left_(steps) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  /// Throws Fault if fewer steps are left.
  void spend(std::uint64_t steps) {
    if (steps > left_)
      refuse("the template loops too long or makes too much text: it needs more than {} steps", granted_);
    left_ -= steps;
  }
  void spend_bytes(std::size_t bytes) { spend(1 + bytes / kBytesPerStep); }

 private:
  std::uint64_t granted_;
  std::uint64_t left_;
};

/// Counts one level of nesting while it lives.
class Level {
 public:
  Level(int& depth, int limit) : depth_(depth) {
    if (depth >= limit) refuse("the template nests or recurses more than {} levels deep", limit);
    ++depth;
  }
  ~Level() { --depth_; }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;

 private:
  int& depth_;
};

}  // namespace fp8train::jinja
