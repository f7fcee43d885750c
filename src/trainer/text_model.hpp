// Saving a language model as a config asks.
#pragma once

#include <optional>
#include <vector>
#include "hub/export.hpp"
#include "trainer/inference.hpp"
#include "trainer/inputs.hpp"

namespace fp8train::trainer {

class ModelSaver {
 public:
  /// Reads all that saving needs but the weights, and touches the model's files no more. The arguments but `inputs`
  /// must outlive it.
  ModelSaver(const RunConfig& config, Inputs& inputs, const CausalLm& model, Observer& observer);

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

  const RunConfig& config_;
  const CausalLm& model_;
  Observer& observer_;
  DType dtype_;
  ExportSource source_;
  ExportOptions of_data_;
};

/// What a model makes of sample_prompts before training, and after it. The arguments must outlive it.
class SampleAnswers {
 public:
  SampleAnswers(const RunConfig& config, const Runtime& runtime, Observer& observer)
      : config_(config), runtime_(runtime), observer_(observer) {}

  /// Collective, though rank 0 alone generates. It reports the answers, and on a second call both sets.
  void answer(RunningModel& model, Inputs& inputs);

 private:
  Answer answer_prompt(std::size_t index, RunningModel& model, Inputs& inputs) const;

  const RunConfig& config_;
  const Runtime& runtime_;
  Observer& observer_;
  std::optional<ChatTemplate> chat_;  ///< Chosen before training.
  std::vector<Sample> samples_;
};

}  // namespace fp8train::trainer
