// The causal convolution and the gated delta rule, over packed sequences and with a cache.
#include "ops/delta_rule.hpp"

#include "fp8train/error.hpp"
#include "fp8train/math.hpp"
#include "fp8train/runtime.hpp"
#include "ops/kv_cache.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace fp8train {
namespace {

using Lengths = std::vector<std::int32_t>;

class FrozenWeight final : public Weight {
 public:
  explicit FrozenWeight(Tensor values) : values_(std::move(values)) {}

  const Shape& shape() const override { return values_.shape(); }
  bool trainable() const override { return false; }
  Tensor values(WeightForm /*form*/) override { return values_; }
  Scratch gradient_scratch() override { return {}; }

 private:
  Tensor values_;
};

/// Both operations in turn, on the inputs of kTokens tokens.
struct DeltaLayer {
  static constexpr std::int32_t kTokens = 150;
  static constexpr std::int64_t kChannels = 2 * 16 + 2 * 32;

  /// The inputs from row `first` on.
  std::vector<Tensor> inputs(std::int64_t first, std::int64_t tokens) const {
    return {x.slice(first, first + tokens), log_decay.slice(first, first + tokens), beta.slice(first, first + tokens)};
  }

  Tensor run(const std::vector<Tensor>& in, const Sequences& sequences) {
    return gated_delta_rule(causal_convolution(*tape, filters, in[0], sequences, this), in[1], in[2], sequences,
                            {.key_heads = 1, .value_heads = 2, .key_size = 16, .value_size = 32, .layer = this});
  }

  /// The result, and then the gradients of the inputs.
  std::vector<Tensor> train(std::int64_t first, const Lengths& lengths) {
    const Sequences sequences(device, lengths);
    const std::vector<Tensor> in = inputs(first, sequences.tokens());
    const std::vector<Edge> edges{tape->watch(in[0]), tape->watch(in[1]), tape->watch(in[2])};
    const Tensor out = run(in, sequences);
    Edge(out).add(out.detach());
    tape->run_backward();
    return {out.detach(), edges[0].take(), edges[1].take(), edges[2].take()};
  }

  DType dtype = DType::F32;
  Device device = Runtime({.device = "cpu", .threads = 2}).device();
  std::shared_ptr<Tape> tape = std::make_shared<Tape>();
  FrozenWeight filters{test::normal_tensor(device, {kChannels, 1, 4}, 1).to(dtype)};
  Tensor x = test::normal_tensor(device, {kTokens, kChannels}, 2).to(dtype);
  Tensor log_decay = sigmoid(test::normal_tensor(device, {kTokens, 2}, 3)) * -0.05F;
  Tensor beta = sigmoid(test::normal_tensor(device, {kTokens, 2}, 4));
};

TEST_CASE("a packed sequence gets bitwise the same from the delta rule as it does alone") {
  DeltaLayer layer{.dtype = GENERATE(DType::F32, DType::BF16)};
  const Lengths lengths{2, 0, 77, 1, 70};
  const std::vector<Tensor> packed = layer.train(0, lengths);
  std::int64_t first = 0;
  for (const std::int32_t length : lengths) {
    const std::vector<Tensor> alone = layer.train(first, {length});
    for (std::size_t i = 0; i < alone.size(); ++i) {
      CAPTURE(first, length, i);
      CHECK(packed[i].slice(first, first + length).to_floats() == alone[i].to_floats());
    }
    first += length;
  }
}

TEST_CASE("the delta rule continues from a cache") {
  DeltaLayer layer;
  layer.tape->mode = Tape::Mode::Evaluate;
  const Tensor whole =
      layer.run(layer.inputs(0, DeltaLayer::kTokens), Sequences(layer.device, Lengths{DeltaLayer::kTokens}));

  detail::KvCache cache;
  for (const std::int32_t tokens : GENERATE(Lengths{1, 1, 1, 1, 2, 80, 1}, Lengths{70, 1, 79})) {
    const std::int64_t first = cache.length();
    const Tensor out =
        layer.run(layer.inputs(first, tokens), Sequences(layer.device, std::vector{&cache}, Lengths{tokens}));
    cache.advance(tokens);
    CAPTURE(first, tokens);
    CHECK(test::relative_error(out.to_floats(), whole.slice(first, first + tokens).to_floats()) < 1e-5);
  }

  DeltaLayer other{.device = layer.device};
  CHECK_THROWS_AS(other.run(other.inputs(0, 1), Sequences(layer.device, std::vector{&cache}, Lengths{1})), UsageError);
}

TEST_CASE("the delta rule and its convolution refuse inputs that do not fit") {
  DeltaLayer layer;
  const Sequences sequences(layer.device, Lengths{DeltaLayer::kTokens});
  const auto rule = [&](const Tensor& beta, const DeltaRuleSettings& settings) {
    gated_delta_rule(layer.x, layer.log_decay, beta, sequences, settings);
  };
  CHECK_NOTHROW(rule(layer.beta, {.value_heads = 2, .key_size = 16, .value_size = 32}));
  CHECK_THROWS_AS(rule(layer.beta.to(DType::BF16), {.value_heads = 2, .key_size = 16, .value_size = 32}), UsageError);
  CHECK_THROWS_AS(rule(layer.beta, {.value_heads = 2, .key_size = 16, .value_size = 16}), UsageError);
  CHECK_THROWS_AS(rule(layer.beta, {.value_heads = 2, .key_size = 0, .value_size = 48}), UsageError);
  CHECK_THROWS_AS(rule(layer.beta, {.key_heads = 4, .value_heads = 2, .key_size = 4, .value_size = 32}), UsageError);

  FrozenWeight too_wide(Tensor::zeros(layer.device, {DeltaLayer::kChannels, 1, 9}, DType::F32));
  CHECK_THROWS_AS(causal_convolution(*layer.tape, too_wide, layer.x, sequences, nullptr), UsageError);
  CHECK_THROWS_AS(causal_convolution(*layer.tape, layer.filters, layer.x.slice(0, 3), sequences, nullptr), UsageError);
}

}  // namespace
}  // namespace fp8train
