// What a checkpoint carries over, and what it refuses.
#include "engine/checkpoint/checkpoint.hpp"
#include "engine/checkpoint/manifest.hpp"
#include "engine/checkpoint/runs.hpp"
#include "engine/probes.hpp"
#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/random.hpp"

namespace fp8train::test {
namespace {

namespace fs = std::filesystem;

struct TwoLayers : Module<TwoLayers> {
  explicit TwoLayers(std::int64_t in = 20, std::int64_t hidden = 30) : first(in, hidden), second(hidden, 4) {
    register_module("first", first);
    register_module("second", second);
  }

  Loss forward(const Device& device) {
    const Tensor x = normal_tensor(device, {2, first.weight().shape()[1]}, 1);
    return cross_entropy(second(first(x)), Tensor::zeros(device, {2}, DType::I32));
  }

  Linear first;
  Linear second;
};

const Runtime& cpu() {
  static const Runtime runtime({.device = "cpu", .threads = 1});
  return runtime;
}

void train(Engine& engine, TwoLayers& model) {
  engine.backward(model(cpu().device()));
  REQUIRE_FALSE(engine.step().skipped);
}

/// The message of an InputError that is no reason to fall back to an older checkpoint.
std::string refusal(Engine& engine, const fs::path& folder) {
  try {
    engine.load(folder);
  } catch (const DamagedCheckpointError& error) {
    FAIL("taken for damage: " << error.what());
  } catch (const InputError& error) {
    return error.what();
  }
  return "it loaded";
}

TEST_CASE("7 steps that end in an overflow and 13 more give the bits of 20") {
  EngineOptions options = stateful_options(GENERATE(from_range(kAllLevels)));
  options.loss_scaler.hysteresis = 1 + static_cast<int>(options.opt_level) % 2;
  const TempDir dir;
  Run uninterrupted(options);
  uninterrupted.train_to(Run::kOverflowStep - 1);
  uninterrupted.engine.save(dir.path() / "6");
  REQUIRE(uninterrupted.step().skipped);
  uninterrupted.engine.save(dir.path() / "7");

  Run resumed(options);
  resumed.engine.load(dir.path() / "7");
  REQUIRE(resumed.engine.steps() == 7);
  while (uninterrupted.engine.steps() < 20) {
    const StepReport expected = uninterrupted.step();
    const StepReport report = resumed.step();
    REQUIRE_FALSE(report.skipped);
    REQUIRE(report.loss == expected.loss);
    REQUIRE(report.loss_scale == expected.loss_scale);
  }
  CHECK(resumed.weights() == uninterrupted.weights());
  const std::string end = uninterrupted.fingerprint(dir.path() / "20");
  CHECK(resumed.fingerprint(dir.path() / "20") == end);

  // Going back, and to a scaler that is halfway to growing.
  resumed.engine.load(dir.path() / "6");
  resumed.train_to(20);
  CHECK(resumed.fingerprint(dir.path() / "20") == end);
}

TEST_CASE("a checkpoint loads under other options that keep the state's formats") {
  const TempDir dir;
  Run saved;
  saved.train_to(6);
  saved.engine.save(dir.path());

  EngineOptions options = stateful_options(OptLevel::O3);
  double scale = 0x1p21;
  SECTION("another recipe") { options.fp8.recipe = GENERATE(Recipe::Blockwise, Recipe::Mxfp8); }
  SECTION("more layers in FP8, and a shorter history") {
    options.fp8.exclude.clear();
    options.fp8.amax_history_len = 1;
  }
  SECTION("no loss scale") {
    options.fp8.compute_dtype = DType::BF16;
    scale = 1;
  }
  Run run(options);
  run.engine.load(dir.path());
  CHECK(run.weights() == saved.weights());
  run.engine.backward(run.model(rows_for_step(0)), {.step_targets = 1 << 18});
  const StepReport report = run.engine.step();
  CHECK_FALSE(report.skipped);
  CHECK(report.step == 7);
  CHECK(report.loss_scale == scale);
}

TEST_CASE("a frozen parameter is not saved and is the same after a resume") {
  const TempDir dir;
  TwoLayers model;
  TwoLayers again;
  model.first.weight().freeze();
  again.first.weight().freeze();
  Engine engine(cpu(), model, {.learning_rate = 0.1});
  const std::vector<float> frozen = values_of(engine, model.first.weight());
  train(engine, model);
  engine.save(dir.path());
  CHECK(MasterWeights(dir.path()).shapes() ==
        std::map<std::string, Shape>{{"first.bias", {30}}, {"second.weight", {4, 30}}, {"second.bias", {4}}});

  Engine resumed(cpu(), again, {.learning_rate = 0.1});
  resumed.load(dir.path());
  train(engine, model);
  train(resumed, again);
  CHECK(values_of(resumed, again.first.weight()) == frozen);
  CHECK(values_of(resumed, again) == values_of(engine, model));
}

TEST_CASE("a checkpoint takes the bytes of its level") {
  using enum OptLevel;
  const auto [level, bytes] =
      GENERATE(std::pair(O0, 12.0), std::pair(O1, 10.0), std::pair(O2, 5.0), std::pair(O4, 4.0));
  const TempDir dir;
  TwoLayers model(2048, 128);
  const Engine engine(cpu(), model, {.opt_level = level});
  engine.save(dir.path());
  double size = 0;
  for (const std::string& name : names_in(dir.path())) size += static_cast<double>(fs::file_size(dir.path() / name));
  CHECK(size / static_cast<double>(engine.summary().parameters) == Approx(bytes + 0.07).margin(0.07));
}

TEST_CASE("a parameter that is larger than all buffers is saved and verified in full") {
  const TempDir dir;
  TwoLayers model(8191, 420);
  Engine engine(cpu(), model, {.opt_level = OptLevel::O2});
  train(engine, model);
  engine.save(dir.path() / "a");
  const fs::path file = dir.path() / "a/state-rank-00000.safetensors";
  REQUIRE(std::cmp_greater(fs::file_size(file), checkpoint::kSpanBytes));

  const std::int64_t first = model.first.weight().numel() - 1000;
  std::vector<float> expected(1000);
  std::vector<float> values(1000);
  engine.read(model.first.weight(), expected, first);
  MasterWeights(dir.path() / "a").read("first.weight", first, values);
  CHECK(values == expected);

  train(engine, model);
  engine.load(dir.path() / "a");
  engine.save(dir.path() / "b");
  CHECK(read_file(dir.path() / "b/manifest.json") == read_file(dir.path() / "a/manifest.json"));

  flip_byte(file, checkpoint::kSpanBytes);
  CHECK_THROWS_WITH(engine.load(dir.path() / "a"), mentions("bytes 16777216 to"));
}

TEST_CASE("a checkpoint of another model or level is refused by name") {
  const TempDir dir;
  TwoLayers saved;
  saved.second.bias().freeze();
  Engine(cpu(), saved, {.opt_level = OptLevel::O2}).save(dir.path());

  const auto refusal_of = [&](TwoLayers& model, OptLevel level) {
    Engine engine(cpu(), model, {.opt_level = level});
    return refusal(engine, dir.path());
  };
  CHECK_THAT(refusal_of(saved, OptLevel::O4), mentions("another level: the second_moment of 'first.weight' is fp16"));
  TwoLayers transposed(30, 20);
  CHECK_THAT(refusal_of(transposed, OptLevel::O2), mentions("'first.weight' is [30, 20] in it, and [20, 30] here"));
  TwoLayers other;
  CHECK_THAT(refusal_of(other, OptLevel::O2), mentions("'second.bias' is trained here"));
  saved.first.bias().freeze();
  CHECK_THAT(refusal_of(saved, OptLevel::O2), mentions("'first.bias' is in it"));

  Engine engine(cpu(), other);
  CHECK_THAT(refusal(engine, dir.path() / "absent"), mentions("absent: cannot read the checkpoint"));
}

TEST_CASE("attachments are ordinary files that come back") {
  const TempDir dir;
  Run run;
  const Attachments attachments{{"place.json", "{}"}, {"empty", ""}, {"Raw_bytes-1.bin", std::string("\0\xff\n", 3)}};
  run.engine.save(dir.path(), attachments);
  CHECK(read_file(dir.path() / "place.json") == "{}");
  CHECK(read_attachments(dir.path()) == attachments);

  for (const std::string name : {"", "..", "../x", "a/b", ".hidden", "MANIFEST.json", "model.safetensors"}) {
    CHECK_THROWS_WITH(run.engine.save(dir.path(), {{name, "x"}}), mentions("cannot be named '" + name + "'"));
  }
  CHECK_THROWS_AS(run.engine.save(dir.path(), {{"a", ""}, {"A", ""}}), UsageError);
  CHECK(run.engine.load(dir.path()) == attachments);
}

TEST_CASE("no gradient is lost to a save or a load in the middle of a step") {
  const TempDir dir;
  Run run;
  run.engine.save(dir.path());
  run.engine.backward(run.model(rows_for_step(0)));
  CHECK_THROWS_WITH(run.engine.save(dir.path()), "save: not possible between backward() and step()");
  CHECK_THROWS_WITH(run.engine.load(dir.path()), "load: not possible between backward() and step()");
}

TEST_CASE("only a checkpoint is ever replaced or removed") {
  const TempDir dir;
  const Run run;
  const fs::path manifest = dir.write("app/manifest.json", R"({"format": "of something else"})");
  for (const fs::path& other : {dir.path() / "app", manifest}) {
    CHECK_THROWS_WITH(run.engine.save(other), mentions("not a checkpoint, so it will not be replaced"));
    CHECK_THROWS_WITH(remove_checkpoint(other), mentions("not a checkpoint, so it will not be removed"));
  }
  CHECK(names_in(dir.path() / "app") == Names{"manifest.json"});

  const fs::path folder = dir.path() / "new/parents/checkpoint";
  run.engine.save(folder / "", {{"old", ""}});
  fs::remove(folder / GENERATE("manifest.json", "state-rank-00000.safetensors"));
  fs::create_directory_symlink(folder, dir.path() / "link");
  run.engine.save(dir.path() / "link", {{"new", ""}});
  CHECK(names_in(folder) ==
        Names{"amax_histories.safetensors", "manifest.json", "new", "state-rank-00000.safetensors"});

  remove_checkpoint(dir.path() / "link");
  CHECK(is_checkpoint(folder));
  remove_checkpoint(folder);
  remove_checkpoint(folder);
  CHECK(names_in(folder.parent_path()).empty());
  CHECK(names_in(dir.path()) == Names{"app", "new"});
}

}  // namespace
}  // namespace fp8train::test
