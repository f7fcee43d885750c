#include "hub/export.hpp"

#include "comm/communicator.hpp"
#include "core/check.hpp"
#include "hub/base_fingerprint.hpp"
#include "hub/companion_files.hpp"
#include "hub/export_writer.hpp"
#include "hub/hub.hpp"
#include "hub/lora.hpp"
#include "hub/tokenizer_config.hpp"

namespace fp8train {
namespace {

class EngineWeights final : public WeightSource {
 public:
  EngineWeights(const Engine& engine, Communicator& ranks) : engine_(engine), ranks_(ranks) {}

  void read(const Parameter& parameter, std::int64_t first, std::span<float> values) const override {
    engine_.read(parameter, values, first);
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

}  // namespace

ExportSource::ExportSource(const CausalLm& model, const ModelFiles& files) : companions(read_companion_files(files)) {
  const bool is_adapter = has_adapters(model);
  pin_tokenizer(companions, model.config(), is_adapter);
  if (!is_adapter) return;
  name = files.lasting_name();
  commit = files.commit();
  fingerprint = base_fingerprint(model);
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
  const EngineWeights weights(engine, *runtime.communicator());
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
  return attachments;
}

}  // namespace fp8train
