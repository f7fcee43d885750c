// Saving a model as a folder that transformers, PEFT and vLLM load, from an Engine, other files or a checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "fp8train/engine.hpp"
#include "hub/companion_files.hpp"
#include "hub/hub.hpp"
#include "models/causal_lm.hpp"
#include "models/stored_weight.hpp"

namespace fp8train {

struct GgufTarget {
  std::filesystem::path file;
  bool quantizes = false;  ///< To Q8_0, whatever the dtype.
};

struct ExportOptions {
  std::filesystem::path folder;    ///< Created if need be. It may be the folder that the model came from.
  std::optional<GgufTarget> gguf;  ///< In place of `folder`, for convert_model() and convert_checkpoint().
  /// F32, BF16 or F16, or E4M3 for the block format. By default the source's, and F32 for an adapter.
  std::optional<DType> dtype;
  std::optional<std::string> chat_template;   ///< The Jinja text that the run used. It replaces the source's.
  std::vector<std::int32_t> stop_tokens;      ///< Join generation_config.json's eos_token_id.
  std::optional<PromptFormat> prompt_format;  ///< The run's. It replaces the source's.
  std::int64_t shard_bytes = 5'000'000'000;   ///< The most in a file, unless one tensor is larger.
  std::function<void(std::int64_t done, std::int64_t total)> on_progress;  ///< In tensors.
  std::function<void(const std::string&)> on_warning;
};

/// All that a save takes from the files that a model came from. It is read before training, so that the save needs no
/// network, and does not depend on what becomes of those files.
struct ExportSource {
  /// Throws InputError for a file that cannot be read.
  ExportSource(const CausalLm& model, const ModelFiles& files);

  SmallFiles companions;  ///< The tokenizer's and any processor's files, and generation_config.json.
  // The rest says where the weights are that do not train.
  std::string name;
  std::optional<std::string> commit;
  Attachments fingerprint;            ///< Of an adapter's base.
  std::string untrained_fingerprint;  ///< Of those of any other model, if it read some.
};

/// Throws InputError if an adapter in `folder` would take the place of its own base model.
void check_adapter_folder(const std::filesystem::path& folder, const ModelFiles& base);

/// The room that export_model() needs for the weights.
std::int64_t exported_bytes(const CausalLm& model, const ExportSource& source, const ExportOptions& options);

/// Collective; rank 0 writes. Saves the model, or its LoRA adapters alone if it has any, with generation_config.json
/// and whichever tokenizer files `source` has. Throws DivergenceError for a weight that is not finite, and Error for
/// one that the dtype cannot hold, on all ranks, and then changes no file.
void export_model(const Runtime& runtime, const CausalLm& model, const Engine& engine, const ExportSource& source,
                  const ExportOptions& options);

/// What a checkpoint must hold for 'fp8train export' to give a model from it.
Attachments export_attachments(const CausalLm& model, const ExportSource& source, const ExportOptions& options);

/// Writes a model anew, or an adapter merged into its base's values. Returns the dtype of the linear layers.
DType convert_model(const ModelFiles& files, const ExportOptions& options);

struct CheckpointContents {
  std::string name;         ///< For messages.
  Attachments attachments;  ///< Among them those of export_attachments().
  TensorSources weights;    ///< The trained ones, by parameter name.
};

struct RestoredModel {
  std::unique_ptr<CausalLm> model;  ///< With any adapter merged. It reads the checkpoint's weights.
  SmallFiles companions;
};

/// What convert_checkpoint() writes.
RestoredModel restore_model(const CheckpointContents& checkpoint, const HubOptions& hub, const ExportOptions& options);

/// As convert_model(), for a checkpoint. It lacks what did not train, such as LoRA's base or a vision tower. That comes
/// from the model that the run started from, which `hub` may have to fetch.
DType convert_checkpoint(const CheckpointContents& checkpoint, const HubOptions& hub, const ExportOptions& options);

}  // namespace fp8train
