#include "hub/weight_rounding.hpp"

#include <algorithm>
#include <cmath>

#include "hub/hub.hpp"
#include "hub/saving.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

/// A model's weights, in whatever dtype its files have them.
HostTensors values_in(const std::filesystem::path& folder) {
  const TempDir wide;
  convert(folder, {.folder = wide.path(), .dtype = DType::F32});
  return read_tensors(wide.path() / kWeightsFile);
}

HostTensors converted(const std::filesystem::path& folder, DType dtype) {
  const TempDir narrow;
  convert(folder, {.folder = narrow.path(), .dtype = dtype});
  return values_in(narrow.path());
}

/// The inner product of a - b and c - d.
double product_of_changes(const HostTensors& a, const HostTensors& b, const HostTensors& c, const HostTensors& d) {
  double sum = 0;
  for (const auto& [name, tensor] : a)
    for (std::size_t i = 0; i < tensor.values.size(); ++i)
      sum += double{tensor.values[i] - b.at(name).values[i]} * (c.at(name).values[i] - d.at(name).values[i]);
  return sum;
}

/// How much of the way from `start` to `trained` the saved weights have gone.
double share_kept(const HostTensors& start, const HostTensors& trained, const HostTensors& saved) {
  return product_of_changes(saved, start, trained, start) / product_of_changes(trained, start, trained, start);
}

/// A random model whose files have this dtype.
struct NarrowModel : ModelCopy {
  explicit NarrowModel(DType dtype) {
    write_llama(*this, 128, 256);
    convert(path(), {.folder = path(), .dtype = dtype});
  }
};

TEST_CASE("stochastic rounding is unbiased and does not depend on how a tensor is cut") {
  const auto [dtype, gap] =
      GENERATE(table<DType, float>({{DType::BF16, 0x1p-7F}, {DType::F16, 0x1p-10F}, {DType::E4M3, 0x1p-3F}}));
  const std::vector<float> given(10'000, -1 - gap / 4);
  std::vector<float> complete = given;
  WeightRounding("a", dtype).round(0, complete);
  CHECK(std::ranges::count(complete, -1 - gap) == Approx(2500).margin(150));
  CHECK(std::ranges::count(complete, -1 - gap) + std::ranges::count(complete, -1.0F) == 10'000);

  std::vector<float> cut = given;
  WeightRounding("a", dtype).round(0, std::span(cut).first(77));
  WeightRounding("a", dtype).round(77, std::span(cut).subspan(77));
  CHECK(cut == complete);
  std::vector<float> other = given;
  WeightRounding("b", dtype).round(0, other);
  CHECK(other != complete);
}

TEST_CASE("stochastic rounding makes no weight infinite") {
  std::vector<float> values(100, 65519);
  WeightRounding("a", DType::F16).round(0, values);
  CHECK(std::ranges::max(values) == 65519);
}

TEST_CASE("a save keeps updates that are smaller than the dtype's last digit") {
  const auto [dtype, rate] =
      GENERATE(table<DType, double>({{DType::BF16, 1e-5}, {DType::F16, 2e-6}, {DType::E4M3, 2e-4}}));
  const NarrowModel base(dtype);
  Loaded loaded(base.path(), {}, {.precision = Precision::FP32, .learning_rate = rate});
  step_on_examples(loaded);
  const TempDir exact;
  const TempDir saved;
  save(loaded, {.folder = exact.path(), .dtype = DType::F32});
  save(loaded, {.folder = saved.path(), .dtype = dtype});
  CHECK(share_kept(values_in(base.path()), values_in(exact.path()), values_in(saved.path())) == Approx(1).margin(0.05));
  CHECK(converted(exact.path(), dtype) == values_in(saved.path()));
}

TEST_CASE("a merge keeps an adapter that is smaller than the base's last digit") {
  const NarrowModel base(DType::BF16);
  Loaded loaded(base.path(), {.lora = LoraOptions()}, {.learning_rate = 3e-5});
  step_on_examples(loaded);
  const TempDir adapter;
  save(loaded, {.folder = adapter.path()});
  CHECK(share_kept(values_in(base.path()), values_in(adapter.path()), converted(adapter.path(), DType::BF16)) ==
        Approx(1).margin(0.05));
}

TEST_CASE("weights that no step moved are saved exactly at every level") {
  const NarrowModel base(GENERATE(DType::BF16, DType::F16));
  const OptLevel level = GENERATE(OptLevel::O1, OptLevel::O2, OptLevel::O4);
  Loaded loaded(base.path(), {}, {.opt_level = level, .learning_rate = 0});
  step_on_examples(loaded);
  const TempDir saved;
  save(loaded, {.folder = saved.path()});
  CHECK(read_file(saved.path() / kWeightsFile) == read_file(base.path() / kWeightsFile));
}

TEST_CASE("a second export in the same dtype changes no weight") {
  const DType dtype = GENERATE(DType::BF16, DType::F16, DType::E4M3);
  const NarrowModel model(dtype);
  const HostTensors before = values_in(model.path());
  for (const auto& [name, after] : converted(model.path(), dtype))
    CHECK(largest_gap(after.values, before.at(name).values) < 1e-7);  // A block's scale may change in its last bit.
}

TEST_CASE("a 16-bit model goes to fp8 with the error of rounding to nearest, and keeps its training") {
  const NarrowModel base(DType::BF16);
  const HostTensors start = values_in(base.path());
  const HostTensors start_in_fp8 = converted(base.path(), DType::E4M3);
  // Rounding to nearest has a relative error of 2.7%, and stochastic rounding of 3.8%.
  const std::string name = "model.layers.0.mlp.up_proj.weight";
  const HostTensors one = {{name, start.at(name)}};
  const HostTensors zero = {{name, {{}, std::vector<float>(start.at(name).values.size())}}};
  CHECK(std::sqrt(product_of_changes(one, start_in_fp8, one, start_in_fp8) / product_of_changes(one, zero, one, zero)) <
        0.028);

  Loaded loaded(base.path(), {}, {.precision = Precision::FP32, .learning_rate = 3e-5});
  step_on_examples(loaded);
  const TempDir exact;
  save(loaded, {.folder = exact.path(), .dtype = DType::F32});
  const HostTensors trained = values_in(exact.path());
  CHECK(product_of_changes(converted(exact.path(), DType::E4M3), start_in_fp8, trained, start) /
            product_of_changes(trained, start, trained, start) ==
        Approx(1).margin(0.1));
}

}  // namespace
}  // namespace fp8train::test
