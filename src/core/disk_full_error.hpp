#pragma once

#include "fp8train/error.hpp"

namespace fp8train {

/// A disk or a quota has no room, so the same write may succeed later.
class DiskFullError : public Error {
 public:
  using Error::Error;
};

}  // namespace fp8train
