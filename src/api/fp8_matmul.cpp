#include "core/check.hpp"
#include "fp8train/standalone.hpp"
#include "ops/linear.hpp"
#include "ops/operands.hpp"

namespace fp8train {
namespace {

constexpr std::string_view kName = "Fp8Product";

/// A weight whose values and gradient are given.
class LentWeight final : public Weight {
 public:
  LentWeight(Tensor values, bool trainable, Tensor gradient = {})
      : values_(std::move(values)), trainable_(trainable), gradient_(std::move(gradient)) {}

  const Shape& shape() const override { return values_.shape(); }
  bool trainable() const override { return trainable_; }
  Tensor values(WeightForm /*form*/) override { return values_; }
  Scratch gradient_scratch() override { return {.sum = gradient_, .fresh = false}; }

 private:
  Tensor values_;
  bool trainable_;
  Tensor gradient_;
};

void require(std::string_view role, const Tensor& tensor, const Device& device, const Shape& shape, DType dtype) {
  require_plain(kName, tensor);
  require_device(kName, tensor, device);
  if (tensor.shape() != shape || tensor.dtype() != dtype) {
    fail<UsageError>("{}: the {} must be {} {}, not {}", kName, role, to_string(dtype), describe(shape),
                     describe(tensor));
  }
}

/// The caller may have written to the memory since an operation measured it.
Tensor unmeasured_matrix(const Tensor& tensor) {
  Tensor matrix = as_matrix(tensor.detach());
  matrix.impl().amax = {};
  return matrix;
}

Tensor kept_copy(const Tensor& weight, const RecipeSpec& recipe) {
  if (!recipe.casts_weights_on_use()) return quantize(weight, recipe.weight.dtype, recipe.weight.scaling());
  require_plain(kName, weight);
  return weight.detach().clone();
}

}  // namespace

struct Fp8Product::Impl {
  Fp8Casts casts;
  Tensor weight;
  Shape input_shape;
  DType dtype;
  Operand input;
};

Fp8Product::Fp8Product(const LinearTensors& operands, const Tensor& output, const Fp8Options& options) {
  const auto& [input, weight, bias] = operands;
  const RecipeSpec recipe = recipe_of(options);
  if (recipe.delayed) fail<UsageError>("{}: the {} recipe needs an Engine", kName, recipe.name);
  require_plain(kName, input);
  const Device& device = input.device();
  require_device(kName, weight, device);
  if (weight.shape().size() != 2) fail<UsageError>("{}: a weight of {} is no matrix", kName, describe(weight));
  require_features(kName, input, weight.size(1));
  require("output", output, device, with_columns(input.shape(), weight.size(0)), input.dtype());
  if (bias.defined()) require("bias", bias, device, {weight.size(0)}, DType::F32);

  impl_ = std::make_shared<Impl>(Impl{.casts = Fp8Casts(device, options, {std::string(kName)}),
                                      .weight = kept_copy(weight, recipe),
                                      .input_shape = input.shape(),
                                      .dtype = input.dtype()});
  LentWeight matrix(impl_->weight, /*trainable=*/true);
  LentWeight vector(bias, /*trainable=*/true);
  const Projection layer{.weight = &matrix, .bias = bias.defined() ? &vector : nullptr, .casts = &impl_->casts};
  impl_->input = layer.forward(LayerInput{unmeasured_matrix(input)}, as_matrix(output), Tape::Mode::Record);
}

void Fp8Product::backward(const Tensor& output_gradient, const LinearTensors& gradients) const {
  const auto& [input, weight, bias] = gradients;
  const Device& device = impl_->weight.device();
  const std::int64_t features = impl_->weight.size(0);
  require("output's gradient", output_gradient, device, with_columns(impl_->input_shape, features), impl_->dtype);
  if (input.defined()) require("input's gradient", input, device, impl_->input_shape, impl_->dtype);
  if (weight.defined()) require("weight's gradient", weight, device, impl_->weight.shape(), DType::F32);
  if (bias.defined()) require("bias's gradient", bias, device, {features}, DType::F32);

  LentWeight matrix(impl_->weight, weight.defined(), weight);
  LentWeight vector(bias, bias.defined(), bias);
  const Projection layer{.weight = &matrix, .bias = &vector, .casts = &impl_->casts};
  layer.backward(impl_->input, unmeasured_matrix(output_gradient), input.defined() ? as_matrix(input) : Tensor());
}

}  // namespace fp8train
