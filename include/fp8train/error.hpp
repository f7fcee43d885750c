// What the library throws. It never exits or prints by itself.
#pragma once

#include <stdexcept>
#include <string>

namespace fp8train {

/// The base of every error, and itself a failure while running, such as a full disk.
class Error : public std::runtime_error {
 public:
  /// A message may quote a file, so what could steer a terminal becomes an escape, and what() is safe to print.
  explicit Error(const std::string& message);
};

/// A setting, file or row of data is wrong. The message says where, and what to do about it. Settings are the keys of a
/// config, and the options that mirror them: those of a Runtime, an Engine and a LossScaler.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The calling code broke a contract, such as with a bad argument or calls in the wrong order.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// A device has no room for a tensor. The message says what holds its memory, and which settings would help.
class OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

/// Step after step has non-finite values. The message names the first tensor that holds one.
class DivergenceError : public Error {
 public:
  using Error::Error;
};

}  // namespace fp8train
