// Mixtures of experts (Shazeer et al., 2017): each token goes through a few of many gated MLPs.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "models/layers/block.hpp"
#include "models/layers/mlp.hpp"
#include "ops/routing.hpp"

namespace fp8train {

struct ExpertsOptions {
  std::int64_t count = 0;
  int chosen = 0;  ///< For each token.
  std::int64_t inner_width = 0;
  Activation activation = Activation::Silu;  ///< Or GeluTanh.
};

ExpertsOptions read_experts(const JsonFields& config, std::string_view chosen_key);

/// Chooses each token's experts by F32 `probabilities` [tokens, experts], and adds them to the load.
Routing route(const Tensor& probabilities, int chosen, RouterLoad& load);

/// Switch Transformer's loss, experts × Σ (share of tokens) × (mean probability), over all routers at once as in
/// transformers. F32 [1]. An even load gives the number of experts that a token chooses.
Tensor balancing_loss(const RouterLoad& load);

/// Each expert's matrices are parameters of their own, with their own FP8 scales. One without tokens does no work.
class Experts final : public ModuleBase, public StoredApart {
 public:
  Experts(const Hyperparameters& hyper, const ExpertsOptions& options);

  int chosen() const { return options_.chosen; }

  /// The sum of each token's experts' outputs, by `weights` [tokens, chosen].
  Tensor operator()(const Tensor& x, const Routing& routing, const Tensor& weights);

  StoredWeight stored(const std::string& module, const std::string& member, const FileLayout& layout) const override;

 private:
  Tensor apply(const std::deque<Linear>& layers, const Tensor& slots, const Routing& routing);

  ExpertsOptions options_;
  std::deque<Linear> gate_up_;
  std::deque<Linear> down_;
};

struct SparseMlpOptions {
  ExpertsOptions experts;
  bool normalises = true;         ///< The chosen probabilities are scaled to a sum of 1.
  std::int64_t shared_width = 0;  ///< Of an expert that every token goes through, behind a gate; 0 for none.
};

/// Qwen's mixture.
class SparseMlp final : public FeedForward {
 public:
  SparseMlp(const Hyperparameters& hyper, const SparseMlpOptions& options);

  Tensor operator()(const LayerInput& x, const Sequences& sequences, RouterLoad& load) override;

 private:
  SparseMlpOptions options_;
  Linear router_;
  Experts experts_;
  std::optional<GatedMlp> shared_;
  LoraLinear shared_gate_;
};

}  // namespace fp8train
