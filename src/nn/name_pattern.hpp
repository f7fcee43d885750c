#pragma once

#include <cstdint>
#include <string_view>

namespace fp8train {

/// Whether `pattern` matches a run of complete dot-separated parts of `name`. A `*` stands for any text.
bool matches_name(std::string_view pattern, std::string_view name);

/// A number for a name that is the same in every run, to key the random numbers of a module or parameter.
std::uint64_t hash_name(std::string_view name);

}  // namespace fp8train
