// Throwing errors with formatted messages, and the errors that only the library itself catches.
#pragma once

#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

#include "fp8train/error.hpp"

namespace fp8train {

template <class ErrorType, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw ErrorType(fmt::format(format, std::forward<Args>(args)...));
}

/// A disk or a quota has no room, so the same write may succeed later.
class DiskFullError : public Error {
 public:
  using Error::Error;
};

/// A value is too large for the dtype that it is to be saved in.
class RangeError : public Error {
 public:
  using Error::Error;
};

/// Kernels take these numbers in FP32.
inline constexpr double kLargestOption = std::numeric_limits<float>::max();
inline constexpr double kSmallestOption = std::numeric_limits<float>::min();

/// Throws InputError for an option outside its range.
template <class Number>
void require_range(std::string_view name, Number number, double least, double most = kLargestOption) {
  const auto value = static_cast<double>(number);
  if (value >= least && value <= most) return;
  if (most == kLargestOption && !(std::isfinite(value) && value > most))
    fail<InputError>("{}: must be finite and at least {:g}, not {}", name, least, number);
  fail<InputError>("{}: must be from {:g} to {:g}, not {}", name, least, most, number);
}

}  // namespace fp8train
