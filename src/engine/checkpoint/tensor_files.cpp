#include "engine/checkpoint/tensor_files.hpp"

#include <utility>

#include "core/tensor_impl.hpp"
#include "engine/checkpoint/damage.hpp"

namespace fp8train::checkpoint {

TensorFiles::TensorFiles(std::filesystem::path folder, const Manifest& manifest)
    : folder_(std::move(folder)), manifest_(manifest) {}

const StoredTensors& TensorFiles::open(const std::string& file) {
  // It has matched its checksums, so a failure here is no damage: most likely the disk has failed since.
  if (!open_.contains(file)) open_.emplace(file, open_safetensors(folder_ / file));
  return open_.at(file);
}

const StoredTensor& TensorFiles::find(const std::string& file, const std::string& name, DType dtype,
                                      std::optional<std::int64_t> length) {
  const StoredTensors& tensors = open(file);
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail_damaged(folder_ / file, "'{}' is missing", name);
  const StoredTensor& tensor = found->second;
  const Shape shape{length.value_or(tensor.numel)};
  if (tensor.dtype_name != safetensors_dtype(dtype) || tensor.shape != shape) {
    fail_damaged(folder_ / file, "'{}' is not {} {}", name, safetensors_dtype(dtype), describe(shape));
  }
  if (tensor.numel > (tensor.file->size() - tensor.offset) / size_of(dtype)) {
    fail_damaged(folder_ / file, "'{}' goes past the end of the file", name);
  }
  return tensor;
}

std::vector<StoredBlocks> TensorFiles::find(const std::string& parameter, std::size_t field, const BlockRange& wanted) {
  const ParameterRecord& record = manifest_.parameters.at(parameter);
  const Encoding& encoding = *record.encodings.at(field);
  std::vector<StoredBlocks> found;
  for (const auto& [file_index, blocks] : record.pieces) {
    if (blocks.within(wanted).size() == 0) continue;
    const std::string& file = manifest_.files.at(file_index).name;
    StoredBlocks& stored = found.emplace_back(StoredBlocks{.blocks = blocks});
    stored.codes = find(file, codes_name(parameter, kFields[field], blocks.begin), encoding.container,
                        blocks.size() * kStateBlockSize);
    if (encoding.scaled) {
      stored.scales = find(file, scales_name(parameter, kFields[field], blocks.begin), DType::F32, blocks.size());
    }
  }
  return found;
}

}  // namespace fp8train::checkpoint
