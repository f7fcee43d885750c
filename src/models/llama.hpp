// Llama (Touvron et al., 2023), from which its relatives start.
#pragma once

#include <memory>
#include <string_view>

#include "io/json.hpp"
#include "models/decoder.hpp"
#include "models/family.hpp"
#include "models/layers/attention.hpp"
#include "models/layers/mlp.hpp"
#include "models/layers/rope.hpp"

namespace fp8train {

/// A Llama, as a config describes it. A relative changes what it must, and then builds it.
struct LlamaDesign {
  LlamaDesign(const ModelConfig& model, const ModelOptions& options, std::string_view architecture,
              const RopeDefaults& rope = {});

  /// `attention`, with the window if the layer slides.
  SelfAttentionOptions attention_of(int layer) const;
  std::unique_ptr<CausalLm> build() const;
  /// With blocks of the relative's own.
  std::unique_ptr<CausalLm> build(const MakeBlock& make_block) const;

  const ModelConfig& config;
  JsonFields fields;
  DecoderOptions decoder;
  SelfAttentionOptions attention;
  std::vector<RowSegment> projections;  ///< As for SelfAttention.
  GatedMlpOptions mlp;
  PreNormOptions block;
  std::int64_t window = 0;
  std::vector<bool> slides;  ///< For each layer; true at first.
};

}  // namespace fp8train
