// The parts that tasks on text share: a config's language model, and its tokenized data.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "hub/export.hpp"
#include "trainer/inference.hpp"
#include "trainer/inputs.hpp"
#include "trainer/task.hpp"

namespace fp8train::trainer {

/// Collective. Each node may have its own copy of the files, and the ranks would otherwise train a mixture of models.
void require_equal_weights(const Runtime& runtime, const CausalLm& model, std::string_view name);

/// Saves a language model as a config asks.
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

/// The Model of every task that trains a language model.
class TextModel final : public Model {
 public:
  explicit TextModel(const TaskContext& context);

  /// Read the data through this, before load(): the saved model takes its chat template and stop tokens from there.
  Inputs& inputs() { return inputs_; }
  CausalLm& network() override { return running_->model(); }
  const Device& device() const { return running_->device(); }

  /// The model that training starts from. Not collective.
  std::unique_ptr<CausalLm> initial_model();
  /// Replaces the weights by these, after which nothing can be saved.
  Engine& load_frozen(std::unique_ptr<CausalLm> model, const EngineOptions& options);

  void expect_checkpoint(const Attachments& saved, const std::string& name) override;
  Engine& load_shapes(const Runtime& planned, const RunConfig& config, const EngineOptions& options,
                      Weights weights) override;
  Engine& load(const EngineOptions& options) override;
  void save(const std::filesystem::path& folder) override {
    saver_->save(context_.runtime, running_->engine(), folder);
  }
  Engine& load_saved(const EngineOptions& options) override;
  /// Rank 0 alone generates. A second call reports both sets of answers.
  void answer_sample_prompts() override;
  void simulate_sample_prompts() override;

 private:
  void check_output_dir() const;
  Answer answer(std::size_t prompt);

  TaskContext context_;
  Inputs inputs_;
  /// Those that train apart in the checkpoint. The base may no longer show which they are, if it was trained in place.
  std::optional<std::vector<TokenId>> token_rows_;
  std::optional<RunningModel> running_;
  std::optional<ModelSaver> saver_;
  std::optional<ChatTemplate> sample_template_;  ///< Chosen before training.
  std::vector<Sample> samples_;
};

/// The Data of a task whose rows are examples of labelled tokens, or pairs of them.
class TokenData final : public Data {
 public:
  TokenData(const TaskContext& context, Inputs& inputs);

  /// As collate() gives it.
  Batch batch(Split split, const Selection& rows, const Selection& step = {}) const;
  /// Of one example. A row of pairs has two.
  std::int64_t targets(Split split, std::int64_t example) const;
  BatchSize measure(Split split, const Selection& rows) const override;

 private:
  const Dataset& dataset(Split split) const { return split == Split::Train ? *training_ : *validation_; }
  std::int64_t assumed_examples(const Selection& rows) const {
    return std::ssize(rows.examples) * (reads_pairs_ ? 2 : 1);
  }

  std::optional<std::int64_t> assumed_length_;  ///< Of every example, if there is no data.
  bool reads_pairs_;
  std::optional<Dataset> training_;
  std::optional<Dataset> validation_;
};

/// Checks that the data files exist, since opening the model may mean a download, and then reads its config.json.
std::unique_ptr<TextModel> open_text_model(const TaskContext& context);

}  // namespace fp8train::trainer
