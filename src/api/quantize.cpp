#include "backend/backend.hpp"
#include "core/check.hpp"
#include "fp8train/standalone.hpp"
#include "ops/operands.hpp"
#include "zero/shard.hpp"
#include "zero/state_tensor.hpp"

namespace fp8train {
namespace {

/// Tiles are cut as for an Engine's weights: from master weights.
void cast_to_tiles(const Tensor& matrix, const Tensor& out) {
  const FlatParameter parameter{.shape = matrix.shape(), .amax = WeightAmax::PerTile};
  const Tensor amaxes = Tensor::zeros(matrix.device(), {amax_count(parameter)}, DType::F32);
  const Placement placement(out.device(), make_single_process(), {});
  const Shard shard(placement, FlatLayout({parameter}), amaxes, {.home = out.device(), .trainable = false});
  backend_of(matrix).convert(matrix.reshape({-1}), shard.master(0, shard.held(0)).slice(0, matrix.numel()));
  shard.measure_amaxes();
  shard.cast_weight(0, shard.load_master(0), out);
}

}  // namespace

Tensor quantize(const Tensor& x, DType dtype, Scaling scaling) {
  require_plain("quantize", x);
  if (dtype != DType::E4M3 && (dtype != DType::E5M2 || scaling == Scaling::Tile)) {
    fail<UsageError>("quantize: the dtype must be e4m3, or without tiles e5m2, not {}", to_string(dtype));
  }
  if (scaling == Scaling::None) fail<UsageError>("quantize: for a cast without scales, call Tensor::to()");
  Tensor out = Tensor::empty(x.device(), x.shape(), dtype, scaling);
  if (scaling == Scaling::Tile) {
    cast_to_tiles(x, out);
    return out;
  }
  op::Quantize cast{.in = x, .out = out};
  if (scaling == Scaling::PerTensor) {
    cast.amax = Tensor::empty(x.device(), {1}, DType::F32);
    backend_of(x).run(op::Amax{.in = x, .amax = cast.amax});
  }
  backend_of(x).run(cast);
  return out;
}

}  // namespace fp8train
