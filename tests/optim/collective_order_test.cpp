#include "zero/collective_order.hpp"

#include <set>
#include <string>

#include "support/catch.hpp"

namespace fp8train {
namespace {

/// Three units that write down what they are told: g for a gather, r for a reduction and d for a discard.
struct Recorder final : CollectiveOrder::Units {
  int count() const override { return 3; }
  bool gradient_is_whole(int unit) const override { return !unfinished.contains(unit); }
  void start_reduction(int unit) override { log += " r" + std::to_string(unit); }
  void start_gather(int unit) override { log += " g" + std::to_string(unit); }
  void discard(int unit) override { log += " d" + std::to_string(unit); }

  std::set<int> unfinished;
  std::string log;
};

/// A forward and a backward pass, with a * where a unit computes.
std::string run_pass(Recorder& units, CollectiveOrder& order, bool gathers) {
  const auto compute = [&](int unit) {
    if (gathers) order.gather(unit);
    units.log += " *";
  };
  units.unfinished = {0, 1, 2};
  for (const int unit : {0, 1, 2}) compute(unit);
  order.begin_reductions();
  for (const int unit : {2, 1, 0}) {
    compute(unit);
    units.unfinished.erase(unit);
    order.advance();
  }
  order.settle();
  return std::exchange(units.log, "");
}

TEST_CASE("a unit's reduction starts before the next unit's backward pass") {
  Recorder units;
  const auto ranks = make_single_process();
  CollectiveOrder order(units, *ranks, /*gathers=*/false);
  CHECK(run_pass(units, order, false) == " * * * * r2 * r1 * r0");
}

TEST_CASE("from the second pass on the next unit's gather starts before this one computes") {
  Recorder units;
  const auto ranks = make_single_process();
  CollectiveOrder order(units, *ranks, /*gathers=*/true);
  CHECK(run_pass(units, order, true) == " g0 * g1 * g2 * g2 * g1 r2 * g0 r1 * r0");
  CHECK(run_pass(units, order, true) == " g0 g1 * g2 * * g2 g1 * g0 r2 * r1 * r0");

  order.gather(0);
  order.gather(2);
  CHECK(units.log == " g0 g1 d1 g2");
}

}  // namespace
}  // namespace fp8train
