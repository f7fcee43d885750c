#include "fp8/casts.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/backend.hpp"

namespace fp8train {

Tensor LayerInput::computed() const {
  if (norm) backend_of(tensor).run(*norm);
  return tensor;
}

Fp8Casts::Fp8Casts(const Device& device, const Fp8Options& options, std::vector<std::string> layers)
    : recipe_(recipe_of(options)),
      layers_(std::move(layers)),
      histories_(2 * layers_.size(), AmaxHistory(options)),
      pending_(device, std::ssize(histories_)),
      ranges_(Tensor::zeros(device, {std::ssize(histories_)}, DType::F32)) {}

Operand Fp8Casts::cast(const LayerInput& x, int layer, Role role, const CastRequest& request) const {
  const Tensor matrix = as_matrix(x.tensor);
  const op::Quantize quantize = plan(matrix, matrix.shape(), layer, role, request);
  if (x.norm) {
    op::QuantizeNorm both{.norm = *x.norm, .cast = quantize};
    if (fuses(layer, role)) both.norm.amax = {};
    backend_of(matrix).run(both);
  } else {
    backend_of(matrix).run(quantize);
  }
  return {.rows = quantize.out, .transposed = quantize.transposed};
}

bool Fp8Casts::fuses(int layer, Role role) const {
  const bool knows_scale = format_of(role).block != kEntireTensor || history(layer, role).range() > 0;
  return knows_scale && backend_of(ranges_).fp8_support().fuses_casts;
}

Operand Fp8Casts::cast(const PendingSwiglu& swiglu, int layer, Role role, const CastRequest& request) const {
  const Tensor& in = swiglu.in;
  const Shape shape = swiglu.out_grad.defined() ? in.shape() : with_columns(in.shape(), columns_of(in) / 2);
  const op::Quantize quantize = plan(in, shape, layer, role, request);
  backend_of(in).run(op::QuantizeSwiglu{.cast = quantize, .out_grad = swiglu.out_grad});
  return {.rows = quantize.out, .transposed = quantize.transposed};
}

Tensor Fp8Casts::cast_weight(const Tensor& weight, bool transposed) const {
  const Shape shape = transposed ? Shape{weight.size(1), weight.size(0)} : weight.shape();
  Tensor out = Tensor::empty(weight.device(), shape, recipe_.weight.dtype, recipe_.weight.scaling());
  op::Quantize quantize{.in = weight};
  (transposed ? quantize.transposed : quantize.out) = out;
  backend_of(weight).run(quantize);
  return out;
}

op::Quantize Fp8Casts::plan(const Tensor& in, const Shape& shape, int layer, Role role,
                            const CastRequest& request) const {
  const DType dtype = format_of(role).dtype;
  const Scaling scaling = format_of(role).scaling();
  const Fp8Support support = backend_of(in).fp8_support();

  op::Quantize quantize{.in = in};
  if (scaling == Scaling::PerTensor) quantize.amax = amax_for(in, site(layer, role));
  quantize.out = Tensor::empty(in.device(), shape, dtype, scaling);
  if (request.columns && (has_row_blocks(scaling) || support.prefers_copies)) {
    const Shape padded{shape[1], round_up(shape[0], support.row_multiple)};
    quantize.transposed = Tensor::empty(in.device(), padded, dtype, scaling);
  }
  if (request.observe) quantize.stats = pending_.at(site(layer, role));
  return quantize;
}

Tensor Fp8Casts::amax_for(const Tensor& matrix, std::int64_t site) const {
  if (histories_[site].range() > 0) return ranges_.slice(site, site + 1);
  if (matrix.impl().amax.defined()) return matrix.impl().amax;
  Tensor amax = Tensor::empty(matrix.device(), {1}, DType::F32);
  backend_of(matrix).run(op::Amax{.in = matrix, .amax = amax});
  return amax;
}

double Fp8Casts::history_factor(std::size_t site) const {
  return static_cast<Role>(site % 2) == Role::OutputGradient ? loss_scale_ : 1;
}

void Fp8Casts::begin_step(double loss_scale) {
  loss_scale_ = loss_scale;
  pending_.zero();
  if (!recipe_.delayed) return;
  std::vector<float> ranges(histories_.size());
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    const double range = histories_[i].range() * history_factor(i);
    ranges[i] = static_cast<float>(std::min<double>(range, std::numeric_limits<float>::max()));
  }
  upload(ranges_, ranges.data());
}

void Fp8Casts::commit(std::span<const CastStats> stats) {
  if (!recipe_.delayed) return;
  for (std::size_t i = 0; i < stats.size(); ++i) {
    if (stats[i].elements > 0) histories_[i].push(static_cast<float>(stats[i].amax / history_factor(i)));
  }
}

std::optional<std::string> Fp8Casts::first_non_finite(std::span<const CastStats> stats, Role role) const {
  const auto count = static_cast<int>(layers_.size());
  for (int i = 0; i < count; ++i) {
    const int layer = role == Role::Input ? i : count - 1 - i;
    if (!std::isfinite(stats[site(layer, role)].amax)) return layers_[layer];
  }
  return std::nullopt;
}

}  // namespace fp8train
