// The changes of a config that save memory.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "config/config.hpp"

namespace fp8train::job {

struct JobShape {
  bool gpu = false;
  int world_size = 1;
};

/// Takes one more step of its kind and returns it as overrides, or returns nothing if there is none left.
using RemedyKind = std::optional<std::string> (*)(Config& config, const JobShape& job);

/// First those that leave the training as it is, and among them the cheapest.
std::span<const RemedyKind> remedy_kinds();

}  // namespace fp8train::job
