// Turns a precision, a level and a ZeRO stage into independent choices of storage.
#pragma once

#include "fp8train/options.hpp"
#include "fp8train/tensor.hpp"

namespace fp8train {

struct StateFormat {
  DType master = DType::F32;
  DType gradient = DType::F32;
  DType first_moment = DType::F32;
  DType second_moment = DType::F32;
  DType wire = DType::F32;                 ///< Of one rank's contribution to a gradient.
  DType open_ended_gradient = DType::F32;  ///< Of a sum that has more micro-batches than were announced.
};

struct StoragePolicy {
  StateFormat matrices;  ///< Vectors always have the default format.
  DType compute_dtype = DType::F32;
  Scaling fp8_weight_scaling = Scaling::PerTensor;
  bool keeps_working_weights = false;  ///< Otherwise they are cast from the master on use.
  bool accumulates = false;            ///< A step has several micro-batches.
  int zero_stage = 0;
  std::int64_t bucket_elements = 0;  ///< The most of a gradient in one collective.
};

StoragePolicy storage_policy(const EngineOptions& options);

}  // namespace fp8train
