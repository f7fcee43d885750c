#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/common/adamw.hpp"
#include "support/catch.hpp"
#include "tests/kernels/helpers.hpp"

namespace fp8train::test {
namespace {

using Bytes = std::vector<std::uint8_t>;

struct Level {
  const char* name;
  DType master;
  DType gradient;
  DType first_moment;
  DType second_moment;
};

constexpr Level kLevels[] = {{"O0", DType::F32, DType::F32, DType::F32, DType::F32},
                             {"O1", DType::F16, DType::E4M3, DType::F32, DType::F32},
                             {"O2", DType::F16, DType::E4M3, DType::E4M3, DType::F16},
                             {"O2 with a BF16 gradient", DType::F16, DType::BF16, DType::E4M3, DType::F16},
                             {"O4", DType::F16, DType::E4M3, DType::E4M3, DType::UE4M4}};

/// Both signs and 20 binades in each block. From block to block, sizes go from subnormal numbers up to 1e12.
std::vector<float> wild_values(std::int64_t count, std::uint64_t seed) {
  std::vector<float> values(count);
  for (std::int64_t i = 0; i < count; ++i) {
    const RandomKey key = RandomKey{seed}.with(i / kStateBlockSize);
    const std::uint32_t bits = key.bits(i % kStateBlockSize);
    const int exponent = static_cast<int>(key.bits(kStateBlockSize) % 150 + bits % 20) - 160;
    values[i] = std::ldexp(static_cast<float>(static_cast<std::int32_t>(bits)), exponent);
  }
  return values;
}

Tensor zero_state(const Device& device, std::int64_t elements, DType dtype) {
  const bool scaled = dtype != DType::F32 && dtype != DType::BF16;
  return Tensor::zeros(device, {round_up(elements, kStateBlockSize)}, dtype, scaled ? Scaling::Block : Scaling::None);
}

template <class T>
DeviceArray<T> array_of(const Device& device, const T& value) {
  return DeviceArray<T>(device, std::span(&value, 1));
}

void store(const std::vector<float>& values, const Tensor& state, RandomKey key) {
  const Device& device = state.device();
  backend_of(device).run(
      op::StoreState{.values = vector_on(device, values), .state = state, .key = array_of(device, key)});
}

/// One parameter under Adam with its usual settings and no decay.
class Optimizer {
 public:
  static constexpr std::int64_t kColumns = 200;
  static constexpr float kRate = 1e-5F;

  Optimizer(const Device& device, const Level& level, const std::vector<float>& weights)
      : elements_(std::ssize(weights)),
        master_(zero_state(device, elements_, level.master)),
        gradient_(zero_state(device, elements_, level.gradient)),
        first_moment_(zero_state(device, elements_, level.first_moment)),
        second_moment_(zero_state(device, elements_, level.second_moment)),
        amaxes_(Tensor::zeros(device, {ceil_div(elements_, kColumns * kFp8BlockSize) * 2}, DType::F32)) {
    store(weights, master_, RandomKey{0});
  }

  /// Updates the parameter as shards that end at the blocks in `cuts`, and at its end.
  void step(const std::vector<float>& gradient, std::vector<std::int64_t> cuts = {}) {
    ++steps_;
    store(gradient, gradient_, RandomKey{steps_}.with(GradientRounding));
    cuts.push_back(ceil_div(elements_, kStateBlockSize));
    std::int64_t begin = 0;
    for (const std::int64_t cut : cuts) update(std::exchange(begin, cut * kStateBlockSize), cut * kStateBlockSize);
  }

  std::vector<float> weights() const { return master_.to_floats(); }
  std::vector<float> first_moments() const { return first_moment_.to_floats(); }
  std::vector<float> second_moments() const { return second_moment_.to_floats(); }

  std::vector<Bytes> bytes() const {
    return {bytes_of(master_), bytes_of(first_moment_), bytes_of(second_moment_), bytes_of(amaxes_)};
  }

 private:
  void update(std::int64_t begin, std::int64_t end) const {
    const Device& device = master_.device();
    const Segment segment{.first_block = 0,
                          .blocks = (end - begin) / kStateBlockSize,
                          .first_element = begin,
                          .elements = std::min(end, elements_) - begin,
                          .columns = kColumns,
                          .parameter = 3,
                          .amax = WeightAmax::PerTile,
                          .first_amax = 0};
    const AdamStep step{.gradient_factor = 1,
                        .beta1 = 0.9F,
                        .one_minus_beta1 = 0.1F,
                        .beta2 = 0.999F,
                        .one_minus_beta2 = 0.001F,
                        .epsilon = 1e-8F,
                        .step_size = static_cast<float>(kRate / (1 - std::pow(0.9, steps_))),
                        .root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(0.999, steps_))),
                        .key = RandomKey{steps_}.with(StateRounding)};
    backend_of(device).run(op::AdamW{.shard = {.master = master_.slice(begin, end),
                                               .gradient = gradient_.slice(begin, end),
                                               .first_moment = first_moment_.slice(begin, end),
                                               .second_moment = second_moment_.slice(begin, end),
                                               .segments = array_of(device, segment),
                                               .amaxes = amaxes_},
                                     .step = array_of(device, step)});
  }

  std::int64_t elements_;
  Tensor master_;
  Tensor gradient_;
  Tensor first_moment_;
  Tensor second_moment_;
  Tensor amaxes_;
  std::uint64_t steps_ = 0;
};

/// More than one thread's chunk, and a last block with padding.
constexpr std::int64_t kElements = 171 * Optimizer::kColumns;

std::vector<Bytes> train(const Device& device, const Level& level, const std::vector<std::int64_t>& cuts) {
  Optimizer optimizer(device, level, wild_values(kElements, 0));
  for (const int seed : {1, 2, 1}) optimizer.step(wild_values(kElements, seed), cuts);
  return optimizer.bytes();
}

/// Requires that every instruction set gives the portable one's bytes.
template <class Compute>
void require_equal_everywhere(const Compute& compute) {
  const auto expected = compute(make_cpu_device({.threads = 3, .isa = Isa::Portable}));
  for (const Device& device : cpu_devices()) {
    INFO(backend_of(device).description());
    REQUIRE((compute(device) == expected));
  }
}

TEST_CASE("Quantize is bitwise identical on every instruction set") {
  const DType dtype = GENERATE(DType::E4M3, DType::E5M2);
  const Scaling scaling = GENERATE(Scaling::PerTensor, Scaling::Block);
  require_equal_everywhere([&](const Device& device) {
    const op::Quantize quantize{.in = vector_on(device, wild_values(kElements, 1)).reshape({171, 200}),
                                .amax = vector_on(device, {0.3F}),
                                .out = Tensor::empty(device, {171, 200}, dtype, scaling),
                                .transposed = Tensor::empty(device, {200, 171}, dtype, scaling)};
    backend_of(device).run(quantize);
    return std::vector{bytes_of(quantize.out), bytes_of(quantize.transposed)};
  });
}

TEST_CASE("StoreState is bitwise identical on every instruction set") {
  const DType dtype = GENERATE(DType::BF16, DType::F16, DType::E4M3, DType::UE4M4);
  std::vector<float> values = wild_values(kElements, 1);
  values[5] = kNan;
  values[1000] = -kInfinity;
  require_equal_everywhere([&](const Device& device) {
    const Tensor state = zero_state(device, kElements, dtype);
    store(values, state, RandomKey{1});
    const Bytes stochastic = bytes_of(state);
    backend_of(device).run(op::StoreState{.values = vector_on(device, values), .state = state, .accumulate = true});
    return std::vector{stochastic, bytes_of(state)};
  });
}

TEST_CASE("AdamW is bitwise identical on every instruction set") {
  for (const Level& level : kLevels) {
    INFO(level.name);
    require_equal_everywhere([&](const Device& device) { return train(device, level, {}); });
  }
}

TEST_CASE("AdamW on a parameter in pieces equals AdamW on the whole") {
  const Device device = make_cpu_device();
  for (const Level& level : kLevels) {
    INFO(level.name);
    CHECK((train(device, level, {1, 2, 7, 267}) == train(device, level, {})));
  }
}

TEST_CASE("a non-finite value in scaled state spoils nothing but itself") {
  const DType dtype = GENERATE(DType::F16, DType::E4M3, DType::UE4M4);
  const Tensor state = zero_state(make_cpu_device(), 4, dtype);
  store({kInfinity, 0x1p30F, kNan, 0x1p20F}, state, RandomKey{1});
  const std::vector<float> values = state.to_floats();
  CHECK(std::isnan(values[0]));
  CHECK(values[1] == 0x1p30F);
  CHECK(std::isnan(values[2]));
  CHECK(values[3] == 0x1p20F);
}

TEST_CASE("a non-zero second moment never becomes zero") {
  const Device device = make_cpu_device();
  for (const Level& level : kLevels) {
    INFO(level.name);
    // The first block's squares span more than any low-bit format does, and the second's underflow in FP32.
    std::vector<float> gradient(2 * kStateBlockSize, 0x1p-90F);
    std::fill_n(gradient.begin(), kStateBlockSize, 0x1p-16F);
    gradient[0] = 1;
    Optimizer optimizer(device, level, std::vector<float>(gradient.size()));
    optimizer.step(gradient);
    std::fill(gradient.begin(), gradient.end(), 0.0F);
    gradient[0] = 1e6;
    for (int step = 0; step < 20; ++step) {
      REQUIRE(std::ranges::min(optimizer.second_moments()) > 0);
      optimizer.step(gradient);
    }
  }
}

TEST_CASE("the moments of an idle weight never decay into subnormal numbers") {
  Optimizer optimizer(make_cpu_device(), kLevels[0], {1});
  optimizer.step({0x1p-90F});
  for (int step = 0; step < 300; ++step) optimizer.step({0});
  CHECK(optimizer.first_moments()[0] == 0);
  CHECK(optimizer.second_moments()[0] == kMomentFloor);
}

TEST_CASE("steps far below a weight's last bit add up") {
  const Device device = make_cpu_device();
  const std::vector<float> ones(4096, 1.0F);
  for (const Level& level : kLevels) {
    INFO(level.name);
    Optimizer optimizer(device, level, ones);
    for (int step = 0; step < 200; ++step) optimizer.step(ones);
    const std::vector<float> weights = optimizer.weights();
    const double fall = 1 - std::accumulate(weights.begin(), weights.end(), 0.0) / 4096;
    CHECK(fall == Approx(200 * Optimizer::kRate).epsilon(0.03));
  }
}

TEST_CASE("tiny gradients beside a large one take bounded steps") {
  const Device device = make_cpu_device();
  std::vector<float> gradient(8 * kStateBlockSize);
  const float sizes[] = {1, 1e-4F, 1e-6F, 1e-7F, 0};
  for (std::size_t i = 0; i < gradient.size(); ++i) gradient[i] = sizes[std::min<std::size_t>(i % kStateBlockSize, 4)];
  for (const Level& level : kLevels) {
    INFO(level.name);
    std::vector<float> before(gradient.size());
    Optimizer optimizer(device, level, before);
    float longest = 0;
    for (int step = 0; step < 500; ++step) {
      optimizer.step(gradient);
      const std::vector<float> after = optimizer.weights();
      for (std::size_t i = 0; i < after.size(); ++i) longest = fold_amax(longest, after[i] - before[i]);
      before = after;
    }
    CHECK(longest < 20 * Optimizer::kRate);
    CHECK(before[4] == 0);
  }
}

}  // namespace
}  // namespace fp8train::test
