// What Llama and all later families share: token embeddings, a list of blocks, an RMSNorm and a head.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "models/causal_lm.hpp"
#include "models/layers/block.hpp"

namespace fp8train {

class JsonFields;

struct DecoderOptions {
  std::string_view architecture;
  Hyperparameters hyper;
  bool tied_head = false;
  float embedding_scale = 1;
  float logit_scale = 1;
  LogitOptions logits;
  double balancing_weight = 0;    ///< Only for a model with experts.
  std::int64_t short_length = 0;  ///< That of LongRoPE.
};

/// The keys that all these families have.
DecoderOptions read_decoder(const JsonFields& config, std::string_view architecture);
/// The options' weight of the balancing loss, or else the config's if that turns it on.
double read_balancing_weight(const JsonFields& config, const ModelOptions& options);

/// For each layer, whether `layer_types` calls it `type` rather than "full_attention". Without that key, `by_default`
/// is asked.
std::vector<bool> read_layer_types(const JsonFields& config, std::string_view type,
                                   const std::function<bool(int layer)>& by_default);

using MakeBlock = std::function<std::unique_ptr<Block>(int layer)>;

class Decoder : public CausalLm {
 public:
  Decoder(const ModelConfig& config, const DecoderOptions& options, const MakeBlock& make_block);

  std::string architecture() const override { return std::string(options_.architecture); }
  StoredWeight stored_weight(const std::string& parameter, const FileLayout& layout) const override;
  bool ignores_stored(const std::string& tensor) const override;
  bool keeps_stored(const std::string& tensor) const override;
  void match_layout(const StoredTensors& tensors) override;

 protected:
  /// For a family with more modules before its blocks. It registers those, and then calls add_blocks().
  Decoder(const ModelConfig& config, const DecoderOptions& options);
  void add_blocks(const MakeBlock& make_block);

  /// What the first block takes.
  virtual BlockState embed(const Tensor& tokens, const Sequences& sequences);

 private:
  Decoded decode(const Tensor& tokens, const Sequences& sequences, const Sequences& outputs) override;
  TokenHead& head() override { return head_; }
  void find_stored_apart(const detail::ModuleImpl& parent, const std::string& prefix);

  DecoderOptions options_;
  TokenEmbedding tokens_;
  ModuleList<Block> blocks_;
  RmsNorm final_norm_;
  TokenHead head_;
  std::map<std::string, const StoredApart*> stored_apart_;  ///< By the module's name.
};

}  // namespace fp8train
