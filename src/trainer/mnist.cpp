#include "trainer/task.hpp"

#include "core/check.hpp"
#include "data/hash.hpp"
#include "data/mnist.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "hub/weight_rounding.hpp"
#include "models/digit_net.hpp"
#include "trainer/format.hpp"
#include "trainer/runtime.hpp"

namespace fp8train::trainer {
namespace {

Mnist read_images(const RunConfig& config, Observer& observer) {
  if (!config.data_dir) return load_mnist(fetch_mnist(hub_options(observer)));
  try {
    return load_mnist(config.data_dir);
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", config.where("data_dir"), error.what());
  }
}

ExampleCounts counts_of(const Digits& digits) { return {.read = digits.size(), .used = digits.size()}; }

/// An image counts as one token.
class MnistTask final : public Task {
 public:
  MnistTask(const RunConfig& config, Use use, const Runtime& runtime, Observer& observer)
      : config_(config), use_(use), runtime_(runtime), observer_(observer), data_(read_images(config, observer)) {}

  std::int64_t training_size() const override { return use_ == Use::Training ? data_.train.size() : 0; }
  std::int64_t validation_size() const override { return data_.test.size(); }

  BatchSize measure(Split /*split*/, const Selection& rows) const override {
    return {.tokens = std::ssize(rows.examples), .targets = std::ssize(rows.examples)};
  }

  std::string fingerprint() const override {
    return fmt::format("{:016x}", data::hash_after(data::hash_after(0, data_.train.pixels), data_.train.classes));
  }

  std::string describe_data() const override { return counted(data_.train.size(), "image"); }
  DataCounts counts() const override {
    return {.training = counts_of(data_.train), .validation = counts_of(data_.test)};
  }
  void resolve(RunConfig& config) const override { config.save_dtype = save_dtype(); }

  std::string describe_model() const override {
    return use_ == Use::Training ? "the MNIST network from scratch" : weights_file().string();
  }

  Engine& load_model(const EngineOptions& options) override { return load(options, use_); }
  Engine& load_saved_model(const EngineOptions& options) override { return load(options, Use::Evaluation); }

  Loss training_loss(const Selection& selection, const Selection& /*step*/) override {
    return cross_entropy(logits(data_.train, selection), data_.train.labels(runtime_.device(), selection.examples));
  }

  Score validate(const Selection& selection) override {
    const Tensor answers = logits(data_.test, selection);
    return {.loss = cross_entropy(answers, data_.test.labels(runtime_.device(), selection.examples)),
            .count_correct = [this, answers, batch = selection.examples] {
              return data_.test.count_correct(answers, batch);
            }};
  }

  const Attachments& attachments() const override { return attachments_; }

  std::int64_t model_bytes() const override { return engine_->summary().parameters * size_of(save_dtype()); }

  void save_model(const std::filesystem::path& folder) override {
    std::vector<TensorDescription> tensors;
    std::vector<float> values;
    for (const auto& [name, parameter] : net_->parameters()) {
      tensors.push_back({.name = name, .shape = parameter.shape(), .dtype = save_dtype()});
      values.resize(values.size() + parameter.numel());
      const std::span<float> own = std::span(values).last(parameter.numel());
      engine_->read(parameter, own);
      WeightRounding(name, save_dtype()).round(0, own);
    }
    on_first_rank(runtime_, "saving the model", [&] {
      SafetensorsWriter writer(std::filesystem::absolute(folder) / kWeightsFile, tensors);
      writer.write(values);
      writer.commit();
    });
    observer_.on_info(fmt::format("saved the model in {} to {}", to_string(save_dtype()), weights_file().string()));
  }

 private:
  Engine& load(const EngineOptions& options, Use use) {
    engine_.reset();
    net_.emplace(config_.dropout);
    if (use == Use::Evaluation)
      runtime_.communicator()->together("opening the model", [&] { net_->freeze_at(weights_file()); });
    return engine_.emplace(runtime_, *net_, options);
  }

  DType save_dtype() const { return config_.save_dtype.value_or(DType::F32); }
  std::filesystem::path weights_file() const { return std::filesystem::absolute(config_.output_dir) / kWeightsFile; }

  Tensor logits(const Digits& digits, const Selection& selection) {
    return (*net_)(digits.images(runtime_.device(), selection.examples), selection.first_example);
  }

  const RunConfig& config_;
  Use use_;
  const Runtime& runtime_;
  Observer& observer_;
  Mnist data_;
  std::optional<DigitNet> net_;
  std::optional<Engine> engine_;
  Attachments attachments_;  ///< None: `export` is for language models.
};

}  // namespace

std::unique_ptr<Task> make_mnist_task(const RunConfig& config, const TaskOptions& options, const Runtime& runtime,
                                      Observer& observer) {
  return std::make_unique<MnistTask>(config, options.use, runtime, observer);
}

}  // namespace fp8train::trainer
