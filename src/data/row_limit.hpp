// Apart from records.hpp, since fp8train-arrow has this limit too, and uses nothing else of the library's.
#pragma once

#include <cstddef>

namespace fp8train::data {

/// The most text that one row may have.
inline constexpr std::size_t kMaxRowBytes = std::size_t{64} << 20;

}  // namespace fp8train::data
