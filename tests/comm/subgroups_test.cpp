#include "comm/subgroups.hpp"

#include <algorithm>
#include <set>

#include "comm/communicator.hpp"
#include "support/catch.hpp"

namespace fp8train::test {
namespace {

using Ranks = std::vector<int>;

TEST_CASE("a rank's children are its node and its rail") {
  const Ranks in_blocks = {7, 7, 7, 3, 3, 3, 5, 5, 5};
  CHECK(Subgroups(in_blocks, 4).node() == Ranks{3, 4, 5});
  CHECK(Subgroups(in_blocks, 4).tree_of(4).children == Ranks{1, 3, 5, 7});
  CHECK(Subgroups(in_blocks, 7).tree_of(4).children == Ranks{6, 8});
  CHECK(Subgroups(in_blocks, 8).tree_of(4).parent == 7);

  const Ranks round_robin = {0, 1, 0, 1, 0, 1};
  CHECK(Subgroups(round_robin, 3).node() == Ranks{1, 3, 5});
  CHECK(Subgroups(round_robin, 3).tree_of(3).children == Ranks{1, 2, 5});
}

TEST_CASE("nothing is relayed on one node or with one rank a node") {
  const Ranks labels = GENERATE(Ranks{4, 4, 4}, Ranks{2, 1, 0});
  CHECK_FALSE(Subgroups(labels, 1).has_relays());
  CHECK(Subgroups(labels, 1).tree_of(1).children == Ranks{0, 2});
  CHECK(Subgroups(labels, 1).tree_of(2).children.empty());
}

TEST_CASE("a large node's ranks share the relaying for small nodes") {
  const Ranks labels = {0, 0, 0, 1, 2, 3};
  std::set<int> relays;
  for (const int root : {3, 4, 5}) {
    const int parent = Subgroups(labels, 0).tree_of(root).parent;
    relays.insert(parent == root ? 0 : parent);
  }
  CHECK(relays.size() == 3);
}

TEST_CASE("a plan may imagine several nodes") {
  CHECK(make_single_process(4)->subgroups().node() == Ranks{0, 1, 2, 3});
  CHECK(make_single_process(4, {0, 1, 0, 1})->subgroups().node() == Ranks{0, 2});
}

TEST_CASE("in every layout of five ranks each tree reaches all and enters each other node once") {
  constexpr int kRanks = 5;
  Ranks labels(kRanks);
  for (int layout = 0; layout < 120; ++layout) {
    for (int rank = 0, rest = layout; rank < kRanks; rest /= ++rank) labels[rank] = rest % (rank + 1);
    CAPTURE(labels);
    std::vector<Subgroups> views;
    views.reserve(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) views.emplace_back(labels, rank);
    for (int root = 0; root < kRanks; ++root) {
      Ranks reached = {root};
      int crossings = 0;
      for (int rank = 0; rank < kRanks; ++rank) {
        const auto& [parent, children] = views[rank].tree_of(root);
        REQUIRE((children.empty() || parent == root));
        for (const int child : children) {
          REQUIRE(views[child].tree_of(root).parent == rank);
          crossings += labels[child] != labels[rank] ? 1 : 0;
          reached.push_back(child);
        }
      }
      std::ranges::sort(reached);
      REQUIRE(reached == Ranks{0, 1, 2, 3, 4});
      REQUIRE(crossings == std::ssize(std::set(labels.begin(), labels.end())) - 1);
    }
  }
}

}  // namespace
}  // namespace fp8train::test
