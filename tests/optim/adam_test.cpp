// Parameter groups, and a learning rate that is set from outside.
#include <cmath>
#include <limits>

#include "engine/probes.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

namespace fp8train::test {
namespace {

std::vector<float> after_steps(const EngineOptions& options, int steps = 2) {
  TinyRun run(options);
  while (run.steps < steps) run.step();
  return run.weights();
}

TEST_CASE("a parameter is updated as if the options were those of the first group that matches it") {
  EngineOptions options{.opt_level = GENERATE(OptLevel::O0, OptLevel::O3),
                        .learning_rate = 0.01,
                        .optimizer = GENERATE(Optimizer::AdamW, Optimizer::Adam),
                        .weight_decay = 0.5};
  TinyRun plain(options);
  options.groups = {{.match = "0.up", .learning_rate_factor = 4}, {.match = "blocks.0.*", .weight_decay = 2}};
  TinyRun grouped(options);
  options.groups = {};
  options.weight_decay = 2;
  TinyRun decayed(options);
  options.weight_decay = 0.5;
  options.learning_rate = 0.04;
  TinyRun fast(options);
  for (TinyRun* run : {&plain, &decayed, &fast}) run->step();
  CHECK(grouped.step().learning_rate == 0.01);
  REQUIRE(decayed.weights() != plain.weights());

  const std::vector<NamedParameter> parameters = grouped.model.parameters();
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const std::string& name = parameters[i].name;
    const TinyRun& like = name.starts_with("blocks.0.up.") ? fast : name.starts_with("blocks.0.") ? decayed : plain;
    CAPTURE(name);
    CHECK(values_of(grouped.engine, parameters[i].parameter) ==
          values_of(like.engine, like.model.parameters()[i].parameter));
  }
}

TEST_CASE("groups that change nothing are bitwise identical to none") {
  CHECK(after_steps({.learning_rate = 0.01, .groups = {{.match = "up"}, {.match = "bias"}}}) ==
        after_steps({.learning_rate = 0.01}));
}

TEST_CASE("a bad group is named") {
  const auto build = [](const std::vector<ParameterGroup>& groups) { const TinyRun run({.groups = groups}); };
  CHECK_THROWS_WITH(build({{.match = "up"}, {.match = "haed.*"}}),
                    mentions("groups[1].match: 'haed.*' matches no trained parameter; they have names like"));
  CHECK_THROWS_AS(build({{}}), InputError);
  CHECK_THROWS_WITH(build({{.match = "blocks"}, {.match = "up"}}), mentions("earlier groups take all that 'up'"));
  CHECK_THROWS_WITH(build({{.match = "up", .learning_rate_factor = -1}}), mentions("groups[0].learning_rate_factor"));
  CHECK_THROWS_WITH(build({{.match = "up", .weight_decay = std::nan("")}}), mentions("groups[0].weight_decay"));
}

TEST_CASE("a rate that is set from outside takes the place of the option under the schedule") {
  EngineOptions options{.learning_rate = 1, .schedule = {.type = ScheduleType::Linear, .total_steps = 4}};
  TinyRun run(options);
  run.engine.set_learning_rate(0.01);
  CHECK_THROWS_WITH(run.engine.set_learning_rate(-1), mentions("learning_rate: must be finite and at least 0"));
  CHECK_THROWS_AS(run.engine.set_learning_rate(std::numeric_limits<double>::quiet_NaN()), InputError);
  CHECK(run.step().learning_rate == 0.01);
  CHECK(run.step().learning_rate == 0.01 * 0.75);
  options.learning_rate = 0.01;
  CHECK(run.weights() == after_steps(options));
}

TEST_CASE("a run with groups resumes exactly and loading leaves the rate as it was set") {
  const EngineOptions options{.groups = {{.match = "qkv", .learning_rate_factor = 10, .weight_decay = 0.1}}};
  TinyRun first(options);
  first.engine.set_learning_rate(0.01);
  first.step();
  const TempDir folder;
  first.engine.save(folder.path() / "saved");

  TinyRun resumed(options);
  resumed.engine.set_learning_rate(0.01);
  resumed.engine.load(folder.path() / "saved");
  resumed.steps = first.steps;
  first.step();
  CHECK(resumed.step().learning_rate == 0.01);
  CHECK(resumed.weights() == first.weights());
}

}  // namespace
}  // namespace fp8train::test
