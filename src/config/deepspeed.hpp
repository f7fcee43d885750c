// What the values of a DeepSpeed file mean in our keys.
#pragma once

#include "config/config.hpp"
#include "config/errors.hpp"

namespace fp8train::config {

/// Puts the values of the file `config.deepspeed` into `config`, whose own settings have all been read.
/// Adds an error for each value that is malformed or unsupported, or that contradicts one of those settings.
void apply_deepspeed(RunConfig& config, ErrorList& errors);

}  // namespace fp8train::config
