// Collects all that is wrong with a config, so that one round of editing is enough.
#pragma once

#include "fp8train/error.hpp"

namespace fp8train::job {

/// Its message has a line for each fault. No line break in it comes from the user's text.
class ConfigError : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace fp8train::job
