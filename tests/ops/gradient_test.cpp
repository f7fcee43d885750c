// Every differentiable operation against central differences, in FP32.
#include <functional>

#include "fp8train/runtime.hpp"
#include "ops/differentiable.hpp"
#include "ops/loss.hpp"
#include "ops/low_rank.hpp"
#include "ops/windows.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace fp8train {
namespace {

using Indices = std::vector<std::int32_t>;

/// An input of a case, which the case uses either as an activation or as a weight.
class Variable final : public Weight {
 public:
  Variable(Tape& tape, Tensor values) : tensor(std::move(values)), edge_(tape.watch(tensor)) {}

  const Shape& shape() const override { return tensor.shape(); }
  bool trainable() const override { return true; }
  Tensor values(WeightForm /*form*/) override { return tensor; }
  Scratch gradient_scratch() override {
    const bool fresh = !gradient_.defined();
    if (fresh) gradient_ = empty_like(tensor);
    return {gradient_, fresh};
  }

  std::vector<float> gradient() const { return (gradient_.defined() ? gradient_ : edge_.take()).to_floats(); }

  Tensor tensor;

 private:
  Edge edge_;
  Tensor gradient_;
};

struct Scene {
  Device device;
  std::shared_ptr<Tape> tape = std::make_shared<Tape>();
  std::vector<Variable> in;

  Tensor indices(const Indices& values) const { return Tensor::from_host(device, {std::ssize(values)}, values); }

  op::DropoutMask mask(float rate) const { return {.rate = rate, .site = 5, .key = DeviceArray<RandomKey>(device, 1)}; }

  /// A loss that every element of `x` matters to.
  Loss score(const Tensor& x) const {
    Indices labels(rows_of(x));
    for (std::size_t row = 0; row < labels.size(); ++row) labels[row] = static_cast<int>(row % columns_of(x));
    return cross_entropy(x, indices(labels));
  }
};

struct Case {
  const char* name;
  std::vector<Shape> shapes;
  std::function<Loss(Scene&)> loss;
};

Loss attend(Scene& s, int heads, int key_value_heads, float dropout) {
  return s.score(causal_attention(s.in[0].tensor, Sequences(s.device, Indices{4, 1, 0, 6}),
                                  {.heads = heads, .key_value_heads = key_value_heads, .dropout = s.mask(dropout)}));
}

Loss normalise(Scene& s, Weight* bias, const Tensor& stream) {
  const Norm norm{.weight = &s.in[1], .bias = bias, .epsilon = 1e-5F, .centred = bias != nullptr};
  const PendingResidual out = add_norm(*s.tape, norm, {.stream = stream, .branch = s.in[0].tensor});
  return s.score(add(out.stream, out.branch.computed()));
}

Loss turn(Scene& s, Weight* query_weight, Weight* key_weight) {
  return s.score(rotate(*s.tape, s.in[0].tensor, Sequences(s.device, Indices{4, 0, 7}),
                        {.frequencies = rotary_frequencies(s.device, std::vector{1.0, 0.3, 0.01}),
                         .heads = 2,
                         .query_weight = query_weight,
                         .key_weight = key_weight,
                         .epsilon = 1e-6F}));
}

/// With four outputs.
Loss adapt(Scene& s, const Tensor& rows_of_b) {
  const Tensor scale = Tensor::from_host(s.device, {1}, std::vector{0.3F});
  const LowRank layer{.a = &s.in[1], .b = &s.in[2], .out_features = 4, .scale = scale, .rows_of_b = rows_of_b};
  return s.score(low_rank(*s.tape, layer, s.in[0].tensor));
}

Loss slide(Scene& s, const Window& window, Weight* bias) {
  return s.score(convolve(*s.tape, {.window = window, .weight = &s.in[1], .bias = bias}, s.in[0].tensor));
}

std::vector<Case> cases() {
  return {
      {"cross_entropy",
       {{4, 7}},
       [](Scene& s) {
         return cross_entropy(s.in[0].tensor, s.indices({6, -100, 0, 2}));
       }},
      {"add", {{3, 5}, {3, 5}}, [](Scene& s) { return s.score(add(s.in[0].tensor, s.in[1].tensor)); }},
      {"two uses through a view",
       {{3, 4}},
       [](Scene& s) {
         const Tensor& x = s.in[0].tensor;
         return s.score(add(activate(x.reshape({2, 6}), Activation::Gelu).reshape({3, 4}), x));
       }},
      {"relu", {{3, 5}}, [](Scene& s) { return s.score(activate(s.in[0].tensor, Activation::Relu)); }},
      {"gelu", {{3, 9}}, [](Scene& s) { return s.score(activate(s.in[0].tensor, Activation::Gelu)); }},
      {"gelu_tanh", {{3, 9}}, [](Scene& s) { return s.score(activate(s.in[0].tensor, Activation::GeluTanh)); }},
      {"swiglu", {{3, 10}}, [](Scene& s) { return s.score(swiglu(s.in[0].tensor)); }},
      {"dropout", {{4, 9}}, [](Scene& s) { return s.score(dropout(s.in[0].tensor, s.mask(0.3F))); }},
      {"embedding",
       {{5, 4}},
       [](Scene& s) {
         return s.score(embedding(*s.tape, s.in[0], s.indices({3, 0, 3, 4})));
       }},
      {"embedding from a later row",
       {{5, 4}},
       [](Scene& s) {
         return s.score(embedding(*s.tape, s.in[0], s.indices({2, 0, 2}), 2));
       }},
      {"linear",
       {{2, 3, 5}, {4, 5}, {4}},
       [](Scene& s) { return s.score(linear(*s.tape, {.weight = &s.in[1], .bias = &s.in[2]}, {s.in[0].tensor})); }},
      {"low_rank", {{2, 3, 5}, {2, 5}, {4, 2}}, [](Scene& s) { return adapt(s, {}); }},
      {"low_rank on two runs of outputs",
       {{3, 5}, {4, 5}, {3, 2}},
       [](Scene& s) {
         return adapt(s, s.indices({0, -1, 1, -1, -1, -1, -1, 2}));
       }},
      {"linear_cross_entropy",
       {{5, 3}, {7, 3}, {7}},
       [](Scene& s) {
         return linear_cross_entropy(*s.tape, {.weight = &s.in[1], .bias = &s.in[2]}, s.in[0].tensor,
                                     Indices{-100, 6, 0, -100, 3});
       }},
      {"a tied head",
       {{6, 4}},
       [](Scene& s) {
         const Tensor x = embedding(*s.tape, s.in[0], s.indices({1, 5, 1}));
         return linear_cross_entropy(*s.tape, {.weight = &s.in[0]}, x, Indices{5, 1, 2});
       }},
      {"convolution",
       {{2, 5, 4, 2}, {3, 3, 3, 2}, {3}},
       [](Scene& s) { return slide(s, {.size = 3, .stride = 2, .padding = 1}, &s.in[2]); }},
      {"convolution without a bias",
       {{1, 4, 3, 1}, {4, 2, 2, 1}},
       [](Scene& s) { return slide(s, {.size = 2}, nullptr); }},
      {"max_pool2d", {{1, 4, 5, 3}}, [](Scene& s) { return s.score(max_pool2d(s.in[0].tensor, 2)); }},
      {"overlapping max_pool2d",
       {{1, 4, 3, 2}},
       [](Scene& s) { return s.score(max_pool2d(s.in[0].tensor, 3, {.stride = 2, .padding = 1})); }},
      {"norm", {{3, 7}, {7}, {7}}, [](Scene& s) { return normalise(s, &s.in[2], {}); }},
      {"add_norm", {{3, 7}, {7}, {7}, {3, 7}}, [](Scene& s) { return normalise(s, &s.in[2], s.in[3].tensor); }},
      {"rms add_norm", {{3, 7}, {7}, {3, 7}}, [](Scene& s) { return normalise(s, nullptr, s.in[2].tensor); }},
      {"rotary", {{11, 24}}, [](Scene& s) { return turn(s, nullptr, nullptr); }},
      {"rotary with head norms", {{11, 24}, {6}, {6}}, [](Scene& s) { return turn(s, &s.in[1], &s.in[2]); }},
      {"attention", {{11, 24}}, [](Scene& s) { return attend(s, 2, 2, 0); }},
      {"grouped attention with dropout", {{11, 24}}, [](Scene& s) { return attend(s, 4, 2, 0.25F); }},
  };
}

Scene stage(const Device& device, const Case& test_case, const std::vector<std::vector<float>>& values) {
  Scene scene{.device = device};
  for (std::size_t i = 0; i < values.size(); ++i) {
    scene.in.emplace_back(*scene.tape, Tensor::from_host(device, test_case.shapes[i], values[i]));
  }
  return scene;
}

TEST_CASE("gradients match finite differences") {
  constexpr float kStep = 0x1p-8F;
  constexpr float kSeed = 0.5F;
  const Device device = Runtime({.device = "cpu", .threads = 1}).device();

  for (const Case& test_case : cases()) {
    std::vector<std::vector<float>> values;
    values.reserve(test_case.shapes.size());
    for (const Shape& shape : test_case.shapes) values.push_back(test::normal_values(numel_of(shape), values.size()));
    const auto loss_now = [&] {
      Scene scene = stage(device, test_case, values);
      scene.tape->mode = Tape::Mode::Evaluate;
      return test_case.loss(scene).sum();
    };

    Scene scene = stage(device, test_case, values);
    const Loss loss = test_case.loss(scene);
    loss.terms()[0].impl->seed = Tensor::from_host(device, {1}, std::vector{kSeed});
    scene.tape->run_backward();
    CHECK(loss.sum() == loss_now());

    for (std::size_t input = 0; input < values.size(); ++input) {
      std::vector<float> expected;
      for (float& value : values[input]) {
        const float middle = std::exchange(value, value + kStep);
        const double above = loss_now();
        value = middle - kStep;
        expected.push_back(static_cast<float>(kSeed * (above - loss_now()) / (2 * kStep)));
        value = middle;
      }
      INFO(test_case.name << ", input " << input);
      CHECK(test::relative_error(scene.in[input].gradient(), expected) < 1e-3);
    }
  }
}

TEST_CASE("a head that takes several chunks equals the plain loss of its logits") {
  const Device device = Runtime({.device = "cpu", .threads = 2}).device();
  const Case shapes{.shapes = {{270, 2}, {74000, 2}}};
  const std::vector values = {test::normal_values(540, 1), test::normal_values(148000, 2)};
  Indices labels(270);
  for (int row = 0; row < 270; ++row) labels[row] = row % 50 == 7 ? kIgnoreLabel : row * 271;

  Scene chunked = stage(device, shapes, values);
  Scene whole = stage(device, shapes, values);
  const Loss chunked_loss =
      linear_cross_entropy(*chunked.tape, {.weight = &chunked.in[1]}, chunked.in[0].tensor, labels);
  const Loss whole_loss =
      cross_entropy(linear(*whole.tape, {.weight = &whole.in[1]}, {whole.in[0].tensor}), whole.indices(labels));
  chunked_loss.terms()[0].impl->seed = whole_loss.terms()[0].impl->seed =
      Tensor::from_host(device, {1}, std::vector{1.0F});
  chunked.tape->run_backward();
  whole.tape->run_backward();

  CHECK(chunked_loss.count() == 264);
  CHECK(chunked_loss.sum() == Approx(whole_loss.sum()).epsilon(1e-6));
  for (const int input : {0, 1})
    CHECK(test::relative_error(chunked.in[input].gradient(), whole.in[input].gradient()) < 1e-5);
}

}  // namespace
}  // namespace fp8train
