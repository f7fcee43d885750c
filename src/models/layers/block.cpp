#include "models/layers/block.hpp"

#include <utility>

#include "fp8train/math.hpp"
#include "models/layers/row_chunks.hpp"
#include "nn/fused.hpp"
#include "nn/module_impl.hpp"

namespace fp8train {

void RouterLoad::add(std::int64_t more_rows, const Tensor& more_probabilities, const Tensor& more_choices) {
  rows += more_rows;
  probabilities = probabilities.defined() ? probabilities + more_probabilities : more_probabilities;
  choices = choices.defined() ? choices + more_choices : more_choices;
}

std::vector<Tensor*> BlockState::tensors() {
  std::vector<Tensor*> all = {&x.stream, &x.branch, &load.probabilities, &load.choices};
  for (Tensor& tensor : carried) all.push_back(&tensor);
  return all;
}

Tensor sum_of(const Residual& x) { return x.stream.defined() ? add(x.stream, x.branch) : x.branch; }

void sum_if_saved(const ModuleBase& block, Residual& x) {
  if (block.impl().recomputes()) x = {.branch = sum_of(x)};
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
  state.x = in_row_chunks(*this, {mixer_half(state.x, sequences, outputs)}, outputs, state.load,
                          std::bind_front(&PreNormBlock::mlp_half, this));
  return state;
}

Residual PreNormBlock::mixer_half(const Residual& x, const Sequences& sequences, const Sequences& outputs) {
  const PendingResidual normed = pending_norm(mixer_norm_, x);
  const Tensor branch = times((*mixer_)(normed.branch, sequences, outputs), branch_scale_);  // This writes the stream.
  return {.stream = outputs.gather(normed.stream), .branch = mixer_dropout_(branch, outputs)};
}

Residual PreNormBlock::mlp_half(const MlpInput& input, const Sequences& rows, RouterLoad& load) {
  const PendingResidual normed = pending_norm(mlp_norm_, input.x);
  const Tensor branch = times((*mlp_)(normed.branch, rows, load), branch_scale_);
  return {.stream = normed.stream, .branch = mlp_dropout_(branch, rows)};
}

}  // namespace fp8train
