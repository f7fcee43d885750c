// Every differentiable operation against central differences, in FP32.
#include <functional>

#include "fp8train/math.hpp"
#include "fp8train/runtime.hpp"
#include "ops/convolution.hpp"
#include "ops/cross_entropy.hpp"
#include "ops/delta_rule.hpp"
#include "ops/differentiable.hpp"
#include "ops/loss.hpp"
#include "ops/low_rank.hpp"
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

Loss attend(Scene& s, int heads, int key_value_heads, float dropout, bool causal = true) {
  return s.score(
      attention(s.in[0].tensor, Sequences(s.device, Indices{4, 1, 0, 6}),
                {.heads = heads, .key_value_heads = key_value_heads, .causal = causal, .dropout = s.mask(dropout)}));
}

Loss normalise(Scene& s, Weight* bias, const Tensor& stream) {
  const Norm norm{.weight = &s.in[1], .bias = bias, .epsilon = 1e-5F, .centred = bias != nullptr};
  const PendingResidual out = add_norm(*s.tape, norm, {.stream = stream, .branch = s.in[0].tensor});
  return s.score(add(out.stream, out.branch.computed()));
}

Loss turn(Scene& s, Weight* query_weight, Weight* key_weight) {
  return s.score(rotate(*s.tape, s.in[0].tensor, Sequences(s.device, Indices{4, 0, 7}),
                        {.frequencies = rotary_frequencies(s.device, std::vector{1.0, 0.3}),
                         .long_frequencies = rotary_frequencies(s.device, std::vector{0.5, 0.01}),
                         .short_length = 5,
                         .amplitude = 1.25F,
                         .head_size = 6,
                         .heads = 2,
                         .query_weight = query_weight,
                         .key_weight = key_weight,
                         .epsilon = 1e-6F,
                         .adds_one = true}));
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

/// With one key head of 3 features, and two value heads of 2.
Loss recur(Scene& s) {
  const Tensor& rate = s.in[1].tensor;
  return s.score(gated_delta_rule(s.in[0].tensor, rate * rate * -0.25F, sigmoid(s.in[2].tensor),
                                  Sequences(s.device, Indices{4, 1, 0, 6}),
                                  {.key_heads = 1, .value_heads = 2, .key_size = 3, .value_size = 2}));
}

/// For a function of one or two tensors. Weights that differ for each element of its result make the loss.
Case primitive(const char* name, std::vector<Shape> shapes, Tensor (*function)(const Tensor&, const Tensor&)) {
  return {name, std::move(shapes), [function](Scene& s) {
            const Tensor out = function(s.in.front().tensor, s.in.back().tensor);
            return sum_loss(out * test::normal_tensor(s.device, out.shape(), 99));
          }};
}

std::vector<Case> primitive_cases() {
  using X = const Tensor&;
  return {
      primitive("sum of a broadcast", {{2, 3, 4}, {3, 1}}, [](X a, X b) { return a + b; }),
      primitive("difference, both broadcast", {{3, 1}, {1, 4}}, [](X a, X b) { return a - b; }),
      primitive("multiply", {{4}, {2, 3, 4}}, [](X a, X b) { return a * b; }),
      primitive("multiply by one element", {{3, 4}, {}}, [](X a, X b) { return a * b; }),
      primitive("divide", {{3, 4}, {4}}, [](X a, X b) { return a / (b * b + 1); }),
      primitive("scalars", {{5}}, [](X a, X) { return (2 - a) * 3 / 4 + 1 / (2 + a * a); }),
      primitive("maximum and minimum", {{3, 4}, {4}}, [](X a, X b) { return maximum(a, b) + 2 * minimum(a, 0.25); }),
      primitive("abs", {{6}}, [](X a, X) { return abs(a); }),
      primitive("exp", {{6}}, [](X a, X) { return exp(a); }),
      primitive("log and sqrt", {{6}}, [](X a, X) { return log(a * a + 1) + sqrt(a * a + 1); }),
      primitive("tanh", {{6}}, [](X a, X) { return tanh(a); }),
      primitive("sigmoid", {{6}}, [](X a, X) { return sigmoid(a); }),
      primitive("softplus and log_sigmoid", {{6}, {6}}, [](X a, X b) { return softplus(a) + log_sigmoid(b); }),
      primitive("sum", {{2, 3, 4}}, [](X a, X) { return sum(a, 1); }),
      primitive("mean", {{2, 3, 4}}, [](X a, X) { return mean(a, -1, {.keep_dim = true}) + mean(a); }),
      primitive("max", {{3, 2}}, [](X a, X) { return max(a, 0); }),
      primitive("softmax", {{3, 5}}, [](X a, X) { return softmax(a) + softmax(a, 0); }),
      primitive("log_softmax", {{3, 5}}, [](X a, X) { return log_softmax(a); }),
      primitive("matmul", {{2, 3, 4}, {4, 5}}, [](X a, X b) { return matmul(a, b); }),
      primitive("batched matmul", {{2, 3, 4}, {2, 4, 5}}, [](X a, X b) { return matmul(a, b); }),
      primitive("transpose", {{2, 3, 4}}, [](X a, X) { return transpose(a, 0, 2); }),
      primitive("slice and concat", {{2, 5, 3}, {2, 1, 3}},
                [](X a, X b) {
                  return concat({b, slice(a, 1, 1, 4), b}, 1);
                }),
      primitive("views and copies", {{4, 3}},
                [](X a, X) { return a.slice(1, 3) * a.to(DType::F32).clone().slice(0, 2); }),
      primitive("segment_sum", {{5, 2}},
                [](X a, X) {
                  return segment_sum(a, Indices{2, 0, 3});
                }),
      {"take_rows",
       {{4, 3}},
       [](Scene& s) {
         return s.score(take_rows(s.in[0].tensor, s.indices({2, 0, -1, 2})));
       }},
      {"mse", {{3, 2}, {3, 2}}, [](Scene& s) { return mse(s.in[0].tensor, s.in[1].tensor); }},
      {"log_probabilities",
       {{3, 5}},
       [](Scene& s) {
         return s.score(log_probabilities(s.in[0].tensor, s.indices({4, -100, 1})));
       }},
  };
}

std::vector<Case> fused_cases() {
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
         return linear_cross_entropy(*s.tape, {.layer = {.weight = &s.in[1], .bias = &s.in[2]}}, s.in[0].tensor,
                                     Indices{-100, 6, 0, -100, 3});
       }},
      {"linear_log_probabilities",
       {{5, 3}, {7, 3}, {7}},
       [](Scene& s) {
         return s.score(linear_log_probabilities(*s.tape,
                                                 {.layer = {.weight = &s.in[1], .bias = &s.in[2]}, .softcap = 2},
                                                 s.in[0].tensor, Indices{-100, 6, 0, -100, 3}));
       }},
      {"a tied head",
       {{6, 4}},
       [](Scene& s) {
         const Tensor x = embedding(*s.tape, s.in[0], s.indices({1, 5, 1}));
         return linear_cross_entropy(*s.tape, {.layer = {.weight = &s.in[0]}}, x, Indices{5, 1, 2});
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
      {"causal convolution",
       {{11, 3}, {3, 1, 4}},
       [](Scene& s) {
         const Sequences sequences(s.device, Indices{4, 1, 0, 6});
         return s.score(causal_convolution(*s.tape, s.in[1], s.in[0].tensor, sequences, nullptr));
       }},
      {"gated delta rule", {{11, 10}, {11, 2}, {11, 2}}, recur},
      {"grouped attention with dropout", {{11, 24}}, [](Scene& s) { return attend(s, 4, 2, 0.25F); }},
      {"bidirectional attention", {{11, 24}}, [](Scene& s) { return attend(s, 4, 2, 0.25F, /*causal=*/false); }},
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

  const std::vector<Case> cases = GENERATE(true, false) ? fused_cases() : primitive_cases();
  for (const Case& test_case : cases) {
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
  Scene plain = stage(device, shapes, values);
  const Head head{.layer = {.weight = &chunked.in[1]}, .small_chunks = true};
  const Tensor logits = linear(*plain.tape, {.weight = &plain.in[1]}, {plain.in[0].tensor});
  const Tensor row_weights = test::normal_tensor(device, {270}, 3);
  const bool weighs_rows = GENERATE(false, true);
  const Loss chunked_loss =
      weighs_rows ? sum_loss(row_weights * linear_log_probabilities(*chunked.tape, head, chunked.in[0].tensor, labels))
                  : linear_cross_entropy(*chunked.tape, head, chunked.in[0].tensor, labels);
  const Loss plain_loss = weighs_rows ? sum_loss(row_weights * log_probabilities(logits, plain.indices(labels)))
                                      : cross_entropy(logits, plain.indices(labels));
  chunked_loss.terms()[0].impl->seed = plain_loss.terms()[0].impl->seed =
      Tensor::from_host(device, {1}, std::vector{1.0F});
  chunked.tape->run_backward();
  plain.tape->run_backward();

  CHECK(chunked_loss.count() == (weighs_rows ? 270 : 264));
  CHECK(chunked_loss.sum() == Approx(plain_loss.sum()).epsilon(1e-6));
  for (const int input : {0, 1})
    CHECK(test::relative_error(chunked.in[input].gradient(), plain.in[input].gradient()) < 1e-5);
}

}  // namespace
}  // namespace fp8train
