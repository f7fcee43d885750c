// A decoder's block, and the two kinds of layer in it. Those lie in the block's unit, so its call holds their weights.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "fp8/casts.hpp"
#include "fp8train/layers.hpp"

namespace fp8train {

/// What all layers of a model share.
struct Hyperparameters {
  std::int64_t width = 0;
  int layers = 0;
  float norm_epsilon = 0;
  NormWeight norm_weight = NormWeight::Plain;
  float initial_deviation = 0;

  /// An RMSNorm of the residual stream's width.
  RmsNorm norm() const { return RmsNorm(width, norm_epsilon, norm_weight); }
};

/// What the routers so far have done, for the balancing loss. Each tensor is F32 [experts], summed over `rows`.
struct RouterLoad {
  void add(std::int64_t more_rows, const Tensor& more_probabilities, const Tensor& more_choices);

  bool wanted = false;
  std::int64_t rows = 0;  ///< A token counts once for each router.
  Tensor probabilities;
  Tensor choices;
};

/// All that passes from one block to the next. Under gradient checkpointing, gradients have no other way.
struct BlockState {
  Residual x;
  RouterLoad load;
  std::vector<Tensor> carried;  ///< What the family's blocks hand on beside the stream.

  std::vector<Tensor*> tensors();
};

/// The stream plus the branch, bitwise as a norm adds them.
Tensor sum_of(const Residual& x);

/// Adds the two if `block` will be recomputed, so that it saves one tensor.
void sum_if_saved(const ModuleBase& block, Residual& x);
inline void sum_if_saved(const ModuleBase& block, BlockState& state) { sum_if_saved(block, state.x); }

/// What the half of a block with the MLP takes; see row_chunks.hpp.
struct MlpInput {
  Residual x;    ///< Only its sum may matter: a chunk has that as its branch, and no stream.
  Tensor extra;  ///< Optional, with a row for each token.
};

/// x · factor, which costs nothing in the many families whose factor is 1.
Tensor times(const Tensor& x, float factor);

class Block : public Module<Block> {
 public:
  /// Takes the rows of `sequences`, and gives those of `outputs`.
  virtual BlockState forward(BlockState state, const Sequences& sequences, const Sequences& outputs) = 0;
};

/// Lets each token read those before it, as attention does.
class TokenMixer : public ModuleBase {
 public:
  virtual Tensor operator()(const LayerInput& x, const Sequences& sequences, const Sequences& outputs) = 0;
};

/// Treats each token alone.
class FeedForward : public ModuleBase {
 public:
  virtual Tensor operator()(const LayerInput& x, const Sequences& sequences, RouterLoad& load) = 0;
};

struct PreNormOptions {
  std::string mixer_name = "self_attn";
  std::string mlp_name = "mlp";
  float branch_scale = 1;  ///< Multiplies what each layer adds to the stream.
  float branch_dropout = 0;
};

/// Llama's block: x += mixer(norm(x)); x += mlp(norm(x)).
class PreNormBlock final : public Block {
 public:
  PreNormBlock(const Hyperparameters& hyper, std::unique_ptr<TokenMixer> mixer, std::unique_ptr<FeedForward> mlp,
               const PreNormOptions& options = {});

  BlockState forward(BlockState state, const Sequences& sequences, const Sequences& outputs) override;

 private:
  Residual mixer_half(const Residual& x, const Sequences& sequences, const Sequences& outputs);
  Residual mlp_half(const MlpInput& input, const Sequences& rows, RouterLoad& load);

  RmsNorm mixer_norm_;
  std::unique_ptr<TokenMixer> mixer_;
  Dropout mixer_dropout_;
  RmsNorm mlp_norm_;
  std::unique_ptr<FeedForward> mlp_;
  Dropout mlp_dropout_;
  float branch_scale_;
};

}  // namespace fp8train
