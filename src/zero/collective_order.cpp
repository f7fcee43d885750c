#include "zero/collective_order.hpp"

#include <algorithm>
#include <vector>

namespace fp8train {
namespace {

struct Vote {
  int wanted;
  int first_whole;
};

bool contains(const std::vector<int>& units, int unit) { return std::ranges::find(units, unit) != units.end(); }

}  // namespace

int CollectiveOrder::first_whole() const {
  if (unreduced_ == kNone) return units_.count();
  int first = unreduced_;
  while (first > 0 && units_.gradient_is_whole(first - 1)) --first;
  return first;
}

void CollectiveOrder::reduce_down_to(int unit) {
  while (unreduced_ > unit) units_.start_reduction(--unreduced_);
}

void CollectiveOrder::advance() {
  if (!gathers_) reduce_down_to(first_whole());
}

int CollectiveOrder::predict_after(int unit) {
  successors_[recent_] = unit;
  recent_ = {unit == kNone ? kNone : recent_.second, unit};
  const auto known = successors_.find(recent_);
  return unit == kNone || known == successors_.end() ? kNone : known->second;
}

bool CollectiveOrder::vote(int wanted) {
  std::vector<int> asked;
  int whole_on_all = 0;
  for (const Vote& vote : ranks_.all_gather_value("gathering weights", Vote{wanted, first_whole()})) {
    if (vote.wanted != kNone && !contains(asked, vote.wanted)) asked.push_back(vote.wanted);
    whole_on_all = std::max(whole_on_all, vote.first_whole);
  }

  const int early = std::exchange(prefetched_, kNone);
  if (early != kNone && early != wanted) units_.discard(early);
  for (const int unit : asked) {
    if (unit == early) continue;
    units_.start_gather(unit);
    if (unit != wanted) units_.discard(unit);
  }
  const int next = predict_after(asked.empty() ? kNone : asked.front());
  if (next != kNone && !contains(asked, next)) units_.start_gather(prefetched_ = next);

  reduce_down_to(whole_on_all);
  return !asked.empty();
}

void CollectiveOrder::settle() {
  advance();
  while (gathers_ && vote(kNone)) {
  }
  unreduced_ = kNone;
}

void CollectiveOrder::reset() {
  unreduced_ = kNone;
  prefetched_ = kNone;
  recent_ = {kNone, kNone};
}

}  // namespace fp8train
