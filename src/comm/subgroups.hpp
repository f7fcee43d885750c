// Which ranks share a node, and the paths on which bytes cross between two nodes only once.
#pragma once

#include <vector>

namespace fp8train {

/// One rank's view of a communicator's subgroups. Its *node* is the ranks that share its machine, and its *rail* is the
/// ranks with its local rank, one on each node.
///
/// Subgroups keep the communicator's ranks, and all of them talk in the same one of its calls. So they need no
/// connections of their own, and a time-out names whoever is missing from any.
class Subgroups {
 public:
  /// This rank's place in the tree of one rank, the root. The root's children are its node and its rail, and the rest
  /// of each other node are the children of its rank on that rail. An all-gather goes down the trees, and a sum up.
  struct Tree {
    int parent = 0;             ///< The root is its own.
    std::vector<int> children;  ///< In rank order.
  };

  /// `node_labels` has a number for each rank, which is equal for those on one node. Nodes may differ in size, and
  /// their ranks need not be consecutive.
  Subgroups(std::vector<int> node_labels, int rank);

  const std::vector<int>& node_labels() const { return node_labels_; }
  /// In order, this one included.
  const std::vector<int>& node() const { return node_; }
  bool shares_node_with(int rank) const;
  int node_count() const { return node_count_; }

  const Tree& tree_of(int root) const { return trees_[root]; }
  /// Whether any tree has two levels, which is the same on all ranks. On one node none has, nor with one rank a node.
  bool has_relays() const { return node_count_ > 1 && node_count_ < std::ssize(trees_); }

 private:
  std::vector<int> node_labels_;
  std::vector<int> node_;
  int node_count_ = 0;
  std::vector<Tree> trees_;
};

}  // namespace fp8train
