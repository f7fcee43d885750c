#include "fp8train/language_model.hpp"

#include "api/callback_observer.hpp"
#include "api/examples_impl.hpp"
#include "comm/communicator.hpp"
#include "core/check.hpp"
#include "io/lock.hpp"
#include "trainer/data_files.hpp"
#include "trainer/inference.hpp"
#include "trainer/runtime.hpp"
#include "trainer/text_model.hpp"

namespace fp8train {

struct LanguageModel::Impl {
  Impl(Runtime given_runtime, Config given_config, const Callbacks& callbacks)
      : runtime(std::move(given_runtime)),
        config(std::move(given_config)),
        observer(callbacks, runtime.rank()),
        inputs(config.impl(), observer),
        model(inputs.trainable_model()),
        saver(config.impl(), inputs, *model, observer) {}

  Runtime runtime;
  Config config;
  CallbackObserver observer;
  trainer::Inputs inputs;
  std::unique_ptr<CausalLm> model;
  trainer::ModelSaver saver;
};

LanguageModel::LanguageModel(const Runtime& runtime, const Config& config, const Callbacks& callbacks) {
  runtime.communicator()->together("opening the model",
                                   [&] { impl_ = std::make_unique<Impl>(runtime, config, callbacks); });
  trainer::require_equal_weights(runtime, *impl_->model, impl_->config.impl().model_name_or_path);
}

LanguageModel::~LanguageModel() = default;

ModuleBase& LanguageModel::module() { return *impl_->model; }

const Tokenizer& LanguageModel::tokenizer() { return impl_->inputs.tokenizer(); }

const std::vector<std::string>& LanguageModel::warnings() const { return impl_->observer.warnings(); }

TrainingData LanguageModel::load_data() {
  std::optional<Datasets> sets;
  impl_->runtime.communicator()->together("reading the data", [&] {
    const RunConfig& config = impl_->config.impl();
    if (config.task.reads_pairs)
      fail<InputError>(
          "{}: load_data() gives examples, among which rejected answers would be learned; run DPO with train()",
          config.where("task"));
    trainer::require_files(config, trainer::Split::Train);
    if (config.names_validation_data()) trainer::require_files(config, trainer::Split::Validation);
    sets = impl_->inputs.datasets();
    // Without LoRA the tables train anyway, and the caller's checkpoints decide which parameters there must be.
    if (config.lora_r > 0) impl_->inputs.train_untrained_endings(*impl_->model);
    impl_->saver.note_data(impl_->inputs);
  });
  trainer::require_equal_data(impl_->runtime, std::to_string(sets->train.examples.fingerprint()),
                              sets->validation ? sets->validation->examples.size() : 0);
  TrainingData data = {.train = Examples({std::move(sets->train.examples)})};
  if (sets->validation) data.validation = Examples({std::move(sets->validation->examples)});
  return data;
}

Loss LanguageModel::loss(const Batch& batch) {
  return impl_->model->loss(impl_->runtime.device(), trainer::view_of(batch));
}

Tensor LanguageModel::log_probabilities(const Batch& batch) {
  return impl_->model->log_probabilities(impl_->runtime.device(), trainer::view_of(batch));
}

Tensor LanguageModel::logits(const Batch& batch) {
  return impl_->model->logits(impl_->runtime.device(), trainer::view_of(batch));
}

TargetLogits LanguageModel::target_logits(const Batch& batch) {
  std::vector<std::int32_t> labels = shifted_labels(trainer::view_of(batch));
  const std::vector<std::int32_t> rows = supervised_rows(labels);
  std::erase(labels, kIgnoreLabel);
  const Device& device = impl_->runtime.device();
  return {.logits = impl_->model->logits(device, trainer::view_of(batch), rows),
          .labels = Tensor::from_host(device, {std::ssize(labels)}, labels)};
}

Tensor LanguageModel::hidden_states(const Batch& batch) {
  return impl_->model->hidden_states(impl_->runtime.device(), trainer::view_of(batch));
}

std::int64_t LanguageModel::hidden_size() const { return impl_->model->hidden_size(); }

Generation LanguageModel::generate(Engine& engine, std::span<const std::int32_t> prompt,
                                   const GenerationOptions& options) {
  return fp8train::generate(*impl_->model, engine, impl_->runtime.device(), prompt, options);
}

std::string LanguageModel::generate(Engine& engine, std::string_view prompt, const GenerationOptions& options) {
  std::string text;
  trainer::reply(
      *impl_->model, engine, impl_->runtime.device(), tokenizer(), trainer::template_of_run(impl_->inputs),
      {.prompt = std::string(prompt), .options = options, .on_text = [&](std::string_view piece) { text += piece; }});
  return text;
}

void LanguageModel::save(const Engine& engine, const std::filesystem::path& folder) {
  std::optional<FolderLock> lock;
  impl_->runtime.communicator()->together("saving the model", [&] {
    if (impl_->runtime.rank() == 0) lock.emplace(folder);
  });
  impl_->saver.save(impl_->runtime, engine, folder);
}

}  // namespace fp8train
