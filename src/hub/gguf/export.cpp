#include "hub/gguf/export.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "hub/gguf/architectures.hpp"
#include "hub/gguf/vocabulary.hpp"
#include "io/staged_folder.hpp"

namespace fp8train::gguf {
namespace {

struct FileType {
  DType dtype;  ///< What values are rounded to first, stochastically.
  TensorType matrices;
  std::uint32_t number;  ///< llama.cpp's for `general.file_type`.
};

constexpr FileType kF32File = {DType::F32, TensorType::F32, 0};
constexpr FileType kF16File = {DType::F16, TensorType::F16, 1};
constexpr FileType kBf16File = {DType::BF16, TensorType::BF16, 32};
// Rounding to nearest undoes small updates only if the weights started on the grid, and none start on a block's. They
// lie anywhere between two codes, so an update changes the code as often as noise would, with half the squared error.
constexpr FileType kQ8File = {DType::F32, TensorType::Q8, 7};

constexpr std::uint32_t kQuantizationVersion = 2;

FileType file_type_for(DType dtype) {
  if (dtype == DType::E4M3) fail<UsageError>("GGUF has no fp8");
  if (dtype == DType::F32) return kF32File;
  return dtype == DType::F16 ? kF16File : kBf16File;
}

FileType type_of(const PlannedTensor& tensor, const FileType& file) {
  if (tensor.shape.size() == 1 || tensor.stays_fp32) return kF32File;
  return file.matrices == TensorType::Q8 && tensor.shape.back() % kQ8Block != 0 ? kF16File : file;
}

void write_tensor(const PlannedTensor& tensor, DType dtype, const ValueReader& weights, Writer& writer) {
  if (!tensor.constants.empty()) return writer.write(tensor.constants);
  constexpr std::int64_t kElementsAtOnce = 1 << 20;
  const std::int64_t columns = tensor.shape.back();
  const std::int64_t size = tensor.edit ? numel_of(tensor.shape) : (kElementsAtOnce / columns + 1) * columns;
  std::vector<float> piece;
  for (const WeightRun& run : tensor.runs) {
    const WeightRounding rounding(run.name, dtype);
    for (std::int64_t first = 0; first < run.count; first += size) {
      piece.resize(std::min(size, run.count - first));
      weights.read(run.parameter, run.first + first, piece);
      rounding.round(first, piece);
      if (tensor.edit) tensor.edit(piece);
      if (!std::ranges::all_of(piece, [](float value) { return std::isfinite(value); }))
        weights.fail_not_finite(run.name);
      writer.write(piece);
    }
  }
}

/// A tokenizer is read from a folder, and a checkpoint's lies in none. This creates the parents of `beside`.
Metadata vocabulary_of(const ModelConfig& config, const SmallFiles& files, const std::filesystem::path& beside,
                       const Warn& warn) {
  if (!files.contains("tokenizer.json") && !files.contains("vocab.json"))
    fail<InputError>("a GGUF file needs the model's tokenizer; put its tokenizer.json beside {}", config.file);
  const StagedFolder scratch(std::filesystem::path(beside) += ".tokenizer");
  for (const auto& [name, content] : files) {
    create_folder((scratch.path() / name).parent_path());
    write_file(scratch.path() / name, content);
  }
  return describe_vocabulary(config, scratch.path(), warn);
}

}  // namespace

void write_model(const CausalLm& model, const ValueReader& weights, const SmallFiles& files, const GgufTarget& target,
                 const ExportOptions& options) {
  const Warn warn = [&](const std::string& message) {
    if (options.on_warning) options.on_warning(message);
  };
  const FileType file = target.quantizes ? kQ8File : file_type_for(options.dtype.value_or(model.config().dtype));
  ModelDescription description = describe_model(model, warn);
  Metadata& metadata = description.metadata;
  metadata.merge(vocabulary_of(model.config(), files, target.file, warn));
  metadata["general.file_type"] = file.number;
  metadata["general.quantization_version"] = kQuantizationVersion;

  std::vector<TensorInfo> table;
  table.reserve(description.tensors.size());
  for (const PlannedTensor& tensor : description.tensors)
    table.push_back({.name = tensor.name, .shape = tensor.shape, .type = type_of(tensor, file).matrices});
  AtomicFile::remove_leftovers(target.file);
  Writer writer(target.file, metadata, table);
  std::int64_t done = 0;
  for (const PlannedTensor& tensor : description.tensors) {
    write_tensor(tensor, type_of(tensor, file).dtype, weights, writer);
    if (options.on_progress) options.on_progress(++done, std::ssize(table));
  }
  writer.commit();
}

}  // namespace fp8train::gguf
