#include "comm/subgroups.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

namespace fp8train {
namespace {

/// The ranks of each node, in the order of their first ones.
std::vector<std::vector<int>> ranks_by_node(const std::vector<int>& labels) {
  std::vector<std::vector<int>> nodes;
  std::map<int, std::size_t> index_of;
  for (int rank = 0; rank < std::ssize(labels); ++rank) {
    const auto [entry, is_new] = index_of.emplace(labels[rank], nodes.size());
    if (is_new) nodes.emplace_back();
    nodes[entry->second].push_back(rank);
  }
  return nodes;
}

}  // namespace

Subgroups::Subgroups(std::vector<int> node_labels, int rank)
    : node_labels_(std::move(node_labels)), trees_(node_labels_.size()) {
  const std::vector<std::vector<int>> nodes = ranks_by_node(node_labels_);
  node_count_ = static_cast<int>(nodes.size());
  node_ = *std::ranges::find(nodes, node_labels_[rank], [&](const auto& node) { return node_labels_[node.front()]; });

  // A node's ranks take the roots in turn. Among equal nodes that follows the rails, and among others it is still even.
  std::size_t turn = 0;
  for (const std::vector<int>& home : nodes) {
    for (const int root : home) {
      const auto relay_in = [&](const std::vector<int>& node) {
        return node.front() == home.front() ? root : node[turn % node.size()];
      };
      Tree& tree = trees_[root];
      const bool is_relay = relay_in(node_) == rank;
      tree.parent = is_relay ? root : relay_in(node_);
      if (is_relay) tree.children = node_;
      if (root == rank) std::ranges::transform(nodes, std::back_inserter(tree.children), relay_in);
      std::erase(tree.children, rank);
      std::ranges::sort(tree.children);
      ++turn;
    }
  }
}

bool Subgroups::shares_node_with(int rank) const { return std::ranges::binary_search(node_, rank); }

}  // namespace fp8train
