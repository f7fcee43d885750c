// `task: mnist`: a small convolutional network that classifies digits. An image counts as one token.
#include "data/mnist.hpp"
#include "core/check.hpp"
#include "data/hash.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "hub/weight_rounding.hpp"
#include "io/safetensors.hpp"
#include "models/digit_net.hpp"
#include "trainer/format.hpp"
#include "trainer/runtime.hpp"
#include "trainer/task.hpp"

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

class DigitData final : public Data {
 public:
  explicit DigitData(const TaskContext& context) : mnist_(read_images(context.config, context.observer)) {
    const auto counts = [](const Digits& all) { return ExampleCounts{.read = all.size(), .used = all.size()}; };
    info_ = {.validation_rows = mnist_.test.size(), .validation = counts(mnist_.test)};
    if (!context.options.training) return;
    const Digits& train = mnist_.train;
    info_.training_rows = train.size();
    info_.fingerprint = fmt::format("{:016x}", data::hash_after(data::hash_after(0, train.pixels), train.classes));
    info_.description = counted(train.size(), "image");
    info_.training = counts(train);
  }

  const Digits& digits(Split split) const { return split == Split::Train ? mnist_.train : mnist_.test; }

  BatchSize measure(Split /*split*/, const Selection& rows) const override {
    return {.tokens = std::ssize(rows.examples), .targets = std::ssize(rows.examples)};
  }

 private:
  Mnist mnist_;
};

class DigitModel final : public Model {
 public:
  explicit DigitModel(const TaskContext& context)
      : context_(context), file_(std::filesystem::absolute(context.config.output_dir) / kWeightsFile) {
    info_ = {.description = context.options.training ? "the MNIST network from scratch" : file_.string(),
             .save_dtype = context.config.save_dtype.value_or(DType::F32),
             .serving_precision = context.config.engine.precision};
  }

  DigitNet& network() override { return *network_; }
  const Device& device() const { return device_; }

  Engine& load_shapes(const Runtime& planned, const RunConfig& /*config*/, const EngineOptions& options,
                      Weights weights) override {
    begin_network(planned);
    if (weights == Weights::Frozen) {
      for (const NamedParameter& named : network_->parameters()) named.parameter.freeze();
    }
    return engine_.emplace(planned, *network_, options);
  }
  Engine& load(const EngineOptions& options) override { return build(options, !context_.options.training); }
  Engine& load_saved(const EngineOptions& options) override { return build(options, /*from_file=*/true); }

  void save(const std::filesystem::path& folder) override {
    const DType dtype = *info_.save_dtype;
    std::vector<TensorDescription> tensors;
    std::vector<float> values;
    for (const auto& [name, parameter] : network_->parameters()) {
      tensors.push_back({.name = name, .shape = parameter.shape(), .dtype = dtype});
      values.resize(values.size() + parameter.numel());
      const std::span<float> own = std::span(values).last(parameter.numel());
      engine_->read(parameter, own);
      WeightRounding(name, dtype).round(0, own);
    }
    on_first_rank(context_.runtime, "saving the model", [&] {
      SafetensorsWriter writer(std::filesystem::absolute(folder) / kWeightsFile, tensors);
      writer.write(values);
      writer.commit();
    });
    context_.observer.on_info(fmt::format("saved the model in {} to {}", to_string(dtype), file_.string()));
  }

 private:
  void begin_network(const Runtime& runtime) {
    engine_.reset();
    network_.emplace(context_.config.dropout);
    device_ = runtime.device();
  }

  Engine& build(const EngineOptions& options, bool from_file) {
    begin_network(context_.runtime);
    if (from_file) context_.runtime.communicator()->together("opening the model", [&] { network_->freeze_at(file_); });
    engine_.emplace(context_.runtime, *network_, options);
    info_.saved_bytes = engine_->summary().parameters * size_of(*info_.save_dtype);
    return *engine_;
  }

  TaskContext context_;
  std::filesystem::path file_;
  Device device_ = context_.runtime.device();
  std::optional<DigitNet> network_;
  std::optional<Engine> engine_;
};

class DigitObjective final : public Objective {
 public:
  DigitObjective(const DigitData& data, DigitModel& model) : data_(data), model_(model) {}

  Score score(Split split, const Selection& rows, const Selection& /*step*/) override {
    const Digits& digits = data_.digits(split);
    const Tensor logits = model_.network()(digits.images(model_.device(), rows.examples), rows.first_example);
    const Loss loss = cross_entropy(logits, digits.labels(model_.device(), rows.examples));
    if (split == Split::Train) return {.loss = loss};
    return {.loss = loss, .metrics = [&digits, logits, rows] {
              return Metrics{{"accuracy", static_cast<double>(digits.count_correct(logits, rows.examples))}};
            }};
  }

 private:
  const DigitData& data_;
  DigitModel& model_;
};

}  // namespace

Task open_mnist_task(const TaskContext& context) {
  auto data = std::make_unique<DigitData>(context);
  auto model = std::make_unique<DigitModel>(context);
  auto objective = std::make_unique<DigitObjective>(*data, *model);
  return {std::move(data), std::move(model), std::move(objective)};
}

}  // namespace fp8train::trainer
