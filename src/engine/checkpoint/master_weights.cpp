#include "engine/checkpoint/master_weights.hpp"

#include <algorithm>
#include <vector>

#include "core/tensor_impl.hpp"
#include "engine/checkpoint/files.hpp"
#include "engine/checkpoint/folder.hpp"

namespace fp8train {

using namespace checkpoint;

struct MasterWeights::Impl {
  std::filesystem::path folder;
  std::map<std::string, Shape> shapes;
  std::map<std::string, std::vector<StoredBlocks>> pieces;
};

MasterWeights::MasterWeights(const std::filesystem::path& folder) {
  Impl impl{.folder = locate(folder)};
  const Manifest manifest = read_manifest(impl.folder);
  verify_files(impl.folder, manifest.files);
  TensorFiles files(impl.folder, manifest);
  for (const auto& [name, record] : manifest.parameters) {
    impl.shapes[name] = record.shape;
    impl.pieces[name] = files.find(name, kMasterField, {0, ceil_div(numel_of(record.shape), kStateBlockSize)});
  }
  impl_ = std::make_unique<const Impl>(std::move(impl));
}

MasterWeights::~MasterWeights() = default;

std::map<std::string, Shape> MasterWeights::shapes() const { return impl_->shapes; }

void MasterWeights::read(const std::string& name, std::int64_t first, std::span<float> values) const {
  const auto shape = impl_->shapes.find(name);
  if (shape == impl_->shapes.end()) fail<InputError>("{}: the checkpoint has no '{}'", impl_->folder.string(), name);
  if (first < 0 || std::ssize(values) > numel_of(shape->second) - first) {
    fail<UsageError>("cannot read {} elements from index {} of '{}', which is {}", values.size(), first, name,
                     describe(shape->second));
  }
  for (const StoredBlocks& piece : impl_->pieces.at(name)) {
    const std::int64_t start = piece.blocks.begin * kStateBlockSize;
    const std::int64_t begin = std::max(first, start) - start;
    const std::int64_t end = std::min(first + std::ssize(values), piece.blocks.end * kStateBlockSize) - start;
    if (begin >= end) continue;
    const std::span<float> part = values.subspan(start + begin - first, end - begin);
    piece.codes.read(begin, part);
    if (!piece.scales.file) continue;
    const std::int64_t first_block = begin / kStateBlockSize;
    std::vector<float> scales(ceil_div(end, kStateBlockSize) - first_block);
    piece.scales.read(first_block, scales);
    for (std::int64_t i = begin; i < end; ++i) part[i - begin] *= scales[i / kStateBlockSize - first_block];
  }
}

}  // namespace fp8train
