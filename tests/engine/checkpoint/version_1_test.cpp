// The committed checkpoint must open for good: never make it again, and never change what is expected of it.
// Three ranks saved it at stage 3 and O4, with the delayed recipe and FP16, after five steps of which one overflowed.
#include "engine/checkpoint/checkpoint.hpp"
#include "engine/checkpoint/manifest.hpp"
#include "io/json.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/tiny_lm.hpp"

namespace fp8train::test {
namespace {

const EngineOptions kOptions{.opt_level = OptLevel::O4,
                             .fp8 = {.recipe = Recipe::Delayed, .compute_dtype = DType::F16},
                             .loss_scaler = {.hysteresis = 3}};

std::filesystem::path fixture() { return source_path("tests/fixtures/checkpoint/version-1"); }

/// As tests/reference/read_checkpoint.py decodes it.
std::vector<float> expected(const std::string& name) {
  static const Json values = read_json(source_path("tests/fixtures/checkpoint/expected.json"));
  return values.at(name).get<std::vector<float>>();
}

struct Saved : Module<Saved> {
  Saved() {
    register_module("first", first);
    register_module("second", second);
    second.bias().freeze();
  }

  Linear first{20, 16};
  Linear second{16, 5};
};

TEST_CASE("an Engine and export open the version-1 checkpoint") {
  Saved model;
  Engine engine(Runtime({.device = "cpu", .threads = 1}), model, kOptions);
  CHECK(engine.load(fixture()) == Attachments{{"place.json", "{\"row\": 40}\n"}});
  CHECK(engine.steps() == 5);

  const MasterWeights weights(fixture());
  REQUIRE(weights.shapes().size() == 3);
  for (const auto& [name, parameter] : model.parameters()) {
    if (name == "second.bias") continue;
    std::vector<float> values(parameter.numel());
    weights.read(name, 0, values);
    CHECK(values == expected(name + "/master"));
    CHECK(values_of(engine, parameter) == values);
  }
}

TEST_CASE("the version-1 checkpoint gives its moments and histories and counters") {
  const Device device = Runtime({.device = "cpu", .threads = 1}).device();
  const auto state_of = [&](const std::string& name, const Shape& shape, std::int64_t blocks) {
    const auto field = [&](DType of_matrix) {
      return shape.size() == 1 ? Tensor::zeros(device, {blocks * kStateBlockSize}, DType::F32)
                               : Tensor::zeros(device, {blocks * kStateBlockSize}, of_matrix, Scaling::Block);
    };
    return ParameterState{name, shape, {0, blocks}, {}, field(DType::F16), field(DType::E4M3), field(DType::UE4M4)};
  };
  StepCounters counters;
  LossScaler scaler(kOptions.loss_scaler, DType::F16);
  Fp8Casts casts(device, kOptions.fp8, {"first", "second"});
  const TrainingState state{
      kOptions,
      counters,
      scaler,
      &casts,
      {state_of("first.weight", {16, 20}, 3), state_of("first.bias", {16}, 1), state_of("second.weight", {5, 16}, 1)}};
  load_checkpoint(*make_single_process(), state, fixture());

  CHECK(counters.updates == 4);
  CHECK(counters.futile_skips == 0);
  const LossScaler::State scaling = scaler.state().value_or(LossScaler::State{});
  CHECK(scaling.scale == 131072);
  CHECK(scaling.overflows_left == 2);
  CHECK(scaling.clean_steps == 3);
  for (const ParameterState& parameter : state.parameters) {
    for (const checkpoint::Field& field : checkpoint::kFields) {
      const std::vector<float> wanted = expected(parameter.name + "/" + std::string(field.name));
      std::vector<float> values = (parameter.*field.tensor).to_floats();
      values.resize(wanted.size());
      if ((parameter.*field.tensor).dtype() == DType::UE4M4) {
        for (float& root : values) root *= root;
      }
      CHECK(values == wanted);
    }
  }
  const AmaxHistory& input = casts.history(0, Fp8Casts::Role::Input);
  const AmaxHistory& gradient = casts.history(1, Fp8Casts::Role::OutputGradient);
  CHECK(std::vector(input.amaxes().begin(), input.amaxes().end()) == expected("first/input/amaxes"));
  CHECK(std::vector(gradient.amaxes().begin(), gradient.amaxes().end()) == expected("second/output_gradient/amaxes"));
  CHECK(gradient.range() == expected("second/output_gradient/range").at(0));
}

}  // namespace
}  // namespace fp8train::test
