#include "zero/shard.hpp"

#include <algorithm>

#include "backend/backend.hpp"
#include "fp8train/runtime.hpp"
#include "optim/adam.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"
#include "zero/state_tensor.hpp"

namespace fp8train {
namespace {

FlatLayout awkward_layout() {
  std::vector<FlatParameter> parameters;
  for (const Shape& shape : {Shape{0, 4}, {1, 1}, {3, 1}, {1, 17}, {127, 1}, {2, 64}, {3, 43}, {10, 100}}) {
    parameters.push_back({.shape = shape, .key = parameters.size()});
  }
  return FlatLayout(parameters);
}

/// Trains each of `ranks` shards on the same gradients for a few steps, and joins their master weights.
std::vector<float> train_in_shards(OptLevel level, int ranks) {
  const Device device = Runtime({.device = "cpu", .threads = 1}).device();
  const EngineOptions options{.opt_level = level};
  const StateFormat format = storage_policy(options).matrices;
  const Placement placement(device, make_single_process(), {});
  const FlatLayout layout = awkward_layout();
  const Tensor no_amaxes = Tensor::empty(device, {0}, DType::F32);

  std::vector<float> weights;
  for (int rank = 0; rank < ranks; ++rank) {
    const Shard shard(placement, layout, no_amaxes, {.home = device, .format = format, .partition = {rank, ranks}});
    for (int update = 1; update <= 3; ++update) {
      const Tensor gradient = zero_state(device, layout.blocks().size(), format.gradient);
      for (int i = 1; i < layout.size(); ++i) {
        backend_of(device).run(
            op::StoreState{.values = test::normal_tensor(device, {numel_of(layout[i].shape)}, 100 * update + i),
                           .state = blocks_of(gradient, layout.blocks_of(i))});
      }
      op::AdamShard operands = shard.adam_state(shard.range());
      operands.gradient = blocks_of(gradient, shard.range());
      operands.decay = true;
      const AdamStep step = adam_step(options, {.update = update, .learning_rate = 0.01, .weight_decay = 0.1});
      backend_of(device).run(op::AdamW{.shard = operands, .step = {device, std::vector{step}}});
    }
    for (int i = 0; i < layout.size(); ++i) {
      const std::vector<float> part = shard.state(i).master.to_floats();
      weights.insert(weights.end(), part.begin(), part.end());
    }
  }
  return weights;
}

TEST_CASE("state is bitwise identical however it is sharded even into empty shards") {
  const OptLevel level = GENERATE(OptLevel::O0, OptLevel::O1, OptLevel::O2, OptLevel::O4);
  const std::vector<float> unsharded = train_in_shards(level, 1);
  REQUIRE(std::ssize(unsharded) == awkward_layout().blocks().size() * kShardGranule);
  REQUIRE(std::ssize(unsharded) - std::ranges::count(unsharded, 0.0F) > 1390);
  for (const int ranks : {2, 4, 19}) CHECK(train_in_shards(level, ranks) == unsharded);
}

constexpr std::int64_t kCastCount = 64 * kFp8BlockSize;

/// The working weights of a matrix whose master weights all equal `master`.
std::vector<float> working_weights(float master, DType dtype, int ranks = 1) {
  const bool tiled = dtype == DType::E4M3;
  const Device device = Runtime({.device = "cpu", .threads = 1}).device();
  const Placement placement(device, make_single_process(), {});
  const FlatLayout layout(
      {{.shape = {64, kFp8BlockSize}, .key = 7, .amax = tiled ? WeightAmax::PerTile : WeightAmax::None}});
  const Tensor amaxes = Tensor::from_host(device, {1}, std::vector{master});
  const StateFormat format = storage_policy({.precision = Precision::BF16}).matrices;

  const Tensor out = Tensor::empty(device, layout[0].shape, dtype, tiled ? Scaling::Tile : Scaling::None);
  for (int rank = 0; rank < ranks; ++rank) {
    const Shard shard(placement, layout, amaxes, {.home = device, .format = format, .partition = {rank, ranks}});
    const Tensor state = shard.state(0).master;
    const Tensor values = Tensor::from_host(device, state.shape(), std::vector<float>(state.numel(), master));
    backend_of(device).run(op::StoreState{.values = values, .state = state});
    shard.cast_weight(0, shard.load_master(0), out);
  }
  return out.to_floats();
}

TEST_CASE("working weights follow a small update of a pre-trained weight in proportion") {
  struct Case {
    DType dtype;
    float start;  ///< Its working weight is 1.
    float gap;    ///< To the next 16-bit value.
    float next;   ///< That value's working weight.
  };
  const auto [dtype, start, gap, next] =
      GENERATE(Case{DType::BF16, 1, 0x1p-7F, 1 + 0x1p-7F}, Case{DType::F16, 1, 0x1p-10F, 1 + 0x1p-10F},
               Case{DType::E4M3, 1.0625F, 0x1p-7F, 1.125F});  // A tie under a tile's scale.

  CHECK(std::ranges::count(working_weights(start, dtype), 1.0F) == kCastCount);
  const std::vector<float> moved = working_weights(start + gap / 8, dtype);
  const std::int64_t raised = std::ranges::count(moved, next);
  CHECK(raised + std::ranges::count(moved, 1.0F) == kCastCount);
  CHECK(std::abs(raised - kCastCount / 8) < 150);  // Five standard deviations.
  CHECK(working_weights(start + gap / 8, dtype, 3) == moved);
}

TEST_CASE("gradients are summed in bf16 beyond eight micro-batches unless a dtype is set") {
  const auto dtype = [](const EngineOptions& options) { return storage_policy(options).matrices.gradient; };
  CHECK(dtype({.gradient_accumulation_steps = 8}) == DType::E4M3);
  CHECK(dtype({.gradient_accumulation_steps = 9}) == DType::BF16);
  CHECK(storage_policy({.gradient_accumulation_steps = 9}).matrices.communication == DType::E4M3);
  CHECK(dtype({.gradient_accumulation_steps = 9, .fp8 = {.grad_dtype = GradientStorage::E4M3}}) == DType::E4M3);
  CHECK(dtype({.opt_level = OptLevel::O0, .gradient_accumulation_steps = 9}) == DType::F32);
  CHECK(dtype({.precision = Precision::BF16, .fp8 = {.grad_dtype = GradientStorage::E4M3}}) == DType::F32);
}

}  // namespace
}  // namespace fp8train
