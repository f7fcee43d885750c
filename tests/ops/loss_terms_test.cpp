// Losses of several terms with different counts of targets. Every rank runs every test.
#include <cmath>

#include "fp8train/fp8train.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"
#include "support/ranks.hpp"

namespace fp8train {
namespace {

constexpr std::int64_t kRows = 12;
constexpr std::int64_t kFeatures = 5;
/// Rows 0 to 3 have no label, so a part of the step may have no target for that term.
const std::vector<std::int32_t> kLabels = {-100, -100, -100, -100, 2, 0, -100, 1, 1, 2, 0, 1};
constexpr std::int64_t kLabelled = 7;

const Runtime& ranks() {
  static const Runtime runtime = test::cpu_ranks();
  return runtime;
}

struct Terms {
  Loss values;  ///< Two targets a row.
  Loss labels;
};

/// The heads share no parameter, so the squares of the terms' gradient norms add up.
struct TwoHeads : Module<TwoHeads> {
  TwoHeads() {
    register_module("value", value);
    register_module("label", label);
  }

  Terms forward(std::int64_t begin, std::int64_t end) {
    const Device& device = ranks().device();
    const Tensor x = Tensor::from_host(device, {kRows, kFeatures}, test::normal_values(kRows * kFeatures, 1));
    return {sum_loss(activate(value(x.slice(begin, end)), Activation::Gelu)),
            cross_entropy(label(x.slice(begin, end)), Tensor::from_host(device, {kRows}, kLabels).slice(begin, end))};
  }

  Linear value{kFeatures, 2};
  Linear label{kFeatures, 3};
};

using Combine = std::function<Loss(const Terms&)>;

/// The first step, with the rows divided evenly among the ranks and their micro-batches.
StepReport first_step(const Runtime& runtime, int micro_batches, int stage, const Combine& combine) {
  TwoHeads net;
  Engine engine(runtime, net,
                {.precision = Precision::FP32, .zero_stage = stage, .gradient_accumulation_steps = micro_batches});
  const std::int64_t rows = kRows / (std::int64_t{micro_batches} * runtime.world_size());
  for (std::int64_t i = 0; i < micro_batches; ++i) {
    const std::int64_t begin = (i * runtime.world_size() + runtime.rank()) * rows;
    engine.backward(combine(net(begin, begin + rows)));
  }
  return engine.step();
}

StepReport alone(const Combine& combine) { return first_step(Runtime(ranks().device()), 1, 0, combine); }

Loss uncounted(const Terms& terms) { return terms.values + 0.25 * terms.labels; }

Loss counted(const Terms& terms) {
  return terms.values.with_step_targets(2 * kRows) + terms.labels.with_step_targets(kLabelled) / 4;
}

TEST_CASE("each term is a mean over its own targets, however the step is split") {
  const StepReport values = alone([](const Terms& terms) { return terms.values; });
  const StepReport labels = alone([](const Terms& terms) { return terms.labels; });
  REQUIRE(labels.targets == kLabelled);

  for (const int stage : {0, 1, 2, 3}) {
    for (const StepReport& both : {first_step(ranks(), 1, stage, uncounted), first_step(ranks(), 1, stage, counted),
                                   first_step(ranks(), 4, stage, counted)}) {
      CHECK(both.targets == 2 * kRows);
      CHECK(both.loss == Approx(values.loss + 0.25 * labels.loss).epsilon(1e-6));
      CHECK(both.loss_terms.at(1) == Approx(0.25 * labels.loss).epsilon(1e-6));
      CHECK(both.grad_norm == Approx(std::hypot(values.grad_norm, 0.25 * labels.grad_norm)).epsilon(1e-5));
    }
  }
}

TEST_CASE("terms whose counts keep their ratio need no step_targets") {
  const Combine with_constant = [](const Terms& terms) {
    return terms.values + sum_loss(Tensor::zeros(ranks().device(), {3}, DType::F32));
  };
  const StepReport values = alone([](const Terms& terms) { return terms.values; });
  CHECK(first_step(ranks(), 4, 3, with_constant).grad_norm == Approx(values.grad_norm).epsilon(1e-5));
}

TEST_CASE("a step whose terms were weighed wrongly is refused") {
  CHECK_THROWS_WITH(first_step(ranks(), 4, 0, uncounted), mentions("with_step_targets"));
  const Combine wrong = [](const Terms& terms) { return uncounted(terms).with_step_targets(kRows); };
  CHECK_THROWS_WITH(first_step(ranks(), 1, 0, wrong), mentions("had 24 and 7 targets"));
}

TEST_CASE("a term that comes twice counts twice") {
  const StepReport once = alone([](const Terms& terms) { return terms.labels; });
  const StepReport thrice = alone([](const Terms& terms) { return terms.labels * 4 - terms.labels; });
  CHECK(thrice.loss_terms.size() == 1);
  CHECK(thrice.loss == Approx(3 * once.loss));
  CHECK(thrice.grad_norm == Approx(3 * once.grad_norm).epsilon(1e-5));
}

TEST_CASE("a gradient that would be lost is refused") {
  const Runtime runtime(ranks().device());
  TwoHeads student;
  TwoHeads teacher;
  Engine engine(runtime, student, {.precision = Precision::FP32, .gradient_checkpointing = true});
  Engine teacher_engine(runtime, teacher, {.precision = Precision::FP32});
  const Tensor x = test::normal_tensor(runtime.device(), {2, kFeatures}, 1);
  CHECK_THROWS_WITH(student.value(x) - teacher.value(x), mentions("another Engine"));
  CHECK_THROWS_WITH(student.value(concat({teacher.value(x), teacher.label(x)}, 1)), mentions("another Engine"));
  CHECK_THROWS_WITH(engine.backward(sum_loss(student.value(x)) + sum_loss(x)), mentions("passes no gradient"));
  CHECK_NOTHROW(engine.backward(sum_loss(student.value(x)) + sum_loss(x.slice(0, 0))));
}

TEST_CASE("a loss of several terms can be read, and its misuse is named") {
  TwoHeads net;
  Engine engine(Runtime(ranks().device()), net, {.precision = Precision::FP32});
  const Terms terms = net(0, kRows);
  const Loss loss = uncounted(terms);
  engine.backward(loss);
  CHECK(loss.mean() == Approx(terms.values.sum() / (2 * kRows) + 0.25 * terms.labels.sum() / kLabelled));
  CHECK_THROWS_WITH(loss.sum(), mentions("2 terms"));
  CHECK_THROWS_WITH(loss / 0, mentions("inf"));
  CHECK_THROWS_WITH(engine.backward(net(0, 4).values), mentions("the step's first had 2"));
  CHECK_THROWS_WITH(engine.backward(net(0, 4).values + terms.labels), mentions("since the last backward()"));
}

}  // namespace
}  // namespace fp8train
