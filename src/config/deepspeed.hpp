// What the values of a DeepSpeed file mean in our keys. docs/deepspeed.md has the rules.
#pragma once

#include "config/config.hpp"
#include "config/faults.hpp"

namespace fp8train::config {

/// Puts the values of the file `config.deepspeed` into `config`, whose own settings have all been read.
/// Adds a fault for each value that is malformed or unsupported, or that contradicts one of those settings.
void apply_deepspeed(RunConfig& config, Faults& faults);

}  // namespace fp8train::config
