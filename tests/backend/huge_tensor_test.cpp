// Tensors of more than 2^31 elements, where a 32-bit index wraps. All elements are zero but the last.
#include "backend/backend.hpp"
#include "backend/cpu/cpu_backend.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

constexpr std::int64_t kColumns = 32768;
constexpr std::int64_t kRows = 65536 + kFp8BlockSize;
constexpr std::int64_t kElements = kRows * kColumns;
static_assert(kElements > std::int64_t{1} << 31);

/// Every dtype holds it exactly, under every scale that it gets here.
constexpr float kLast = -3.5F;

Tensor last_block(const Tensor& tensor) {
  return tensor.reshape({-1}).slice(tensor.numel() - kStateBlockSize, tensor.numel());
}

float last_of(const Tensor& tensor) { return last_block(tensor).to_floats().back(); }

Tensor vector_ending_in(const Device& device, float last, DType dtype, Scaling scaling = Scaling::None) {
  Tensor tensor = Tensor::zeros(device, {kElements}, dtype, scaling);
  std::vector<float> values(kStateBlockSize);
  values.back() = last;
  backend_of(device).run(
      op::StoreState{.values = Tensor::from_host(device, {kStateBlockSize}, values), .state = last_block(tensor)});
  return tensor;
}

/// One segment, which is a whole matrix [kRows, kColumns].
DeviceArray<Segment> whole_matrix(const Device& device) {
  DeviceArray<Segment> segments(device, 1);
  segments.set(
      {.blocks = kElements / kStateBlockSize, .elements = kElements, .columns = kColumns, .amax = WeightAmax::PerTile});
  return segments;
}

TEST_CASE("the last of over 2^31 elements is right through the casts") {
  const Device device = make_cpu_device();
  Backend& backend = backend_of(device);
  const Tensor in = vector_ending_in(device, kLast, DType::BF16).reshape({kRows, kColumns});
  const Tensor amax = Tensor::zeros(device, {1}, DType::F32);
  backend.run(op::Amax{.in = in, .amax = amax});
  CHECK(amax.item() == -kLast);

  for (const Scaling scaling : {Scaling::PerTensor, Scaling::Block}) {
    const op::Quantize quantize{.in = in,
                                .amax = scaling == Scaling::PerTensor ? amax : Tensor(),
                                .out = Tensor::zeros(device, {kRows, kColumns}, DType::E4M3, scaling),
                                .transposed = Tensor::zeros(device, {kColumns, kRows}, DType::E4M3, scaling),
                                .stats = DeviceArray<CastStats>(device, 1)};
    backend.run(quantize);
    CHECK(last_of(quantize.out) == kLast);
    CHECK(last_of(quantize.transposed) == kLast);
    CHECK(quantize.stats.read().front().elements == kElements);

    fill_zero(last_block(in));
    backend.run(op::Convert{.in = quantize.out, .out = in});
    CHECK(last_of(in) == kLast);
  }
}

TEST_CASE("the last of over 2^31 elements is right when state is stored and summed") {
  const Device device = make_cpu_device();
  const Tensor state = Tensor::zeros(device, {kElements}, DType::E4M3, Scaling::Block);
  backend_of(device).run(op::StoreState{.values = vector_ending_in(device, kLast, DType::F32), .state = state});
  CHECK(last_of(state) == kLast);

  const DeviceArray<double> sums(device, 1);
  backend_of(device).run(op::SumSquares{.state = state, .segments = whole_matrix(device), .sums = sums});
  CHECK(sums.read().front() == kLast * kLast);
}

TEST_CASE("the last of over 2^31 weights is right through AdamW and the cast of the weights") {
  const Device device = make_cpu_device();
  Backend& backend = backend_of(device);
  const Tensor master = vector_ending_in(device, kLast + 1, DType::F16, Scaling::Block);
  const Tensor amaxes = Tensor::zeros(device, {kElements / kFp8BlockSize / kFp8BlockSize}, DType::F32);
  backend.run(op::MasterAmax{.master = master, .segments = whole_matrix(device), .amaxes = amaxes});
  CHECK(last_of(amaxes) == -(kLast + 1));

  // With a gradient of 1, m is 1 and √v + epsilon is 2, so the weight falls by 1.
  const DeviceArray<AdamStep> step(device, 1);
  step.set({.gradient_factor = 1,
            .one_minus_beta1 = 1,
            .one_minus_beta2 = 1,
            .epsilon = 1,
            .step_size = 2,
            .root_correction = 1});
  backend.run(op::AdamW{.shard = {.master = master,
                                  .gradient = vector_ending_in(device, 1, DType::E4M3, Scaling::Block),
                                  .first_moment = Tensor::zeros(device, {kElements}, DType::E4M3, Scaling::Block),
                                  .second_moment = Tensor::zeros(device, {kElements}, DType::UE4M4, Scaling::Block),
                                  .segments = whole_matrix(device),
                                  .amaxes = amaxes},
                        .step = step});
  CHECK(last_of(master) == kLast);
  CHECK(last_of(amaxes) == -kLast);

  const Tensor working = Tensor::zeros(device, {kRows, kColumns}, DType::E4M3, Scaling::Tile);
  backend.run(op::CastWeight{.master = master, .amaxes = amaxes, .out = working});
  CHECK(working.slice(kRows - kFp8BlockSize, kRows).to_floats().back() == kLast);
}

}  // namespace
}  // namespace fp8train
