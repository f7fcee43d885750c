// A transformer on four ranks: the stages agree with each other, and with one process.
#include <cmath>

#include "support/catch.hpp"
#include "support/random.hpp"
#include "zero/support.hpp"

namespace fp8train::test {
namespace {

struct Job {
  int steps = 3;
  int micro_batches = 1;
  int ranks_with_data = 4;
  float dropout = 0;
};

/// One example for each of `sources`, which stand for ranks.
TokenRows rows_of_ranks(int step, int micro_batch, int first_source, int sources, const Job& job) {
  TokenRows rows{.first_example = 4 * micro_batch + first_source};
  for (int source = first_source; source < std::min(first_source + sources, job.ranks_with_data); ++source) {
    rows.add(7 * step + 3 * micro_batch + source, 4 + 5 * source, source == 0 ? 1 : 4 * source);
  }
  return rows;
}

Trained train(const Runtime& runtime, const EngineOptions& options, const Job& job = {}) {
  TinyLm model(runtime.device(), job.dropout);
  Engine engine(runtime, model, options);
  const int sources = 4 / runtime.world_size();
  Trained result;
  for (int step = 0; step < job.steps; ++step) {
    for (int index = 0; index < job.micro_batches; ++index) {
      engine.backward(model(rows_of_ranks(step, index, runtime.rank() * sources, sources, job)));
    }
    result.add(engine.step());
  }
  result.weights = values_of(engine, model);
  return result;
}

void check_tracks(const Trained& ours, const Trained& exact, double loss_tolerance, double norm_tolerance) {
  for (std::size_t step = 0; step < exact.losses.size(); ++step) {
    CHECK(ours.losses[step] == Approx(exact.losses[step]).epsilon(loss_tolerance));
    CHECK(ours.norms[step] == Approx(exact.norms[step]).epsilon(norm_tolerance));
  }
}

const EngineOptions kExact{.precision = Precision::FP32, .learning_rate = 1e-2, .adam_epsilon = 1e-4};

TEST_CASE("in FP32 four ranks equal one process however unevenly the targets fall") {
  REQUIRE(ranks().world_size() == 4);
  const Job job{.ranks_with_data = GENERATE(4, 1), .dropout = 0.1F};
  const Trained one = train(alone(), kExact, job);
  for (const int stage : kAllStages) check_tracks(train(ranks(), at_stage(stage, kExact), job), one, 1e-5, 1e-5);
}

TEST_CASE("examples of 1 and 99 targets give the same gradient on two ranks as in one batch") {
  const auto gradient = [](const Runtime& runtime, int stage, const TokenRows& rows) {
    TinyLm model(runtime.device(), 0);
    Engine engine(runtime, model, at_stage(stage, plain_descent({.precision = Precision::FP32, .max_grad_norm = 0})));
    engine.backward(model(rows));
    return applied_gradient(engine, model);
  };
  const std::vector<float> expected = gradient(alone(), 0, TokenRows().add(1, 3, 1).add(2, 100, 99));
  TokenRows mine;
  if (ranks().rank() == 0) mine.add(1, 3, 1);
  if (ranks().rank() == 1) mine.add(2, 100, 99);
  for (const int stage : kAllStages) CHECK(relative_error(gradient(ranks(), stage, mine), expected) < 1e-5);
}

/// Bounds the mean over seeds, since one FP8 run in a hundred strays several times as far as the rest.
void check_tracks_fp32(EngineOptions options) {
  constexpr int kSeeds = 8;
  const Job job;
  EngineOptions in_fp32 = kExact;
  std::vector<double> loss_errors(job.steps);
  std::vector<double> norm_errors(job.steps);
  for (int seed = 0; seed < kSeeds; ++seed) {
    in_fp32.seed = options.seed = EngineOptions().seed + seed;
    const Trained ours = train(ranks(), options, job);
    const Trained exact = train(alone(), in_fp32, job);
    for (int step = 0; step < job.steps; ++step) {
      loss_errors[step] += std::abs(ours.losses[step] / exact.losses[step] - 1) / kSeeds;
      norm_errors[step] += std::abs(ours.norms[step] / exact.norms[step] - 1) / kSeeds;
    }
  }
  for (const double error : loss_errors) CHECK(error < 0.01);
  for (const double error : norm_errors) CHECK(error < 0.05);
}

TEST_CASE("all stages are bitwise identical at every level and recipe with clipping and track FP32") {
  const auto [level, recipe] =
      GENERATE(std::pair(OptLevel::O0, Recipe::Current), std::pair(OptLevel::O1, Recipe::Current),
               std::pair(OptLevel::O2, Recipe::Current), std::pair(OptLevel::O3, Recipe::Current),
               std::pair(OptLevel::O4, Recipe::Delayed), std::pair(OptLevel::O3, Recipe::Blockwise),
               std::pair(OptLevel::O2, Recipe::Mxfp8));
  EngineOptions options{.opt_level = level, .learning_rate = 1e-2, .adam_epsilon = 1e-4, .fp8 = {.recipe = recipe}};
  const Trained replicated = train(ranks(), options);
  REQUIRE(replicated.norms.front() > options.max_grad_norm);
  CHECK(is_same_on_all_ranks(replicated.weights));
  check_tracks_fp32(options);

  for (const int stage : {1, 2, 3}) CHECK(train(ranks(), at_stage(stage, options)) == replicated);
  options.gradient_checkpointing = true;
  options.reduce_bucket_size = 128;
  for (const int stage : kAllStages) CHECK(train(ranks(), at_stage(stage, options)) == replicated);
}

TEST_CASE("parameter groups are bitwise identical at every stage") {
  EngineOptions options{.learning_rate = 1e-2, .weight_decay = 0.1};
  const Trained ungrouped = train(ranks(), options);
  options.groups = {{.match = "up", .learning_rate_factor = 3}, {.match = "blocks.1", .weight_decay = 0.5}};
  const Trained replicated = train(ranks(), options);
  CHECK(replicated.weights != ungrouped.weights);
  for (const int stage : {1, 2, 3}) CHECK(train(ranks(), at_stage(stage, options)) == replicated);
}

TEST_CASE("ranks that set different learning rates are refused") {
  Dictated model(512, 0);
  Engine engine(ranks(), model, {.zero_stage = 3});
  CHECK_THROWS_WITH(engine.set_learning_rate(ranks().rank() == 2 ? 0.5 : 0.25),
                    mentions("rank 2 gave 0.5, but rank 0 gave 0.25"));
  CHECK_THROWS_AS(engine.set_learning_rate(ranks().rank() == 2 ? -1 : 0.25), InputError);
}

TEST_CASE("the optimizer alone takes the ranks' mean and is bitwise identical at every stage") {
  const Device& device = ranks().device();
  const auto run = [&](int stage) {
    std::vector<TrainedTensor> tensors;
    for (const Shape& shape : {Shape{30, 50}, {7}, {3, 200}}) {
      const Tensor gradient = Tensor::from_host(device, shape, std::vector<float>(numel_of(shape), 1));
      tensors.push_back({"t" + std::to_string(tensors.size()), normal_tensor(device, shape, 1), gradient});
    }
    AdamW optimizer(
        ranks(), tensors,
        {.zero_stage = stage, .learning_rate = 0.1, .groups = {{.match = "t2", .learning_rate_factor = 2}}});
    CHECK(optimizer.step().grad_norm == Approx(std::sqrt(1500 + 7 + 600)));
    for (TrainedTensor& tensor : tensors)
      upload(tensor.gradient, normal_values(tensor.gradient.numel(), ranks().rank()).data());
    optimizer.step();
    std::vector<float> values;
    for (const TrainedTensor& tensor : tensors)
      std::ranges::copy(tensor.values.to_floats(), std::back_inserter(values));
    return values;
  };
  const std::vector<float> replicated = run(0);
  CHECK(is_same_on_all_ranks(replicated));
  for (const int stage : {1, 2, 3}) CHECK(run(stage) == replicated);
}

TEST_CASE("with accumulation stages 0 and 1 are bitwise identical and so are 2 and 3") {
  // Nine micro-batches are summed in BF16.
  const Job job{.steps = 2, .micro_batches = GENERATE(2, 9)};
  const EngineOptions options{
      .learning_rate = 1e-2, .adam_epsilon = 1e-4, .gradient_accumulation_steps = job.micro_batches};
  const Trained exact = train(alone(), kExact, job);
  for (const int stage : {0, 2}) {
    const Trained lower = train(ranks(), at_stage(stage, options), job);
    CHECK(train(ranks(), at_stage(stage + 1, options), job) == lower);
    check_tracks(lower, exact, 0.02, 0.1);
  }
}

TEST_CASE("a step may have more or fewer micro-batches than were announced") {
  const Job job{.micro_batches = 3};
  const Trained one = train(alone(), kExact, job);
  EngineOptions options = kExact;
  options.gradient_accumulation_steps = GENERATE(1, 2, 4);
  for (const int stage : kAllStages) check_tracks(train(ranks(), at_stage(stage, options), job), one, 1e-5, 1e-5);
}

TEST_CASE("the sum of micro-batches that were not announced widens at every stage") {
  constexpr int kElements = 1024;
  constexpr int kMicroBatches = 32;
  const int stage = GENERATE(from_range(kAllStages));
  Dictated model(kElements, 0);
  Engine engine(ranks(), model, at_stage(stage, plain_descent({.max_grad_norm = 0})));
  std::vector<float> mean(kElements);
  for (int i = 0; i < kMicroBatches * ranks().world_size(); ++i) {
    const std::vector<float> gradient = normal_values(kElements, i);
    std::ranges::transform(mean, gradient, mean.begin(), [](float sum, float part) {
      return sum + part / static_cast<float>(kMicroBatches * ranks().world_size());
    });
    if (i % ranks().world_size() == ranks().rank()) engine.backward(model(gradient));
  }
  const std::vector<float> applied = applied_gradient(engine, model);
  CHECK(is_same_on_all_ranks(applied));
  CHECK(relative_error(applied, mean) < 0.06);  // One rounding to E4M3, for sending, gives about 0.04.
}

TEST_CASE("zero_grad() drops a micro-batch and a forward pass at every stage") {
  const EngineOptions options = at_stage(GENERATE(from_range(kAllStages)), {.learning_rate = 1e-2});
  TinyLm model(ranks().device(), 0);
  Engine engine(ranks(), model, options);
  engine.backward(model(rows_of_ranks(5, 0, ranks().rank(), 1, {})));
  const Loss dropped = model(rows_of_ranks(5, 1, ranks().rank(), 1, {}));
  engine.zero_grad();
  CHECK_THROWS_AS(engine.backward(dropped), UsageError);
  engine.backward(model(rows_of_ranks(0, 0, ranks().rank(), 1, {})));
  engine.step();
  CHECK(values_of(engine, model) == train(ranks(), options, {.steps = 1}).weights);
}

TEST_CASE("ranks may evaluate unequally often and training does not notice") {
  const EngineOptions options = at_stage(GENERATE(1, 3), {.learning_rate = 1e-2});
  TinyLm model(ranks().device());
  Engine engine(ranks(), model, options);
  const TokenRows held_out = TokenRows().add(4, 11, 10);
  std::vector<std::int64_t> sent;
  for (int step = 0; step < 3; ++step) {
    std::vector<double> sums;
    if (step == 2) {
      const Engine::Evaluation evaluation(engine);
      for (int pass = 0; pass < ranks().rank(); ++pass) sums.push_back(model(held_out).sum());
    }
    const double total = ranks().sum(sums.empty() ? 0 : sums.back());
    for (const double sum : sums) CHECK(3 * sum == Approx(total).epsilon(1e-12));
    engine.backward(model(rows_of_ranks(step, 0, ranks().rank(), 1, {})));
    sent.push_back(engine.step().sent_bytes);
  }
  CHECK(values_of(engine, model) == train(ranks(), options).weights);
  CHECK(sent[1] == sent[0]);  // No prefetch is wasted.
  CHECK(sent[2] == sent[0]);
}

TEST_CASE("ranks that build different Engines are refused") {
  TinyLm model(ranks().device());
  const bool is_odd_one = ranks().rank() == 2;
  CHECK_THROWS_WITH(Engine(ranks(), model, {.zero_stage = is_odd_one ? 1 : 2}),
                    mentions("rank 2 gave its Engine other options"));
  for (const EngineOptions& odd :
       {EngineOptions{.schedule = {.gamma = 0.5}}, EngineOptions{.fp8 = {.margin = 1}},
        EngineOptions{.loss_scaler = {.growth_interval = 1}}, EngineOptions{.groups = {{.match = "norm"}}}}) {
    CHECK_THROWS_WITH(Engine(ranks(), model, is_odd_one ? odd : EngineOptions()), mentions("other options"));
  }
  CHECK_THROWS_WITH(Engine(ranks(), model, {.seed = is_odd_one ? 1U : 2U}), mentions("another seed"));
  if (is_odd_one) model.norm.bias().freeze();
  CHECK_THROWS_WITH(Engine(ranks(), model), mentions("another model"));
}

TEST_CASE("ranks that give different step_targets are refused and the step leaves no trace") {
  Dictated model(512, 0);
  Engine engine(ranks(), model, plain_descent({.zero_stage = GENERATE(from_range(kAllStages)), .max_grad_norm = 0}));
  engine.backward(model(std::vector<float>(512, 8)), {.step_targets = 1 + ranks().rank()});
  CHECK_THROWS_WITH(engine.step(), mentions("different step_targets, from 1 to 4"));
  CHECK(engine.steps() == 0);

  engine.backward(model(std::vector<float>(512, 1)), {.step_targets = 4});
  for (const float mean : applied_gradient(engine, model)) CHECK(mean == Approx(1).epsilon(2e-3));
}

}  // namespace
}  // namespace fp8train::test
