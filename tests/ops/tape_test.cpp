#include "ops/tape.hpp"

#include "core/device_memory.hpp"
#include "fp8train/ops.hpp"
#include "fp8train/runtime.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace fp8train {
namespace {

struct Watched {
  Device device = Runtime({.device = "cpu", .threads = 1}).device();
  std::shared_ptr<Tape> tape = std::make_shared<Tape>();
  Tensor x = Tensor::from_host(device, {2}, std::vector{-1.0F, 2.0F});
  Edge to_x = tape->watch(x);
};

TEST_CASE_METHOD(Watched, "the backward pass frees what the forward pass saved") {
  const std::int64_t before = device.memory().pool().stats().used_bytes;
  Edge(activate(activate(x, Activation::Relu), Activation::Relu))
      .add(Tensor::from_host(device, {2}, std::vector{3.0F, 4.0F}));
  CHECK(device.memory().pool().stats().used_bytes > before);
  tape->run_backward();
  CHECK(to_x.take().to_floats() == std::vector{0.0F, 4.0F});
  CHECK(device.memory().pool().stats().used_bytes == before);
}

TEST_CASE_METHOD(Watched, "a branch that no gradient reaches is passed over") {
  activate(x, Activation::Gelu);
  tape->run_backward();
  CHECK_FALSE(to_x.take().defined());
}

TEST_CASE_METHOD(Watched, "nothing is recorded in evaluation or after detach") {
  CHECK_FALSE(Edge(activate(x.detach(), Activation::Relu)));
  tape->mode = Tape::Mode::Evaluate;
  CHECK_FALSE(Edge(activate(x, Activation::Relu)));
}

TEST_CASE_METHOD(Watched, "a gradient comes back through a slice of another dtype") {
  Edge(x.to(DType::BF16).slice(1, 2)).add(Tensor::from_host(device, {1}, std::vector{3.0F}).to(DType::BF16));
  tape->run_backward();
  const Tensor gradient = to_x.take();
  CHECK(gradient.dtype() == DType::F32);
  CHECK(gradient.to_floats() == std::vector{0.0F, 3.0F});
}

TEST_CASE_METHOD(Watched, "a gradient is never lost unnoticed") {
  CHECK_THROWS_WITH(x.to(DType::E4M3), mentions("detach()"));
  tape->run_backward();
  CHECK_THROWS_WITH(activate(x, Activation::Relu), mentions("before the last backward()"));
}

TEST_CASE_METHOD(Watched, "an operation names operands that do not fit") {
  CHECK_THROWS_WITH(add(x, test::normal_tensor(device, {3}, 1)), mentions("fp32 [2] and fp32 [3]"));
  CHECK_THROWS_WITH(add(x, test::normal_tensor(Runtime().device(), {2}, 1)), mentions("another Runtime"));
  CHECK_THROWS_WITH(activate(x.detach().to(DType::E4M3), Activation::Relu), mentions("e4m3 [2]"));
  CHECK_THROWS_WITH(cross_entropy(x, x), mentions("int32"));
  CHECK_THROWS_WITH(cross_entropy(x, Tensor::zeros(device, {2}, DType::I32)), mentions("one label for each row"));
}

}  // namespace
}  // namespace fp8train
