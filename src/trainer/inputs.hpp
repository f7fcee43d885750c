// The model and the data that a config names, loaded with errors that point back to its keys.
#pragma once

#include <memory>
#include <optional>

#include "config/config.hpp"
#include "data/split.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "models/causal_lm.hpp"
#include "text/tokenizer/tokenizer.hpp"
#include "trainer/checkpoint_model.hpp"
#include "trainer/data_files.hpp"
#include "trainer/task.hpp"

namespace fp8train::trainer {

/// A model that only runs may be a checkpoint.
enum class ModelUse : std::uint8_t { Train, Run };

/// Fetches and reads each thing only when it is asked for. Both arguments must outlive it.
class Inputs {
 public:
  /// Reads the model's config.json. `commit`, unless it is empty, takes the place of model_revision.
  Inputs(const RunConfig& config, Observer& observer, const std::string& commit = {}, ModelUse use = ModelUse::Train);

  const ModelFiles& files() const { return files_; }
  DataFiles& data_files() { return data_files_; }
  /// With room for the config's new tokens.
  const ModelConfig& model_config() const { return model_config_; }
  /// The config's, or the default within the model's limit.
  std::int64_t max_length() const { return max_length_; }

  const Tokenizer& tokenizer();
  /// chat_template or chat_template_path, or else the model's own, or else the built-in one, with chat_template_kwargs.
  const ChatTemplate& chat_template();
  /// The same, if a row of the data that was asked for went through it.
  const std::optional<ChatTemplate>& used_chat_template() const { return used_chat_template_; }
  /// Whether the training data that was asked for went through the tokenizer.
  bool trains_on_text() const { return trains_on_plain_text_ || trains_on_conversations_; }
  /// Whether it has texts or string prompts, and whether it has conversations. It may have both.
  bool trains_on_plain_text() const { return trains_on_plain_text_; }
  bool trains_on_conversations() const { return trains_on_conversations_; }
  /// Whether the result is to be asked without a chat template. DPO only adjusts a model, and teaches it no format.
  bool teaches_plain_prompts() const {
    return trains_on_plain_text_ && !trains_on_conversations_ && !config_.task.reads_pairs;
  }
  /// Tells a template that prints the date to print this one, which an earlier ChatTemplate::date() gave. Call it
  /// before anything loads the template.
  void set_chat_date(std::string date) { chat_date_ = std::move(date); }

  /// The training examples, packed if the config says so, and any from validation_file or validation_split. Warns of
  /// those that were dropped or cut. Every rank may call it: one tokenizes, and the others wait.
  Datasets datasets();
  /// One of the two, for a command that needs no more.
  LoadedDataset dataset(Split split);

  /// Ready for an Engine to train. The rows of new and untrained tokens train apart, as train_token_rows() says, or
  /// else those of `token_rows`.
  std::unique_ptr<CausalLm> trainable_model(const std::optional<std::vector<TokenId>>& token_rows = {});
  /// The same under another config, with no weights read and nothing reported. Only weights show an untrained token.
  std::unique_ptr<CausalLm> model_shapes(const RunConfig& config,
                                         const std::optional<std::vector<TokenId>>& token_rows) const;
  /// Gives such rows to a model that cannot end the answers of data that was asked for after it was made.
  void train_untrained_endings(CausalLm& model);
  /// With the files' weights, rows for the config's new tokens, and every parameter frozen, so that an Engine makes no
  /// optimizer state.
  std::unique_ptr<CausalLm> frozen_model() const;

 private:
  void make_room_for_new_tokens();
  ModelOptions training_options(const RunConfig& config) const;
  std::vector<TokenId> new_token_ids() const;
  void add_token_rows(const CausalLm& model, std::vector<TokenId> ids);
  LoadedDataset load(Split split);
  Datasets load_train_file();
  void pack_if_asked(LoadedDataset& data);
  void check_end_of_turn() const;
  /// Fetches all that the tokenizer and the chat template may read. Empty if the hub cannot confirm whether a file
  /// exists: the token cache is then not used, and a row that needs the tokenizer gets the error.
  std::vector<std::filesystem::path> tokenizer_files() const;

  const RunConfig& config_;
  Observer& observer_;
  DataFiles data_files_;
  std::unique_ptr<const CheckpointModel> checkpoint_;
  ModelFiles files_;
  ModelConfig model_config_;
  std::int64_t max_length_;
  TokenRange new_tokens_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  std::optional<ChatTemplate> used_chat_template_;
  std::optional<std::string> chat_date_;
  bool trains_on_plain_text_ = false;
  bool trains_on_conversations_ = false;
};

}  // namespace fp8train::trainer
