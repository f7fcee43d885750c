// Saving a language model as a config asks.
#pragma once

#include "hub/export.hpp"
#include "trainer/inputs.hpp"

namespace fp8train::job {

class ModelSaver {
 public:
  /// Reads all that saving needs but the weights, and touches the model's files no more. The arguments but `inputs`
  /// must outlive it.
  ModelSaver(const Config& config, Inputs& inputs, const CausalLm& model, Observer& observer);

  /// Takes the chat template, the stop tokens and the prompt format from data that was loaded after the constructor.
  void note_data(Inputs& inputs);

  /// That of the last save, or before one that which it will try.
  DType dtype() const { return dtype_; }
  std::int64_t bytes() const { return exported_bytes(model_, source_, options(config_.output_dir)); }
  Attachments attachments() const { return export_attachments(model_, source_, options(config_.output_dir)); }

  /// Collective.
  void save(const Runtime& runtime, const Engine& engine, const std::filesystem::path& folder);

 private:
  ExportOptions options(const std::filesystem::path& folder) const;

  const Config& config_;
  const CausalLm& model_;
  Observer& observer_;
  DType dtype_;
  ExportSource source_;
  ExportOptions of_data_;
};

}  // namespace fp8train::job
