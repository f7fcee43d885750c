// Saving a language model as a config asks.
#pragma once

#include "models/export.hpp"
#include "train/inputs.hpp"

namespace fp8train::job {

class ModelSaver {
 public:
  /// Reads all that saving needs but the weights, so that it cannot fail on them after the training. The arguments must
  /// outlive it.
  ModelSaver(const Config& config, Inputs& inputs, const CausalLm& model, Observer& observer);

  /// That of the last save, or before one that which it will try.
  DType dtype() const { return dtype_; }
  std::int64_t bytes() const { return exported_bytes(model_, inputs_.files(), options(config_.output_dir)); }
  Attachments attachments() const { return export_attachments(model_, inputs_.files(), options(config_.output_dir)); }

  /// Collective. Includes the chat template, if any data has gone through it.
  void save(const Runtime& runtime, const Engine& engine, const std::filesystem::path& folder);

 private:
  ExportOptions options(const std::filesystem::path& folder) const;

  const Config& config_;
  Inputs& inputs_;
  const CausalLm& model_;
  Observer& observer_;
  DType dtype_;
};

}  // namespace fp8train::job
