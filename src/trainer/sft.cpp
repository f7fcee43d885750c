#include "trainer/task.hpp"

#include "comm/communicator.hpp"
#include "core/check.hpp"
#include "data/dataset.hpp"
#include "trainer/format.hpp"
#include "trainer/inference.hpp"
#include "trainer/inputs.hpp"
#include "trainer/text_model.hpp"

namespace fp8train::trainer {
namespace {

class LanguageTask final : public Task {
 public:
  LanguageTask(const RunConfig& config, const TaskOptions& options, const Runtime& runtime, Observer& observer)
      : config_(config),
        use_(options.use),
        shapes_only_(options.shapes_only),
        runtime_(runtime),
        observer_(observer),
        inputs_(config, observer, options.commit),
        samples_(config, runtime, observer) {
    if (options.date) inputs_.set_chat_date(*options.date);
    if (options.use == Use::Evaluation) {
      validation_ = inputs_.dataset(Split::Validation);
      return;
    }
    Datasets data = inputs_.datasets();
    training_ = std::move(data.train);
    validation_ = std::move(data.validation);
  }

  std::int64_t training_size() const override { return training_ ? training_->examples.size() : 0; }
  std::int64_t validation_size() const override { return validation_ ? validation_->examples.size() : 0; }

  BatchSize measure(Split split, const Selection& rows) const override {
    const auto& examples = (split == Split::Train ? training_ : validation_)->examples;
    return {.tokens = std::ssize(collate(examples, rows).input_ids), .targets = count_targets(examples, rows)};
  }

  std::string fingerprint() const override { return fmt::format("{:016x}", training_->examples.fingerprint()); }

  std::string describe_data() const override {
    return fmt::format("{}, {} tokens", counted(training_->examples.example_count(), "example"),
                       training_->examples.tokens());
  }

  std::string describe_model() const override {
    return config_.model_name_or_path + (use_ == Use::Training && config_.from_scratch ? " from scratch" : "");
  }

  std::string model_keys() const override { return defining_keys(inputs_.model_config()); }

  std::string commit() const override { return inputs_.files().commit().value_or(""); }

  Engine& load_model(const EngineOptions& options) override {
    std::unique_ptr<CausalLm> model;
    runtime_.communicator()->together("opening the model", [&] {
      if (use_ == Use::Training && config_.lora_r > 0) check_adapter_folder(config_.output_dir, inputs_.files());
      if (const ModelFiles* base = inputs_.files().base(); use_ == Use::Training && base != nullptr)
        check_adapter_folder(config_.output_dir, *base);
      model = use_ == Use::Training ? inputs_.trainable_model({.shapes_only = shapes_only_}) : inputs_.frozen_model();
      if (use_ != Use::Training || shapes_only_) return;
      saver_.emplace(config_, inputs_, *model, observer_);
      if (runtime_.rank() == 0) attachments_ = saver_->attachments();
    });
    if (!shapes_only_) require_equal_weights(runtime_, *model, config_.model_name_or_path);
    return model_.emplace(runtime_, std::move(model), options).engine();
  }

  Loss training_loss(const Selection& selection, const Selection& step) override {
    return loss(collate(training_->examples, selection, step));
  }

  Score validate(const Selection& selection) override {
    return {.loss = loss(collate(validation_->examples, selection))};
  }

  void resolve(RunConfig& config) const override {
    config.max_length = inputs_.max_length();
    if (saver_) config.save_dtype = saver_->dtype();
  }

  DataCounts counts() const override {
    const bool packed = training_ && config_.packing;
    return {.training = training_ ? training_->counts : ExampleCounts(),
            .validation = validation_ ? std::optional(validation_->counts) : std::nullopt,
            .packing_efficiency =
                packed ? std::optional(packing_efficiency(training_->examples, inputs_.max_length())) : std::nullopt};
  }

  const Attachments& attachments() const override { return attachments_; }

  std::int64_t model_bytes() const override { return saver_->bytes(); }
  void save_model(const std::filesystem::path& folder) override { saver_->save(runtime_, model_->engine(), folder); }

  Engine& load_saved_model(const EngineOptions& options) override {
    // An FP32 file holds the very values of the Engine at hand.
    if (saver_->dtype() == DType::F32 && options.precision == config_.engine.precision) return model_->engine();
    saver_.reset();
    model_.reset();
    std::unique_ptr<CausalLm> model;
    runtime_.communicator()->together("opening the saved model", [&] {
      model = fp8train::load_model(ModelFiles(std::filesystem::absolute(config_.output_dir), hub_options(observer_)));
    });
    for (const NamedParameter& named : model->parameters()) named.parameter.freeze();
    return model_.emplace(runtime_, std::move(model), options).engine();
  }

  void before_training() override { samples_.answer(*model_, inputs_); }
  void after_training() override { samples_.answer(*model_, inputs_); }

 private:
  Loss loss(const Batch& batch) { return model_->model().loss(runtime_.device(), view_of(batch)); }

  const RunConfig& config_;
  Use use_;
  bool shapes_only_;
  const Runtime& runtime_;
  Observer& observer_;
  Inputs inputs_;
  SampleAnswers samples_;
  std::optional<LoadedDataset> training_;
  std::optional<LoadedDataset> validation_;
  std::optional<RunningModel> model_;
  std::optional<ModelSaver> saver_;
  Attachments attachments_;
};

}  // namespace

std::unique_ptr<Task> make_language_task(const RunConfig& config, const TaskOptions& options, const Runtime& runtime,
                                         Observer& observer) {
  // Missing files are found first, since opening the model may mean a download.
  if (options.use == Use::Training) require_files(config, Split::Train);
  if (options.use == Use::Evaluation || !config.validation_file.empty()) require_files(config, Split::Validation);
  return std::make_unique<LanguageTask>(config, options, runtime, observer);
}

}  // namespace fp8train::trainer
