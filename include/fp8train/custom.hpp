// Operations of your own. They read and write Tensor::data(): host memory on the CPU, and on a GPU device memory, for
// kernels that are queued on RuntimeOptions::cuda_stream.
#pragma once

#include <functional>
#include <vector>

#include "fp8train/ops.hpp"

namespace fp8train {

class ModuleBase;
class Parameter;

/// Turns an output's gradient into one for each input, of that input's shape and dtype. One that is not defined() is
/// zero. It must not write to its argument.
using Backward = std::function<std::vector<Tensor>(const Tensor& output_gradient)>;

/// Declares that the new tensor `output` was computed from `inputs`, and returns it. `backward` runs at most once, and
/// is dropped at once if no input awaits a gradient.
Tensor with_backward(const Tensor& output, const std::vector<Tensor>& inputs, Backward backward);

/// A parameter's values, for the forward() of the module that registered it: a matrix in the compute dtype, a vector
/// in F32. Gradients flow back to the parameter. Do not write to the tensor.
Tensor parameter_values(const ModuleBase& module, const Parameter& parameter);

}  // namespace fp8train
