#include "fp8train/tensor.hpp"

#include <cmath>

#include "core/device_memory.hpp"
#include "core/readback.hpp"
#include "fp8train/error.hpp"
#include "fp8train/runtime.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

using Floats = std::vector<float>;

Device cpu() { return Runtime({.device = "cpu", .threads = 1}).device(); }

/// Ones, each times its scale. The scales are 1, 2, 3 and so on.
Tensor numbered_blocks(const Shape& shape, Scaling scaling) {
  const Device device = cpu();
  Tensor tensor = Tensor::empty(device, shape, DType::E4M3, scaling);
  const std::uint8_t one = 0x38;
  upload(tensor, std::vector<std::uint8_t>(tensor.numel(), one).data());
  Floats scales(tensor.scales().numel());
  for (std::size_t i = 0; i < scales.size(); ++i) scales[i] = static_cast<float>(i + 1);
  upload(tensor.scales(), scales.data());
  return tensor;
}

TEST_CASE("views and copies and items work alike in every floating dtype") {
  const DType dtype = GENERATE(DType::F32, DType::BF16, DType::F16, DType::E4M3, DType::E5M2, DType::UE4M4);
  const Tensor tensor = Tensor::from_host(cpu(), {3, 2}, Floats{0, 1, 2, 3, 4, 6}).to(dtype);
  CHECK(tensor.nbytes() == 6 * size_of(dtype));
  CHECK(tensor.slice(1, 3).to_floats() == Floats{2, 3, 4, 6});
  CHECK(tensor.reshape({-1}).slice(5, 6).item() == 6);
  CHECK(tensor.reshape({2, -1}).shape() == Shape{2, 3});
  CHECK(tensor.slice(2, 2).clone().to_floats().empty());

  const Tensor copy = tensor.clone();
  fill_zero(tensor.slice(1, 2));
  CHECK(tensor.to_floats() == Floats{0, 1, 0, 0, 4, 6});
  CHECK(copy.to_floats() == Floats{0, 1, 2, 3, 4, 6});
}

TEST_CASE("integers come back exactly") {
  const std::int64_t large = (std::int64_t{1} << 40) + 1;
  CHECK(Tensor::from_host(cpu(), {}, std::vector<std::int64_t>{large}).item() == static_cast<double>(large));
  CHECK(Tensor::from_host(cpu(), {2}, std::vector<std::int32_t>{-100, 7}).to_floats() == Floats{-100, 7});
  CHECK_THROWS_WITH(Tensor::zeros(cpu(), {1}, DType::I32).to(DType::F32), mentions("int32 [1]"));
}

TEST_CASE("8-bit dtypes saturate and fp16 overflows") {
  const Tensor huge = Tensor::from_host(cpu(), {1}, Floats{1e6F});
  CHECK(huge.to(DType::E4M3).item() == 448);
  CHECK(huge.to(DType::E5M2).item() == 57344);
  CHECK(std::isinf(huge.to(DType::F16).item()));
}

TEST_CASE("a view of a scaled tensor keeps each element's scale") {
  const Tensor vector = numbered_blocks({300}, Scaling::Block);
  CHECK(vector.slice(256, 257).item() == 3);
  CHECK(vector.slice(128, 300).clone().to_floats().back() == 3);

  const Tensor rows = numbered_blocks({3, 256}, Scaling::Block);
  CHECK(rows.slice(1, 2).to_floats().back() == 4);
  CHECK(rows.reshape({6, 128}).to_floats() == rows.to_floats());

  const Tensor mx = numbered_blocks({3, 64}, Scaling::MxBlock);
  CHECK(mx.slice(1, 2).to_floats().back() == 4);
  CHECK(mx.reshape({192}).slice(160, 161).item() == 6);

  const Tensor tiles = numbered_blocks({130, 129}, Scaling::Tile);
  CHECK(tiles.slice(128, 130).to_floats().front() == 3);
  CHECK(tiles.slice(128, 130).to_floats().back() == 4);

  CHECK(numbered_blocks({5, 7}, Scaling::PerTensor).reshape({35}).slice(3, 4).item() == 1);
}

TEST_CASE("a view that would cut across scale blocks is refused") {
  CHECK_THROWS_WITH(numbered_blocks({300}, Scaling::Block).slice(5, 200), mentions("cuts across"));
  CHECK_THROWS_WITH(numbered_blocks({2, 100}, Scaling::Block).reshape({200}), mentions("cuts across"));
  CHECK_THROWS_WITH(numbered_blocks({256, 128}, Scaling::Tile).reshape({128, 256}), mentions("cuts across"));
  CHECK_THROWS_WITH(numbered_blocks({256, 128}, Scaling::Tile).slice(64, 128), mentions("cuts across"));
}

TEST_CASE("zeros have scales of one even without elements") {
  const Tensor tensor = Tensor::zeros(cpu(), {0, 4}, DType::E4M3, Scaling::PerTensor);
  CHECK(tensor.scales().item() == 1);
  CHECK(tensor.to(DType::BF16).shape() == Shape{0, 4});
}

TEST_CASE("bad shapes and ranges are named") {
  const Tensor tensor = Tensor::zeros(cpu(), {2, 3}, DType::BF16);
  CHECK_THROWS_WITH(tensor.reshape({4, -1}), mentions("bf16 [2, 3]"));
  CHECK_THROWS_WITH(tensor.slice(1, 3), mentions("[1, 3)"));
  CHECK_THROWS_WITH(tensor.size(2), mentions("no dimension 2"));
  CHECK_THROWS_AS(tensor.item(), UsageError);
  CHECK_THROWS_AS(Tensor().shape(), UsageError);
  CHECK_THROWS_WITH(Tensor::empty(cpu(), {2, -3}, DType::F32), mentions("negative"));
  CHECK_THROWS_WITH(Tensor::empty(cpu(), {1LL << 40, 1LL << 40}, DType::F32), mentions("too large"));
  CHECK_THROWS_AS(Tensor::empty(cpu(), {1LL << 56}, DType::F32), OutOfMemoryError);
  CHECK_THROWS_WITH(Tensor::from_host(cpu(), {3}, Floats{1, 2}), mentions("2 values"));
}

TEST_CASE("memory returns to the pool with the last view") {
  const Device device = cpu();
  Tensor view = Tensor::zeros(device, {1000}, DType::F32).slice(10, 20);
  CHECK(device.memory().pool().stats().used_bytes >= 4000);
  view = {};
  CHECK(device.memory().pool().stats().used_bytes == 0);
  CHECK(device.peak_memory_bytes() >= 4000);
}

TEST_CASE("a readback fills each vector from its own array") {
  const Device device = cpu();
  const DeviceArray<double> doubles(device, std::vector<double>{0.5, 1.5, 2.5});
  const DeviceArray<std::uint8_t> bytes(device, std::vector<std::uint8_t>{7});
  const DeviceArray<double> tail = doubles.slice(1, 3);
  std::vector<std::uint8_t> first;
  std::vector<double> second;
  Readback readback(device);
  readback.add(bytes, first);
  readback.add(tail, second);
  readback.wait();
  CHECK(first == std::vector<std::uint8_t>{7});
  CHECK(second == std::vector<double>{1.5, 2.5});
}

}  // namespace
}  // namespace fp8train
