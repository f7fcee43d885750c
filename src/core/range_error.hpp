#pragma once

#include "fp8train/error.hpp"

namespace fp8train {

/// A value is too large for the dtype that it is to be saved in.
class RangeError : public Error {
 public:
  using Error::Error;
};

}  // namespace fp8train
