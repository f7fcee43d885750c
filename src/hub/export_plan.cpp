#include <algorithm>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "hub/block_fp8.hpp"
#include "hub/export_writer.hpp"
#include "hub/linear_layers.hpp"
#include "hub/lora.hpp"
#include "io/file_names.hpp"
#include "io/json.hpp"

namespace fp8train {
namespace {

/// Gives E4M3 to the linear layers that can have it, and returns the modules with a matrix that stays as it is.
/// Servers merge the same layers as we do, so a layer's segments are converted all or none.
std::vector<std::string> convert_linear_layers(const CausalLm& model, std::vector<OutputTensor>& tensors,
                                               const ExportOptions& options) {
  std::vector<Parameter> converted;
  std::vector<StoredPart> misfits;
  for (const LinearLayer& layer : linear_layers(model)) {
    if (layer.parts.front().transposed)
      fail<InputError>(
          "a {} model cannot be exported in fp8: transformers has its layers as Conv1D, which it cannot load in that "
          "format; use bf16",
          model.config().model_type);
    const auto misfit = std::ranges::find_if_not(layer.parts, [&](const StoredPart& part) {
      return block_fp8::fits(part.shape) && (&part == &layer.parts.back() || block_fp8::can_precede(part.shape));
    });
    if (misfit == layer.parts.end()) {
      converted.push_back(layer.weight);
    } else {
      misfits.push_back(*misfit);
    }
  }
  if (!misfits.empty()) {
    const std::string reason = fmt::format("transformers and vLLM need sides that are multiples of {}, and {} is {}",
                                           block_fp8::kSide, misfits[0].module(), describe(misfits[0].shape));
    if (converted.empty()) fail<InputError>("no layer of this model can be exported in fp8: {}; use bf16", reason);
    if (options.on_warning)
      options.on_warning(fmt::format("{} of {} linear layers stay in 16 bits: {}", misfits.size(),
                                     misfits.size() + converted.size(), reason));
  }

  std::vector<std::string> others = {std::string(kHeadModule)};  // Even if it is tied, and so has no tensor.
  for (OutputTensor& tensor : tensors) {
    if (std::ranges::count(converted, tensor.parameter) > 0) {
      tensor.dtype = DType::E4M3;
    } else if (tensor.part.shape.size() == 2 && tensor.part.module() != kHeadModule) {
      others.push_back(tensor.part.module());
    }
  }
  return others;
}

}  // namespace

std::int64_t OutputTensor::bytes() const { return numel_of(part.shape) * size_of(dtype); }

ExportPlan plan_model_export(const CausalLm& model, const ExportOptions& options) {
  const bool is_fp8 = options.dtype == DType::E4M3;
  const DType source = model.config().dtype;
  const DType half = source == DType::F16 ? DType::F16 : DType::BF16;
  const DType dtype = is_fp8 ? half : options.dtype.value_or(source);

  ExportPlan plan;
  for (const NamedParameter& named : model.parameters())
    for (const StoredPart& part : model.stored_weight(named.name).parts(named.parameter.shape()))
      plan.tensors.push_back({.parameter = named.parameter, .part = part, .dtype = dtype});

  Json config = *model.config().json;
  config["architectures"] = Json::array({model.architecture()});
  config["dtype"] = config["torch_dtype"] = torch_name(dtype);  // For transformers 5 and 4.
  config.erase("_name_or_path");
  config.erase(block_fp8::kConfigKey);
  if (is_fp8) config[block_fp8::kConfigKey] = block_fp8::config(convert_linear_layers(model, plan.tensors, options));
  plan.files.emplace(kConfigFile, json_file_text(config));
  return plan;
}

ExportPlan plan_adapter_export(const CausalLm& model, const ExportSource& base, const ExportOptions& options) {
  if (options.dtype == DType::E4M3) fail<UsageError>("an adapter cannot be saved in fp8; merge it first");
  ExportPlan plan{.is_adapter = true};
  for (const AdapterTensor& tensor : adapter_tensors(model))
    plan.tensors.push_back(
        {.parameter = tensor.parameter, .part = tensor.part, .dtype = options.dtype.value_or(DType::F32)});
  plan.files.emplace(kAdapterConfigFile, json_file_text(adapter_config(model, base.name, base.commit)));
  return plan;
}

}  // namespace fp8train
