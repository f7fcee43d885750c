#include "ops/operands.hpp"

#include "backend/backend.hpp"
#include "core/check.hpp"

namespace fp8train {

void require_plain(std::string_view operation, const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if ((dtype != DType::F32 && dtype != DType::BF16 && dtype != DType::F16) || tensor.scaling() != Scaling::None) {
    fail<UsageError>("{}: takes unscaled fp32, bf16 or fp16, but got {}; convert it with to()", operation,
                     describe(tensor));
  }
}

void require_features(std::string_view operation, const Tensor& tensor, std::int64_t features) {
  if (tensor.shape().empty() || tensor.size(-1) != features) {
    fail<UsageError>("{}: takes {} features in the last dimension, but got {}", operation, features, describe(tensor));
  }
}

void require_alike(std::string_view operation, const Tensor& a, const Tensor& b) {
  require_plain(operation, a);
  require_plain(operation, b);
  require_device(operation, b, a.device());
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) {
    fail<UsageError>("{}: {} and {} differ in shape or dtype", operation, describe(a), describe(b));
  }
}

void require_device(std::string_view operation, const Tensor& tensor, const Device& device) {
  if (tensor.device() != device) {
    fail<UsageError>("{}: {} belongs to another Runtime's device", operation, describe(tensor));
  }
}

void require_indices(std::string_view operation, const Tensor& tensor) {
  if (tensor.dtype() != DType::I32)
    fail<UsageError>("{}: takes int32 indices, but got {}", operation, describe(tensor));
}

Tensor attach_amax(const Tensor& output) {
  return output.impl().amax = Tensor::empty(output.device(), {1}, DType::F32);
}

Tensor gather_rows(const Tensor& table, const Tensor& indices) {
  Shape shape = indices.shape();
  shape.push_back(columns_of(table));
  Tensor out = Tensor::empty(table.device(), shape, table.dtype());
  backend_of(table).run(op::GatherRows{.table = table, .indices = indices, .out = out});
  return out;
}

Tensor plain_values(Weight* weight) { return weight != nullptr ? weight->values(WeightForm::Plain) : Tensor(); }

bool is_trainable(const Weight* weight) { return weight != nullptr && weight->trainable(); }

Tensor gradient_sum(Weight* weight) {
  if (!is_trainable(weight)) return {};
  const Weight::Scratch scratch = weight->gradient_scratch();
  if (scratch.fresh) fill_zero(scratch.sum);
  return scratch.sum;
}

}  // namespace fp8train
