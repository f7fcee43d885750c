// An encoder with two heads, written in the public API alone.
#include "fp8train/fp8train.hpp"
#include "support/catch.hpp"

namespace fp8train {
namespace {

constexpr std::int64_t kEncoderWidth = 32;

struct EncoderBlock : Module<EncoderBlock> {
  EncoderBlock() {
    register_module("qkv", qkv);
    register_module("attend", attend);
    register_module("out", out);
    register_parameter("scale", scale);
  }

  Tensor forward(const Tensor& x, const Sequences& sequences) {
    return x + parameter_values(*this, scale) * tanh(out(attend(qkv(x), sequences)));
  }

  Linear qkv{kEncoderWidth, 3 * kEncoderWidth};
  BidirectionalAttention attend{{.heads = 2}};
  Linear out{kEncoderWidth, kEncoderWidth};
  Parameter scale{{kEncoderWidth}, init::constant(1)};
};

/// From each sequence's first token, it tells the last one, and that token's half.
struct Encoder : Module<Encoder> {
  Encoder() {
    blocks.emplace_back();
    register_module("tokens", tokens);
    register_module("blocks", blocks);
    register_module("label", label);
    register_module("value", value);
  }

  Loss forward(const Device& device) {
    const Sequences sequences(device, std::vector{2, 3, 2, 3});
    const Tensor ids = Tensor::from_host(device, {10}, std::vector{4, 0, 4, 5, 1, 4, 2, 4, 5, 3});
    const Tensor first = take_rows(blocks[0](tokens(ids), sequences), sequences.offsets().slice(0, 4));
    return mse(value(first), Tensor::from_host(device, {4, 1}, std::vector{0.0F, 0.5F, 1.0F, 1.5F})) +
           0.5 * cross_entropy(label(first), Tensor::from_host(device, {4}, std::vector{0, 1, 2, 3}));
  }

  Embedding tokens{6, kEncoderWidth};
  ModuleList<EncoderBlock> blocks;
  Linear label{kEncoderWidth, 4};
  Linear value{kEncoderWidth, 1};
};

std::vector<double> encoder_losses(bool gradient_checkpointing) {
  const Runtime runtime({.device = "cpu", .threads = 1});
  Encoder encoder;
  Engine engine(runtime, encoder, {.learning_rate = 5e-3, .gradient_checkpointing = gradient_checkpointing});
  std::vector<double> losses;
  while (engine.steps() < 100) {
    engine.backward(encoder(runtime.device()));
    losses.push_back(engine.step().loss);
  }
  return losses;
}

TEST_CASE("an encoder learns two heads from later tokens, with or without recomputation") {
  const std::vector<double> losses = encoder_losses(false);
  // With the causal mask all first tokens would look alike, and the least loss would be 0.31 + 0.5 × ln 4.
  CHECK(losses.front() > 1);
  CHECK(losses.back() < 0.1);
  CHECK(encoder_losses(true) == losses);
}

}  // namespace
}  // namespace fp8train
