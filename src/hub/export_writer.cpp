#include "hub/export_writer.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "hub/block_fp8.hpp"
#include "hub/export_folder.hpp"
#include "hub/hub.hpp"
#include "hub/linear_layers.hpp"
#include "hub/load.hpp"
#include "hub/lora.hpp"
#include "hub/weight_rounding.hpp"
#include "io/json.hpp"

namespace fp8train {
namespace {

/// A part of the layer that cannot have the block format, or null.
const StoredPart* misfit_of(const LinearLayer& layer) {
  const auto misfit = std::ranges::find_if_not(layer.parts, [&](const StoredPart& part) {
    return block_fp8::fits(part.shape) && (&part == &layer.parts.back() || block_fp8::can_precede(part.shape));
  });
  return misfit == layer.parts.end() ? nullptr : &*misfit;
}

/// The weights that get the block format. Servers merge the same layers as we do, so a layer's segments are converted
/// all or none, and so are a block's experts.
std::set<const void*> convertible_weights(const CausalLm& model, std::vector<LinearLayer> layers,
                                          const ExportOptions& options) {
  const auto is_stacked = [](const LinearLayer& layer) { return layer.parts.front().stack.has_value(); };
  if (std::erase_if(layers, is_stacked) > 0 && options.on_warning)
    options.on_warning("the experts stay in 16 bits: transformers passes over the scales of stacked experts");
  std::erase_if(layers, [](const LinearLayer& layer) { return !layer.allows_fp8; });
  const StoredPart* first_misfit = nullptr;
  std::set<std::string> misfit_experts;
  for (const LinearLayer& layer : layers) {
    if (layer.parts.front().transposed)
      fail<InputError>(
          "a {} model cannot be exported in fp8: transformers has its layers as Conv1D, which it cannot load in that "
          "format; use bf16",
          model.config().model_type);
    if (first_misfit == nullptr) first_misfit = misfit_of(layer);
    if (misfit_of(layer) != nullptr && !layer.experts.empty()) misfit_experts.insert(layer.experts);
  }
  std::set<const void*> weights;
  for (const LinearLayer& layer : layers)
    if (misfit_of(layer) == nullptr && !misfit_experts.contains(layer.experts)) weights.insert(&layer.weight.impl());
  if (first_misfit == nullptr) return weights;

  const std::string reason = fmt::format("transformers and vLLM need sides that are multiples of {}, and {} is {}",
                                         block_fp8::kSide, first_misfit->module(), describe(first_misfit->shape));
  if (weights.empty()) fail<InputError>("no layer of this model can be exported in fp8: {}; use bf16", reason);
  if (options.on_warning)
    options.on_warning(fmt::format("{} of {} linear layers stay in 16 bits: {}", layers.size() - weights.size(),
                                   layers.size(), reason));
  return weights;
}

/// Gives E4M3 to the linear layers that can have it, and returns the modules with a matrix that stays as it is.
std::vector<std::string> convert_linear_layers(const CausalLm& model, const FileLayout& layout,
                                               std::vector<OutputTensor>& tensors, const ExportOptions& options) {
  const std::vector<LinearLayer> layers = stored_linear_layers(model, layout);
  const std::set<const void*> converted = convertible_weights(model, layers, options);
  std::vector<std::string> others = {"lm_head"};  // Even if it is tied, and so has no tensor.
  std::set<std::string> listed = {others.front()};
  const auto list = [&](const std::string& module) {
    if (listed.insert(module).second) others.push_back(module);
  };
  for (OutputTensor& tensor : tensors) {
    if (tensor.parameter.defined() && converted.contains(&tensor.parameter.impl())) {
      tensor.dtype = DType::E4M3;
    } else if (tensor.part.shape.size() == 2) {
      list(tensor.part.module());
    }
  }
  for (const LinearLayer& layer : layers)
    if (!layer.experts.empty() && !converted.contains(&layer.weight.impl())) list(layer.experts);
  return others;
}

/// A config.json with towers stays as it came, but for the dtypes and a tie that only its text model states.
Json exported_config(const CausalLm& model, DType dtype) {
  const auto as_saved = [&](Json& config) {
    config["dtype"] = config["torch_dtype"] = torch_name(dtype);  // For transformers 5 and 4.
    config.erase("_name_or_path");
    config.erase(kQuantizationKey);
  };
  const bool has_towers = model.config().with_towers != nullptr;
  Json config = has_towers ? *model.config().with_towers : *model.config().json;
  as_saved(config);
  if (has_towers) {
    as_saved(config[kTextConfigKey]);
    config["tie_word_embeddings"] = model.config().json->at("tie_word_embeddings");
  } else {
    config["architectures"] = Json::array({model.architecture()});
  }
  return config;
}

constexpr std::int64_t kPieceElements = 1 << 20;

struct WeightFile {
  std::string name;
  std::span<const OutputTensor> tensors;
};

std::int64_t bytes_of_tensor(const OutputTensor& part) {
  return numel_of(part.part.file_shape()) * size_of(part.dtype);
}

std::vector<WeightFile> split_into_files(const ExportPlan& plan, std::int64_t shard_bytes) {
  const std::span<const OutputTensor> all = plan.tensors;
  if (plan.is_adapter) return {{std::string(kAdapterWeightsFile), all}};  // PEFT reads no shards.
  std::vector<WeightFile> files;
  for (std::size_t begin = 0, end = 0; begin < all.size(); begin = end) {
    std::int64_t bytes = all[end++].bytes();
    while (end < all.size() && (!all[end].starts_tensor() || bytes + bytes_of_tensor(all[end]) <= shard_bytes))
      bytes += all[end++].bytes();
    files.push_back({std::string(kWeightsFile), all.subspan(begin, end - begin)});
  }
  for (std::size_t i = 0; files.size() > 1 && i < files.size(); ++i)
    files[i].name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, files.size());
  return files;
}

std::vector<TensorDescription> descriptions_of(const WeightFile& file) {
  std::vector<TensorDescription> descriptions;
  for (const OutputTensor& tensor : file.tensors) {
    if (!tensor.starts_tensor()) continue;
    const std::string& name = tensor.part.names.front();
    descriptions.push_back({.name = name, .shape = tensor.part.file_shape(), .dtype = tensor.dtype});
    if (tensor.dtype == DType::E4M3)
      descriptions.push_back(
          {.name = block_fp8::scales_name(name), .shape = block_fp8::scales_shape(tensor.part.shape)});
  }
  return descriptions;
}

std::string index_text(const std::vector<WeightFile>& files) {
  Json weight_map = Json::object();
  std::int64_t bytes = 0;
  for (const WeightFile& file : files) {
    for (const TensorDescription& tensor : descriptions_of(file)) {
      weight_map[tensor.name] = file.name;
      bytes += numel_of(tensor.shape) * size_of(tensor.dtype);
    }
  }
  return json_file_text({{"metadata", {{"total_size", bytes}}}, {"weight_map", weight_map}});
}

/// Writes one file. Every rank makes the same reads, and the writer alone does something with the values.
class FileWriter {
 public:
  FileWriter(const ValueReader& source, const std::function<std::filesystem::path()>& path, const WeightFile& file)
      : source_(source) {
    source_.on_writer([&] { out_.emplace(path(), descriptions_of(file)); });
  }

  void write(const OutputTensor& tensor) {
    if (tensor.read_kept) return write_kept(tensor);
    if (tensor.dtype == DType::E4M3) return write_blocks(tensor);
    if (tensor.part.transposed && tensor.part.shape.size() == 2) return write_transposed(tensor);
    const WeightRounding rounding = tensor.rounding();
    for_each_piece(tensor, kPieceElements, [&](std::int64_t first, std::span<float> values) {
      rounding.round(tensor.first_in_file() + first, values);
      out().write(values);
    });
  }

  void commit() {
    source_.on_writer([&] { out().commit(); });
  }

 private:
  SafetensorsWriter& out() { return out_.value(); }  // NOLINT(bugprone-unchecked-optional-access)

  void for_each_piece(const OutputTensor& tensor, std::int64_t size,
                      const std::function<void(std::int64_t first, std::span<float>)>& use) {
    const std::int64_t numel = numel_of(tensor.part.shape);
    for (std::int64_t first = 0; first < numel; first += size) {
      piece_.resize(std::min(size, numel - first));
      source_.read(tensor.parameter, tensor.part.first_element() + first, piece_);
      source_.on_writer([&] {
        if (!std::ranges::all_of(piece_, [](float value) { return std::isfinite(value); }))
          source_.fail_not_finite(tensor.part.names.front());
        use(first, piece_);
      });
    }
  }

  /// It may hold infinities, as the bounds of a clamp do.
  void write_kept(const OutputTensor& tensor) {
    source_.on_writer([&] {
      const std::int64_t numel = numel_of(tensor.part.shape);
      for (std::int64_t first = 0; first < numel; first += kPieceElements) {
        piece_.resize(std::min(kPieceElements, numel - first));
        tensor.read_kept(first, piece_);
        out().write(piece_);
      }
    });
  }

  void write_transposed(const OutputTensor& tensor) {
    const std::int64_t rows = tensor.part.shape[0];
    const std::int64_t columns = tensor.part.shape[1];
    std::vector<float> transposed;
    const WeightRounding rounding = tensor.rounding();
    for_each_piece(tensor, kPieceElements, [&](std::int64_t index, std::span<float> values) {
      rounding.round(index, values);
      transposed.resize(rows * columns);
      for (const float value : values) {
        transposed[index % columns * rows + index / columns] = value;
        ++index;
      }
      if (index == rows * columns) out().write(transposed);
    });
  }

  void write_blocks(const OutputTensor& tensor) {
    const std::int64_t columns = tensor.part.shape[1];
    std::vector<float> scales;
    for_each_piece(tensor, block_fp8::kSide * columns, [&](std::int64_t first, std::span<float> rows) {
      block_fp8::quantize(first, rows, columns, tensor.rounding(), scales);
      out().write(rows);
    });
    source_.on_writer([&] { out().write(scales); });
  }

  const ValueReader& source_;
  std::optional<SafetensorsWriter> out_;
  std::vector<float> piece_;
};

}  // namespace

std::int64_t OutputTensor::bytes() const { return numel_of(part.shape) * size_of(dtype); }

std::int64_t OutputTensor::first_in_file() const { return part.stack ? part.stack->index * numel_of(part.shape) : 0; }

ExportPlan plan_model_export(const CausalLm& model, const ExportOptions& options) {
  const bool is_fp8 = options.dtype == DType::E4M3;
  const DType source = model.config().dtype;
  const DType half = source == DType::F16 ? DType::F16 : DType::BF16;
  const DType dtype = is_fp8 ? half : options.dtype.value_or(source);

  FileLayout layout = model.config().layout;
  if (is_fp8 && layout.experts == ExpertLayout::Stacked)
    layout.experts = ExpertLayout::Separate;  // As they are published.

  ExportPlan plan;
  for (const NamedParameter& named : stored_parameters(model)) {
    const StoredWeight stored = model.stored_weight(named.name, layout);
    for (const StoredPart& part : stored.parts(named.parameter.shape()))
      plan.tensors.push_back(
          {.parameter = named.parameter, .part = part, .dtype = stored.stays_fp32 ? DType::F32 : dtype});
  }
  for (const KeptTensor& kept : model.kept_tensors())
    plan.tensors.push_back({.read_kept = kept.values.read,
                            .part = {.names = {kept.name}, .shape = kept.values.shape},
                            .dtype = kept.dtype});

  Json config = exported_config(model, dtype);
  if (is_fp8) config[kQuantizationKey] = block_fp8::config(convert_linear_layers(model, layout, plan.tensors, options));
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

void write_export(const ExportPlan& plan, const ValueReader& source, const ExportOptions& options) {
  std::unique_ptr<StagedExport> staged;
  source.on_writer([&] { staged = std::make_unique<StagedExport>(options.folder); });

  const std::vector<WeightFile> files = split_into_files(plan, options.shard_bytes);
  std::int64_t done = 0;
  for (const WeightFile& file : files) {
    FileWriter writer(
        source, [&] { return staged->add(file.name); }, file);
    for (const OutputTensor& tensor : file.tensors) {
      writer.write(tensor);
      if (options.on_progress) options.on_progress(++done, std::ssize(plan.tensors));
    }
    writer.commit();
  }
  source.on_writer([&] {
    for (const auto& [name, content] : plan.files) write_file(staged->add(name), content);
    if (files.size() > 1) write_file(staged->add(kWeightsIndexFile), index_text(files));
    staged->commit();
    staged.reset();  // Now, so that no rank returns while the staging folder is still there.
  });
}

}  // namespace fp8train
