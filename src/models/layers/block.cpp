#include "models/layers/block.hpp"

#include <utility>

#include "fp8train/math.hpp"
#include "nn/fused.hpp"

namespace fp8train {

std::vector<Tensor*> BlockState::tensors() {
  std::vector<Tensor*> all = {&x.stream, &x.branch, &load.probabilities, &load.choices};
  for (Tensor& tensor : carried) all.push_back(&tensor);
  return all;
}

Tensor times(const Tensor& x, float factor) { return factor == 1 ? x : x * factor; }

PreNormBlock::PreNormBlock(const Hyperparameters& hyper, std::unique_ptr<TokenMixer> mixer,
                           std::unique_ptr<FeedForward> mlp, const PreNormOptions& options)
    : mixer_norm_(hyper.norm()),
      mixer_(std::move(mixer)),
      mixer_dropout_(options.branch_dropout),
      mlp_norm_(hyper.norm()),
      mlp_(std::move(mlp)),
      mlp_dropout_(options.branch_dropout),
      branch_scale_(options.branch_scale) {
  register_module("input_layernorm", mixer_norm_);
  register_module(options.mixer_name, *mixer_);
  register_module("resid_attn_dropout", mixer_dropout_);
  register_module("post_attention_layernorm", mlp_norm_);
  register_module(options.mlp_name, *mlp_);
  register_module("resid_mlp_dropout", mlp_dropout_);
}

BlockState PreNormBlock::forward(BlockState state, const Sequences& sequences, const Sequences& outputs) {
  PendingResidual normed = pending_norm(mixer_norm_, state.x);
  Tensor branch = times((*mixer_)(normed.branch, sequences, outputs), branch_scale_);  // Only this writes the stream.
  normed =
      pending_norm(mlp_norm_, {.stream = outputs.gather(normed.stream), .branch = mixer_dropout_(branch, outputs)});
  branch = times((*mlp_)(normed.branch, outputs, state.load), branch_scale_);
  state.x = {.stream = normed.stream, .branch = mlp_dropout_(branch, outputs)};
  return state;
}

}  // namespace fp8train
