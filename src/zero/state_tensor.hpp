// Helpers for tensors of whole blocks, which kernels/operations.hpp calls "state".
#pragma once

#include <cstdint>
#include <vector>

#include "comm/communicator.hpp"
#include "zero/parameter_state.hpp"

namespace fp8train {

/// Uninitialised, with block scales unless the dtype has FP32's range.
Tensor empty_state(const Device& device, std::int64_t blocks, DType dtype);
Tensor zero_state(const Device& device, std::int64_t blocks, DType dtype);

/// A view.
Tensor blocks_of(const Tensor& state, BlockRange range);

/// Makes every value zero, whatever the scales were.
void clear_values(const Tensor& state);

/// Copies elements and scales within a device, or between it and the CPU.
void copy_stored(const Tensor& from, const Tensor& to);
/// The tensor itself if it is there already, or else a copy.
Tensor on_device(const Tensor& tensor, const Device& device);

/// A flat view of a tensor's stored numbers, without its scales.
Tensor stored_numbers(const Tensor& tensor);

/// Appends the messages that carry a tensor and its scales.
void add_messages(std::vector<Message>& messages, int rank, const Tensor& tensor);

/// The bytes of a tensor and its scales; 0 if it is not defined.
std::int64_t stored_bytes(const Tensor& tensor);

}  // namespace fp8train
