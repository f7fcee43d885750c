// What every transport must do with device memory. Each check is collective, and uses Catch2's assertions.
#pragma once

#include <cstdint>

#include "fp8train/runtime.hpp"
#include "fp8train/tensor.hpp"

namespace fp8train::test {

/// I32 elements that depend on `key` and their position.
Tensor pattern(const Device& device, std::int64_t count, int key);
bool holds_pattern(const Tensor& tensor, int key);

/// Several messages between each pair of ranks, empty ones and one of `longest` elements among them.
void check_exchange(const Runtime& runtime, std::int64_t longest);
/// Uneven pieces of one buffer.
void check_gather(const Runtime& runtime);
void check_maximize(const Runtime& runtime);
/// Transfers are waited for in any order or dropped, while the pool hands out whatever is freed.
void check_lifetimes(const Runtime& runtime);
/// The same of all-gathers, among other messages between the same ranks.
void check_gather_lifetimes(const Runtime& runtime);

}  // namespace fp8train::test
