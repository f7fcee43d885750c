#include "hub/export.hpp"

#include "comm/communicator.hpp"
#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "hub/companion_files.hpp"
#include "hub/export_writer.hpp"
#include "hub/gguf/export.hpp"
#include "hub/hub.hpp"
#include "hub/load.hpp"
#include "hub/lora.hpp"
#include "hub/saved_modules.hpp"
#include "hub/vocabulary.hpp"
#include "io/json.hpp"
#include "models/family.hpp"
#include "nn/parameter_impl.hpp"

namespace fp8train {
namespace {

/// In a checkpoint: the model that holds what did not train.
constexpr const char* kUntrainedSourceFile = "untrained_weights.json";

class EngineWeights final : public ValueReader {
 public:
  EngineWeights(const CausalLm& model, const Engine& engine, Communicator& ranks)
      : tables_(token_tables(model)), engine_(engine), ranks_(ranks) {}

  void read(const Parameter& parameter, std::int64_t first, std::span<float> values) const override {
    const auto own = [&](const Parameter& it, std::int64_t from, std::span<float> to) { engine_.read(it, to, from); };
    read_with_token_rows(tables_, own, parameter, first, values);
  }

  void on_writer(const std::function<void()>& work) const override {
    ranks_.together("saving the model", [&] {
      if (ranks_.rank() == 0) work();
    });
  }

  void fail_not_finite(const std::string& tensor) const override {
    // A step checks its gradients and not its result, so nothing else notices if the last one ruins a weight.
    fail<DivergenceError>(
        "the weight {} is not finite, so the model is not saved; try a lower learning_rate or weight_decay", tensor);
  }

 private:
  std::vector<NamedTable> tables_;
  const Engine& engine_;
  Communicator& ranks_;
};

ExportPlan plan_for(const CausalLm& model, const ExportSource& source, const ExportOptions& options) {
  return has_adapters(model) ? plan_adapter_export(model, source, options) : plan_model_export(model, options);
}

void refuse_base_folder(const std::filesystem::path& folder, const std::string& base) {
  if (std::error_code ignored; std::filesystem::equivalent(folder, base, ignored))
    fail<InputError>("{} holds the base model, which the adapter needs and would replace; choose another folder",
                     folder.string());
}

/// The values that an Engine would start from.
class InitialWeights final : public ValueReader {
 public:
  explicit InitialWeights(std::string origin) : origin_(std::move(origin)) {}

  void read(const Parameter& parameter, std::int64_t first, std::span<float> values) const override {
    parameter.impl().initializer({.seed = 0, .first = first, .values = values});
  }
  void on_writer(const std::function<void()>& work) const override { work(); }
  void fail_not_finite(const std::string& tensor) const override {
    fail<InputError>("{}: the weight {} is not finite, so nothing is exported", origin_, tensor);
  }

 private:
  std::string origin_;
};

DType write_model(const CausalLm& model, SmallFiles companions, const std::string& origin,
                  const ExportOptions& options) {
  ExportPlan plan = plan_model_export(model, options);
  pin_tokenizer(companions, model.config(), /*is_adapter=*/false);
  plan.files.merge(companion_files_for(model.config(), std::move(companions), options));
  const InitialWeights weights(origin);
  if (options.gguf) {
    gguf::write_model(model, weights, plan.files, *options.gguf, options);
  } else {
    write_export(plan, weights, options);
  }
  return options.dtype.value_or(model.config().dtype);
}

void read_from_checkpoint(const CausalLm& model, const CheckpointContents& checkpoint) {
  train_token_rows(model, read_token_rows_attachment(checkpoint.attachments, checkpoint.name));
  for (const NamedParameter& named : model.parameters()) {
    if (named.parameter.impl().frozen) continue;
    const auto found = checkpoint.weights.find(named.name);
    if (found == checkpoint.weights.end() || found->second.shape != named.parameter.shape())
      fail<InputError>("{}: the checkpoint has no weight '{}' of shape {}, which its model needs", checkpoint.name,
                       named.name, describe(named.parameter.shape()));
    named.parameter.set_initializer(
        [read = found->second.read](const InitialValues& piece) { read(piece.first, piece.values); });
  }
  merge_token_rows(model);
}

/// The checkpoint's model, with all that it needs but the checkpoint's weights.
std::unique_ptr<CausalLm> untrained_model(const CheckpointContents& checkpoint, const ModelConfig& config,
                                          const HubOptions& hub) {
  const auto found = checkpoint.attachments.find(kUntrainedSourceFile);
  if (found == checkpoint.attachments.end()) return build_model(config);
  const Json json = parse_json(found->second, checkpoint.name);
  const JsonFields source(json, checkpoint.name);
  const auto name = source.get<std::string>("name");
  HubOptions pinned = hub;
  pinned.revision = source.get_or<std::string>("revision", HubOptions().revision);
  const auto refuse = [&](std::string_view cause) {
    fail<InputError>(
        "{}: the weights that do not train, such as a vision tower's, must come from {}; put that back: {}",
        checkpoint.name, name, cause);
  };
  std::unique_ptr<CausalLm> model;
  try {
    model = load_model(ModelFiles(name, pinned));
  } catch (const InputError& error) {
    refuse(error.what());
  }
  ModelConfig trained = with_vocab_size(model->config(), config.vocab_size);
  if (!config.json->value("tie_word_embeddings", true)) trained = with_untied_head(trained);  // As an adapter may ask.
  if (untrained_fingerprint(*model) != source.get<std::string>("fingerprint") ||
      defining_keys(trained) != defining_keys(config))
    refuse("it is no longer the model that the run started from");
  return with_vocabulary(std::move(model), trained);
}

std::unique_ptr<CausalLm> merged_model(const CheckpointContents& checkpoint, const std::string& adapter_config_text,
                                       const HubOptions& hub, const ExportOptions& options) {
  const Json json = parse_json(adapter_config_text, checkpoint.name);
  const JsonFields config(json, checkpoint.name);
  const ModelFiles base = ModelFiles::base_of(config, hub);
  check_adapter_folder(options.folder, base);
  std::unique_ptr<CausalLm> model = load_model(base);
  if (has_other_base(checkpoint.attachments, base_fingerprint(*model)))
    fail<InputError>(
        "{}: the base model {} has other weights than those that the adapter was trained on; put those back",
        checkpoint.name, base.name());
  const std::vector<std::int32_t> ids = read_token_rows_attachment(checkpoint.attachments, checkpoint.name);
  const std::unique_ptr<CausalLm> adapted =
      build_model(with_room_for(model->config(), {.end = ids.empty() ? 0 : ids.back() + 1}));
  add_adapters(*adapted, lora_options_of(config));
  read_from_checkpoint(*adapted, checkpoint);
  TensorSources tensors = initial_adapter_tensors(*adapted);
  model = with_saved_modules(std::move(model), config, tensors);
  merge_adapter(*model, config, std::move(tensors));
  return model;
}

}  // namespace

ExportSource::ExportSource(const CausalLm& model, const ModelFiles& files)
    : companions(read_companion_files(files, model.config())) {
  const bool is_adapter = has_adapters(model);
  pin_tokenizer(companions, model.config(), is_adapter);
  if (is_adapter) {
    fingerprint = base_fingerprint(model);
  } else if (model.has_stored_weights()) {
    untrained_fingerprint = fp8train::untrained_fingerprint(model);
  }
  if (!is_adapter && untrained_fingerprint.empty()) return;
  const ModelFiles& weights = !is_adapter && files.base() != nullptr ? *files.base() : files;
  name = weights.absolute_name();
  commit = weights.commit();
}

void check_adapter_folder(const std::filesystem::path& folder, const ModelFiles& base) {
  refuse_base_folder(folder, base.name());
}

std::int64_t exported_bytes(const CausalLm& model, const ExportSource& source, const ExportOptions& options) {
  std::int64_t bytes = 0;
  for (const OutputTensor& tensor : plan_for(model, source, options).tensors) bytes += tensor.bytes();
  return bytes;
}

void export_model(const Runtime& runtime, const CausalLm& model, const Engine& engine, const ExportSource& source,
                  const ExportOptions& options) {
  const EngineWeights weights(model, engine, *runtime.communicator());
  ExportPlan plan = plan_for(model, source, options);
  weights.on_writer([&] {
    if (plan.is_adapter) refuse_base_folder(options.folder, source.name);
    plan.files.insert(source.fingerprint.begin(), source.fingerprint.end());
    plan.files.merge(companion_files_for(model.config(), source.companions, options));
  });
  write_export(plan, weights, options);
}

Attachments export_attachments(const CausalLm& model, const ExportSource& source, const ExportOptions& options) {
  SmallFiles files = plan_for(model, source, options).files;
  files.merge(companion_files_for(model.config(), source.companions, options));
  Attachments attachments = to_attachments(files);
  attachments.insert(source.fingerprint.begin(), source.fingerprint.end());
  attachments.merge(token_rows_attachment(model));
  if (!source.untrained_fingerprint.empty()) {
    attachments[kUntrainedSourceFile] = json_file_text({{"name", source.name},
                                                        {"revision", source.commit ? Json(*source.commit) : Json()},
                                                        {"fingerprint", source.untrained_fingerprint}});
  }
  return attachments;
}

DType convert_model(const ModelFiles& files, const ExportOptions& options) {
  // In its base's place, the result would have the adapter added again whenever that is loaded.
  if (files.base() != nullptr) check_adapter_folder(options.folder, *files.base());
  const std::unique_ptr<CausalLm> model = load_model(files, {.merge_adapter = true});
  return write_model(*model, read_companion_files(files, model->config()), files.name(), options);
}

RestoredModel restore_model(const CheckpointContents& checkpoint, const HubOptions& hub, const ExportOptions& options) {
  SmallFiles files = from_attachments(checkpoint.attachments);
  const auto config = files.extract(std::string(kConfigFile));
  const auto adapter = files.extract(std::string(kAdapterConfigFile));
  if (config.empty() && adapter.empty())
    fail<InputError>(
        "{}: this checkpoint does not say what model it holds; only those of a language model that "
        "fp8train trained can be exported",
        checkpoint.name);

  std::unique_ptr<CausalLm> model;
  if (adapter.empty()) {
    model = untrained_model(checkpoint, parse_model_config(config.mapped(), checkpoint.name), hub);
    read_from_checkpoint(*model, checkpoint);
  } else {
    model = merged_model(checkpoint, adapter.mapped(), hub, options);
  }
  return {std::move(model), std::move(files)};
}

DType convert_checkpoint(const CheckpointContents& checkpoint, const HubOptions& hub, const ExportOptions& options) {
  auto [model, files] = restore_model(checkpoint, hub, options);
  return write_model(*model, std::move(files), checkpoint.name, options);
}

}  // namespace fp8train
