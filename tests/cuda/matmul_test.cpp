// Which way a matmul takes to cuBLASLt. The table checks what it computes.
#include <cmath>

#include "backend/backend.hpp"
#include "backend/cuda/cublaslt.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "cublaslt/mock.hpp"
#include "emulator/machine.hpp"
#include "fp8train/error.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace fp8train {
namespace {

using emulator::LtCall;

struct Bench {
  explicit Bench(int capability = 90) : machine({.gpus = {{.capability = capability}}}) {}

  Tensor zeros(Shape shape, DType dtype, Scaling scaling = Scaling::None) const {
    return Tensor::zeros(device, std::move(shape), dtype, scaling);
  }
  Tensor fp8(Shape shape, Scaling scaling = Scaling::PerTensor) const {
    return zeros(std::move(shape), DType::E4M3, scaling);
  }

  /// The number of kernels that it took, cuBLASLt's included.
  std::int64_t run(const op::Matmul& op) const {
    const std::int64_t before = machine.counters().launches;
    backend_of(device).run(op);
    return machine.counters().launches - before;
  }

  emulator::Machine machine;
  emulator::LtWatch watch;
  Device device = make_cuda_device();
};

TEST_CASE("operands that tensor cores take as they lie are not copied") {
  const Bench bench;
  const Tensor out = bench.zeros({37, 32}, DType::BF16);
  CHECK(bench.run({.a = bench.fp8({37, 48}), .b = bench.fp8({32, 48}), .out = out}) == 1);
  CHECK(bench.watch.matmuls.back().a.is_fp8());
  CHECK(bench.watch.matmuls.back().fast_accumulation);

  CHECK(bench.run({.a = bench.zeros({5, 40}, DType::BF16),
                   .b = bench.zeros({5, 24}, DType::BF16),
                   .a_transposed = true,
                   .b_transposed = true,
                   .out = bench.zeros({40, 24}, DType::F32),
                   .accumulate = true}) == 1);

  // An input gradient transposes the weight, and keeps its sums wide.
  const Tensor weight = bench.fp8({48, 32});
  CHECK(bench.run({.a = bench.fp8({37, 48}), .b = weight, .b_transposed = true, .out = out, .is_gradient = true}) == 2);
  CHECK_FALSE(bench.watch.matmuls.back().fast_accumulation);
}

TEST_CASE("an odd vocabulary reaches cuBLASLt split at a multiple of 8, aligned, and without a copy of the weight") {
  const Bench bench;
  const Tensor x = bench.zeros({3, 8}, DType::BF16);
  const Tensor weight = bench.zeros({50257, 8}, DType::BF16);
  const Tensor logits_grad = bench.zeros({3, 50257}, DType::BF16);
  const Tensor weight_grad = bench.zeros(weight.shape(), DType::F32);
  bench.run({.a = x, .b = weight, .out = bench.zeros({3, 50257}, DType::F32)});
  bench.run({.a = logits_grad, .b = weight, .b_transposed = true, .out = empty_like(x)});
  bench.run({.a = logits_grad, .b = x, .a_transposed = true, .b_transposed = true, .out = weight_grad});

  const std::vector<LtCall>& calls = bench.watch.matmuls;
  REQUIRE(calls.size() == 6);
  CHECK(calls[0].a.data == weight.data());
  CHECK(calls[2].a.data == weight.data());
  CHECK(calls[4].d.data == weight_grad.data());
  CHECK(std::vector{calls[0].m(), calls[1].m(), calls[2].k(), calls[3].k(), calls[4].n(), calls[5].n()} ==
        std::vector<std::int64_t>{50256, 1, 50256, 1, 50256, 1});
  for (const LtCall& call : calls) {
    for (const emulator::LtMatrix& matrix : std::vector<emulator::LtMatrix>{call.a, call.b, call.d}) {
      CHECK(matrix.leading * matrix.element_bytes() % 16 == 0);
    }
  }
}

TEST_CASE("block scales on an odd number of tokens copy only the last few") {
  const Bench bench;
  const Tensor x = bench.fp8({1029, 16}, Scaling::Block);
  bench.run({.a = x, .b = bench.fp8({16, 16}, Scaling::Tile), .out = bench.zeros({1029, 16}, DType::BF16)});
  REQUIRE(bench.watch.matmuls.size() == 2);
  CHECK(bench.watch.matmuls[0].b.data == x.data());
  CHECK(bench.watch.matmuls[1].n() == 8);
}

TEST_CASE("a GPU without FP8 units multiplies in BF16 and says so") {
  const int capability = GENERATE(80, 86, 89);
  const Bench bench(capability);
  bench.run({.a = bench.fp8({8, 16}), .b = bench.fp8({16, 16}), .out = bench.zeros({8, 16}, DType::BF16)});
  CHECK(bench.watch.matmuls.at(0).a.type == (capability < 89 ? CUDA_R_16BF : CUDA_R_8F_E4M3));
  CHECK((backend_of(bench.device).description().find("in BF16") != std::string::npos) == (capability < 89));
}

TEST_CASE("an FP8 matmul without an algorithm is decoded with one warning and any other is an error") {
  Bench bench;
  const auto quantized = [&](std::uint64_t seed) {
    const Tensor in = test::normal_tensor(bench.device, {16, 16}, seed);
    Tensor out = bench.fp8(in.shape());
    backend_of(in).run(
        op::Quantize{.in = in, .amax = Tensor::from_host(in.device(), {1}, std::vector{7.0F}), .out = out});
    return out;
  };
  op::Matmul op{.a = quantized(1), .b = quantized(2), .out = bench.zeros({16, 16}, DType::F32)};
  bench.run(op);
  const std::vector<float> expected = op.out.to_floats();

  CHECK(backend_of(bench.device).take_warnings().empty());

  bench.watch.has_algorithm = [](const LtCall& call) { return !call.a.is_fp8(); };
  op.a = op.a.slice(0, 15);
  op.out = bench.zeros({15, 16}, DType::F32);
  bench.run(op);
  CHECK(bench.watch.matmuls.back().a.type == CUDA_R_16BF);
  CHECK(op.out.to_floats() == std::vector(expected.begin(), expected.end() - 16));
  CHECK_THAT(backend_of(bench.device).take_warnings().at(0), mentions("no FP8 algorithm for e4m3 [15, 16]"));
  bench.run(op);
  CHECK(backend_of(bench.device).take_warnings().empty());

  bench.watch.has_algorithm = [](const LtCall&) { return false; };
  CHECK_THROWS_WITH(bench.run({.a = op.b, .b = op.b, .out = bench.zeros({16, 16}, DType::F16)}),
                    mentions("no algorithm for the matmul of e4m3 [16, 16]"));
}

/// 16 × 16 ones in FP8, whose matmul with itself is 16 everywhere.
Tensor fp8_ones(const Bench& bench, Scaling scaling) {
  const Tensor ones = Tensor::from_host(bench.device, {16, 16}, std::vector(256, 1.0F));
  Tensor out = bench.fp8(ones.shape(), scaling);
  backend_of(ones).run(op::Quantize{.in = ones, .amax = ones.reshape({-1}).slice(0, 1), .out = out});
  return out;
}

TEST_CASE("a cuBLASLt that is too old for block scales multiplies them in BF16 and says so") {
  Bench bench;
  bench.watch.version = 120405;
  for (const Scaling scaling : {Scaling::PerTensor, Scaling::Block}) {
    const Tensor ones = fp8_ones(bench, scaling);
    const Tensor out = bench.zeros({16, 16}, DType::BF16);
    bench.run({.a = ones, .b = ones, .out = out});
    CHECK(out.to_floats() == std::vector(256, 16.0F));
    CHECK(bench.watch.matmuls.back().a.is_fp8() == (scaling == Scaling::PerTensor));
  }
  CHECK_THAT(backend_of(bench.device).take_warnings().at(0), mentions("cuBLASLt 12.9"));
}

TEST_CASE("blocks of 32 take the FP8 units from Blackwell and cuBLASLt 12.8 on") {
  const auto [capability, version, on_fp8_units] = GENERATE(table<int, std::size_t, bool>(
      {{89, 130100, false}, {90, 130100, false}, {100, 120800, true}, {120, 130100, true}, {120, 120604, false}}));
  Bench bench(capability);
  bench.watch.version = version;
  const Tensor ones = fp8_ones(bench, Scaling::MxBlock);
  const Tensor out = bench.zeros({16, 16}, DType::BF16);
  bench.run({.a = ones, .b = ones, .out = out});
  CHECK(out.to_floats() == std::vector(256, 16.0F));
  CHECK(bench.watch.matmuls.back().a.is_fp8() == on_fp8_units);
  if (version < 120800) CHECK_THAT(backend_of(bench.device).take_warnings().at(0), mentions("cuBLASLt 12.8"));
}

using Bytes = std::vector<std::uint8_t>;

/// Zeros whose scales have these E8M0 codes in turn. The period is a prime, and so fits no tile.
int nth_code(std::int64_t n) { return static_cast<int>(1 + n % 251); }

Tensor with_numbered_scales(const Bench& bench, Shape shape, Scaling scaling) {
  Tensor matrix = bench.fp8(std::move(shape), scaling);
  std::vector<float> scales(matrix.scales().numel());
  for (std::int64_t n = 0; n < std::ssize(scales); ++n) scales[n] = std::ldexp(1.0F, nth_code(n) - 127);
  upload(matrix.scales(), scales.data());
  return matrix;
}

/// The manual's figure of the layout, walked in the order of memory, so with neither the kernel's nor the mock's index
/// arithmetic. code(row, column) is that of an element's scale.
Bytes tiled_scales(std::int64_t rows, std::int64_t columns,
                   const std::function<int(std::int64_t, std::int64_t)>& code) {
  Bytes bytes;
  for (std::int64_t top = 0; top < rows; top += 128) {
    for (std::int64_t left = 0; left < columns; left += 128) {
      for (std::int64_t first = top; first < top + 32; ++first) {
        for (const std::int64_t row : {first, first + 32, first + 64, first + 96}) {
          for (const std::int64_t column : {left, left + 32, left + 64, left + 96})
            bytes.push_back(row < rows && column < columns ? code(row, column) : 0);
        }
      }
    }
  }
  return bytes;
}

TEST_CASE("Blackwell gets every kind of block scale in the documented tiles, padded with zeros") {
  const auto [rows, columns, depth] = GENERATE(
      table<std::int64_t, std::int64_t, std::int64_t>({{1, 1, 1}, {128, 256, 256}, {131, 37, 300}, {40, 261, 161}}));
  Bench bench(GENERATE(100, 120));
  Bytes of_a;
  Bytes of_b;
  bench.watch.on_run = [&](const LtCall& call) {
    const auto bytes = [&](const emulator::LtFactor& factor, std::int64_t length) {
      const auto* first = static_cast<const std::uint8_t*>(factor.scales);
      return Bytes(first, first + scale_bytes(factor, length, call.k()));
    };
    of_a = bytes(call.b, call.n());
    of_b = bytes(call.a, call.m());
  };
  const auto multiply = [&, rows = rows, columns = columns, depth = depth](Scaling a, Scaling b, bool b_transposed) {
    bench.run({.a = with_numbered_scales(bench, {rows, depth}, a),
               .b = with_numbered_scales(bench, b_transposed ? Shape{depth, columns} : Shape{columns, depth}, b),
               .b_transposed = b_transposed,
               .out = bench.zeros({rows, columns}, DType::F32)});
    backend_of(bench.device).synchronize();
    CHECK(bench.watch.matmuls.back().a.scale_mode == emulator::LtScaleMode::Vector32);
  };
  const auto blocks = [depth = depth](std::int64_t height, std::int64_t width) {
    return [=](std::int64_t i, std::int64_t k) { return nth_code(i / height * ceil_div(depth, width) + k / width); };
  };

  multiply(Scaling::MxBlock, Scaling::MxBlock, false);
  CHECK(of_a == tiled_scales(rows, depth, blocks(1, 32)));
  CHECK(of_b == tiled_scales(columns, depth, blocks(1, 32)));

  multiply(Scaling::Block, Scaling::Tile, false);
  CHECK(of_a == tiled_scales(rows, depth, blocks(1, 128)));
  CHECK(of_b == tiled_scales(columns, depth, blocks(128, 128)));

  multiply(Scaling::Block, Scaling::Tile, true);
  CHECK(of_b == tiled_scales(columns, depth, [columns = columns](std::int64_t i, std::int64_t k) {
          return nth_code(k / 128 * ceil_div(columns, 128) + i / 128);
        }));
}

TEST_CASE("a launch that cuBLASLt refuses takes its next algorithm") {
  Bench bench;
  const Tensor ones = fp8_ones(bench, Scaling::PerTensor);
  const op::Matmul op{.a = ones, .b = ones, .out = bench.zeros({16, 16}, DType::BF16)};
  bench.watch.refused_algorithms = 1;
  {
    std::optional<CaptureRegion> region;
    if (GENERATE(false, true)) region.emplace(backend_of(bench.device));
    bench.run(op);
  }
  CHECK(op.out.to_floats() == std::vector(256, 16.0F));
  CHECK(bench.watch.fp8_matmuls_run == 1);
  bench.watch.refused_algorithms = 2;
  CHECK_THROWS_WITH(bench.run(op), mentions("could not queue a matmul"));
}

TEST_CASE("algorithms are remembered up to a bound and the ones in use stay") {
  const Bench bench;
  const Tensor weight = bench.zeros({4, 4}, DType::F32);
  const auto asks_heuristic = [&](std::int64_t tokens) {
    const std::int64_t before = bench.watch.heuristics;
    bench.run({.a = bench.zeros({tokens, 4}, DType::F32), .b = weight, .out = bench.zeros({tokens, 4}, DType::F32)});
    return bench.watch.heuristics > before;
  };
  CHECK(asks_heuristic(1));
  for (std::int64_t tokens = 2; tokens <= std::int64_t{cuda::CublasLt::kMostShapes} + 1; ++tokens) {
    REQUIRE(asks_heuristic(tokens));
    REQUIRE_FALSE(asks_heuristic(1));
  }
  CHECK_FALSE(asks_heuristic(3));
  CHECK(asks_heuristic(2));
}

TEST_CASE("a misaligned scale pointer is caught and the backend passes none") {
  const Bench bench;
  const Tensor matrix = bench.fp8({16, 16});
  const Tensor out = bench.zeros({16, 16}, DType::F32);
  const Tensor misaligned = bench.zeros({2}, DType::F32).slice(1, 2);
  backend_of(out).synchronize();

  cuda::CublasLt library(90);
  const cuda::LtOperand good{.matrix = matrix, .scaling = Scaling::PerTensor, .scales = matrix.scales()};
  cuda::LtMatmul matmul{.rows = 16, .columns = 16, .depth = 16, .a = good, .b = good, .out = out};
  CHECK(library.multiply({.device = bench.device}, matmul));
  matmul.a.scales = misaligned;
  CHECK_THROWS_AS(library.multiply({.device = bench.device}, matmul), Error);
  CHECK_THAT(bench.watch.refusal, mentions("scale pointers must be 16-byte aligned"));
  REQUIRE(cudaDeviceSynchronize() == cudaSuccess);

  matrix.impl().scales = misaligned;
  CHECK_NOTHROW(bench.run({.a = matrix, .b = matrix, .out = out}));
}

TEST_CASE("the cuBLASLt mock names the rule that a call breaks") {
  using enum emulator::LtScaleMode;
  alignas(16) const float memory[2] = {};
  const emulator::LtMatrix fp8{.type = CUDA_R_8F_E4M3, .rows = 32, .columns = 32, .leading = 32};
  const emulator::LtMatrix out{.type = CUDA_R_16BF, .rows = 32, .columns = 32, .leading = 32};
  const LtCall good{.a = {fp8, true, Scalar, memory}, .b = {fp8, false, Scalar, memory}, .c = out, .d = out};
  const auto after = [&](const std::function<void(LtCall&)>& change, int capability = 90) {
    LtCall call = good;
    change(call);
    return broken_rule(call, capability);
  };
  const auto use_blocks = [](LtCall& call) { call.a.scale_mode = call.b.scale_mode = Vector128; };

  CHECK(broken_rule(good, 90).empty());
  CHECK(after(use_blocks).empty());
  CHECK_THAT(broken_rule(good, 86), mentions("below sm_89"));
  CHECK_THAT(after(use_blocks, 120), mentions("sm_90 only"));
  const auto use_mx = [](LtCall& call) { call.a.scale_mode = call.b.scale_mode = Vector32; };
  CHECK(after(use_mx, 100).empty());
  CHECK_THAT(after(use_mx), mentions("from sm_100 on"));
  CHECK_THAT(after([](LtCall& call) { call.a.scale_mode = Vector32; }, 100), mentions("both blocks of one length"));
  CHECK_THAT(after([](LtCall& call) { call.a.scale_mode = call.b.scale_mode = Block128x128; }), mentions("both have"));
  CHECK_THAT(after([](LtCall& call) { call.b.transposed = true; }), mentions("TN layout"));
  CHECK_THAT(after([](LtCall& call) { call.a.type = call.b.type = CUDA_R_8F_E5M2; }), mentions("E5M2"));
  CHECK_THAT(after([](LtCall& call) { call.a.rows = call.b.rows = 24; }), mentions("k must"));
  CHECK_THAT(after([](LtCall& call) { call.a.leading = 40; }), mentions("leading dimensions"));
  CHECK_THAT(after([&](LtCall& call) { call.b.data = memory + 1; }), mentions("pointers"));
  CHECK_THAT(after([](LtCall& call) { call.c.leading = 64; }), mentions("equal descriptors"));
  CHECK_THAT(after([](LtCall& call) { call.a.type = call.b.type = CUDA_R_16BF; }), mentions("only FP8"));
  CHECK_THAT(after([](LtCall& call) { call.compute_type = CUBLAS_COMPUTE_32F_FAST_TF32; }), mentions("FP32"));
  CHECK_THAT(after([&](LtCall& call) {
               call.epilogue = CUBLASLT_EPILOGUE_BIAS;
               call.bias = {.type = CUDA_R_32F, .data = memory};
             }),
             mentions("otherwise BF16"));
}

}  // namespace
}  // namespace fp8train
