// What operations share in checking their inputs and making their outputs.
#pragma once

#include <string_view>

#include "core/tensor_impl.hpp"
#include "ops/weight.hpp"

namespace fp8train {

/// Each throws a UsageError that names `operation`.
void require_plain(std::string_view operation, const Tensor& tensor);
void require_features(std::string_view operation, const Tensor& tensor, std::int64_t features);
void require_alike(std::string_view operation, const Tensor& a, const Tensor& b);
void require_device(std::string_view operation, const Tensor& tensor, const Device& device);
void require_indices(std::string_view operation, const Tensor& tensor);

/// Attaches an amax to `output`, for the kernel that writes `output` to fill. It saves an FP8 cast a pass.
Tensor attach_amax(const Tensor& output);

/// op::GatherRows, without a gradient.
Tensor gather_rows(const Tensor& table, const Tensor& indices);

/// Each takes an absent weight too.
Tensor plain_values(Weight* weight);
bool is_trainable(const Weight* weight);

/// The weight's gradient scratch, ready to be added to; undefined for an absent or frozen weight.
Tensor gradient_sum(Weight* weight);

}  // namespace fp8train
