#include "zero/fetch_order.hpp"

#include <algorithm>
#include <utility>

namespace fp8train {
namespace {

/// A path that keeps changing is not predicted, since each miss wastes fetches.
constexpr int kMostPathChanges = 1;

}  // namespace

FetchOrder::FetchOrder(Communicator& ranks, std::vector<int> registration_order)
    : ranks_(ranks), forward_(std::move(registration_order)) {
  end_forward();
}

void FetchOrder::request(int unit) {
  if (!in_backward_) forward_.push_back(unit);
}

FetchOrder::Turn FetchOrder::next(const Turn& wanted) {
  if (turns_.empty()) merge_proposals(ranks_.all_gather_values<Turn>("gathering weights", propose(wanted)));
  const Turn turn = turns_.front();
  turns_.pop_front();
  return turn;
}

std::vector<FetchOrder::Turn> FetchOrder::propose(const Turn& wanted) const {
  std::vector<Turn> turns{wanted};
  if (wanted.unit == kNoUnit || (in_backward_ && !backward_is_known_)) return turns;
  if (in_backward_) {
    turns.insert(turns.end(), backward_.rbegin(), backward_.rend());
    turns.push_back({.unit = kNoUnit, .first_complete = 0});
    return turns;
  }
  const auto path = paths_.find(forward_.front());
  if (path == paths_.end() || path->second.changes > kMostPathChanges) return turns;
  const std::vector<int>& expected = path->second.units;
  const auto [strayed, rest] = std::ranges::mismatch(forward_, expected);
  if (strayed != forward_.end()) return turns;
  for (auto unit = rest; unit != expected.end(); ++unit) turns.push_back({*unit, wanted.first_complete});
  return turns;
}

void FetchOrder::merge_proposals(const std::vector<std::vector<Turn>>& proposals) {
  // A rank that has ended its pass needs nothing, and follows the others.
  const std::vector<Turn>* common = nullptr;
  int complete_on_all = 0;
  ranks_differ_ = false;
  for (const std::vector<Turn>& proposal : proposals) {
    complete_on_all = std::max(complete_on_all, proposal.front().first_complete);
    if (proposal.front().unit == kNoUnit) continue;
    if (common == nullptr) common = &proposal;
    ranks_differ_ = ranks_differ_ || proposal != *common;
  }

  if (common == nullptr) return turns_.push_back({kNoUnit, complete_on_all});
  if (!ranks_differ_) return turns_.assign(common->begin(), common->end());
  for (const std::vector<Turn>& proposal : proposals) {
    const Turn turn{proposal.front().unit, complete_on_all};
    if (turn.unit != kNoUnit && std::ranges::count(turns_, turn) == 0) turns_.push_back(turn);
  }
}

void FetchOrder::end_forward() {
  if (forward_.empty()) return;
  Path& path = paths_[forward_.front()];
  path.changes = path.units.empty() || path.units == forward_ ? 0 : path.changes + 1;
  path.units = std::exchange(forward_, {});
}

void FetchOrder::begin_backward() {
  end_forward();
  in_backward_ = true;
}

void FetchOrder::clear() {
  turns_.clear();
  forward_.clear();
  backward_.clear();
  backward_is_known_ = true;
  in_backward_ = false;
}

}  // namespace fp8train
