#include "zero/storage_policy.hpp"

#include <limits>

#include "core/device_memory.hpp"
#include "fp8/recipe.hpp"

namespace fp8train {
namespace {

/// Each rounding of an E4M3 running sum adds noise: about 8% of the sum's norm after this many, and 24% after 128.
constexpr int kMostFp8Accumulations = 8;

StateFormat format_of(OptLevel level) {
  using enum DType;
  switch (level) {
    case OptLevel::O0:
      return {F32, F32, F32, F32};
    case OptLevel::O1:
      return {F16, E4M3, F32, F32};
    case OptLevel::O2:
    case OptLevel::O3:
      return {F16, E4M3, E4M3, F16};
    case OptLevel::O4:
      break;
  }
  return {F16, E4M3, E4M3, UE4M4};
}

DType gradient_dtype(const EngineOptions& options, DType of_level, int micro_batches) {
  switch (options.fp8.grad_dtype) {
    case GradientStorage::E4M3:
      return DType::E4M3;
    case GradientStorage::BF16:
      return DType::BF16;
    case GradientStorage::FP32:
      return DType::F32;
    case GradientStorage::Auto:
      break;
  }
  return of_level == DType::E4M3 && micro_batches > kMostFp8Accumulations ? DType::BF16 : of_level;
}

DType compute_dtype(const EngineOptions& options) {
  switch (options.precision) {
    case Precision::BF16:
      return DType::BF16;
    case Precision::FP16:
      return DType::F16;
    case Precision::FP32:
      return DType::F32;
    case Precision::FP8:
      break;
  }
  return options.fp8.compute_dtype;
}

bool keeps_working_weights(const EngineOptions& options) {
  if (options.zero_stage > 0) return options.zero_stage < 3;
  return options.precision == Precision::FP8 && options.opt_level == OptLevel::O3;
}

}  // namespace

StoragePolicy storage_policy(const EngineOptions& options) {
  StoragePolicy policy{.compute_dtype = compute_dtype(options),
                       .fp8_weight_scaling = recipe_of(options.fp8).weight.scaling(),
                       .keeps_working_weights = keeps_working_weights(options),
                       .accumulates = options.gradient_accumulation_steps > 1,
                       .offloads_optimizer = options.offload_optimizer,
                       .offloads_parameters = options.offload_param,
                       .recomputes = options.gradient_checkpointing || options.activation_offloading,
                       .zero_stage = options.zero_stage,
                       .bucket_elements = options.reduce_bucket_size};
  if (options.precision == Precision::FP8) {
    policy.matrices = format_of(options.opt_level);
    const DType of_level = policy.matrices.gradient;
    policy.matrices.gradient = gradient_dtype(options, of_level, options.gradient_accumulation_steps);
    policy.matrices.open_ended_gradient = gradient_dtype(options, of_level, std::numeric_limits<int>::max());
    // A contribution is rounded for sending only once, so that dtype need not widen with the running sum.
    policy.matrices.communication =
        options.fp8.grad_dtype == GradientStorage::Auto ? of_level : policy.matrices.gradient;
  }
  return policy;
}

Placement::Placement(const Device& compute_device, std::shared_ptr<Communicator> communicator,
                     const StoragePolicy& storage)
    : device(compute_device),
      link(std::make_shared<HostLink>(device)),
      optimizer_home(storage.offloads_optimizer ? link->host() : device),
      parameter_home(storage.offloads_parameters ? link->host() : device),
      ranks(std::move(communicator)),
      policy(storage) {
  if (policy.recomputes || offloads()) device.memory().pool().keep_large_tensors_apart();
}

}  // namespace fp8train
