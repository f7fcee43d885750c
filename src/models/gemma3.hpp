// What Gemma 4 keeps of Gemma 3.
#pragma once

#include <string_view>
#include <vector>

#include "io/json.hpp"
#include "models/decoder.hpp"
#include "models/layers/attention.hpp"
#include "models/layers/mlp.hpp"

namespace fp8train {

/// Most layers slide, with a RoPE of their own.
struct GemmaDesign {
  GemmaDesign(const ModelConfig& config, const ModelOptions& options, std::string_view architecture);

  JsonFields fields;
  DecoderOptions decoder;
  SelfAttentionOptions attention;  ///< Without a RoPE or a window.
  GatedMlpOptions mlp;
  std::int64_t window;
  std::vector<bool> slides;
};

/// Each layer has a norm before it and one after it.
class SandwichBlock : public Block {
 protected:
  explicit SandwichBlock(const Hyperparameters& hyper);

  RmsNorm before_attention;
  RmsNorm after_attention;
  RmsNorm before_mlp;
  RmsNorm after_mlp;
};

}  // namespace fp8train
