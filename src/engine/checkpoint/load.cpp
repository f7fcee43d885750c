#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "core/tensor_impl.hpp"
#include "engine/checkpoint/files.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;
using namespace checkpoint;

/// As Communicator::together, but damage keeps its type.
void check_together(Communicator& ranks, std::string_view purpose, const std::function<void()>& check) {
  std::string damage;
  ranks.together(purpose, [&] {
    try {
      check();
    } catch (const DamagedCheckpointError& error) {
      damage = error.what();
    }
  });
  for (const std::string& found : ranks.all_gather(purpose, damage)) {
    if (!found.empty()) throw DamagedCheckpointError(found);
  }
}

void check_fit(const fs::path& folder, const Manifest& manifest, const std::vector<ParameterState>& parameters) {
  const auto refuse = [&](const std::string& name, const std::string& difference) {
    fail<InputError>("{}: the checkpoint is of another model: '{}' {}", folder.string(), name, difference);
  };
  std::set<std::string> trained;
  for (const ParameterState& parameter : parameters) {
    trained.insert(parameter.name);
    if (!manifest.parameters.contains(parameter.name)) refuse(parameter.name, "is trained here, and is not in it");
    const ParameterRecord& record = manifest.parameters.at(parameter.name);
    if (record.shape != parameter.shape) {
      refuse(parameter.name,
             fmt::format("is {} in it, and {} here", describe(record.shape), describe(parameter.shape)));
    }
    for (std::size_t field = 0; field < kFields.size(); ++field) {
      const DType saved = record.encodings[field]->dtype;
      const DType wanted = (parameter.*kFields[field].tensor).dtype();
      if (saved == wanted) continue;
      fail<InputError>(
          "{}: the checkpoint is of another level: the {} of '{}' is {} in it, and {} here; load it with the precision "
          "and opt_level that saved it",
          folder.string(), kFields[field].name, parameter.name, to_string(saved), to_string(wanted));
    }
  }
  for (const auto& [name, record] : manifest.parameters) {
    if (!trained.contains(name)) refuse(name, "is in it, and is absent or frozen here");
  }
}

Attachments read_attached_files(const fs::path& folder, const std::vector<FileRecord>& records) {
  Attachments attachments;
  for (const FileRecord& record : records) attachments[record.name] = read_verified(folder, record);
  return attachments;
}

/// The last `most` values of a vector.
std::vector<float> read_magnitudes(const StoredTensor& tensor, std::int64_t most) {
  std::vector<float> values(std::min(tensor.numel, most));
  tensor.read(tensor.numel - std::ssize(values), values);
  if (!std::ranges::all_of(values, [](float value) { return value >= 0 && std::isfinite(value); })) {
    fail_damaged(tensor.file->path(), "'{}' holds a value that is no magnitude", tensor.name);
  }
  return values;
}

/// By layer, and then by role. A layer that kept no history when the checkpoint was saved starts one now.
std::vector<AmaxHistory> read_histories(TensorFiles& files, const Manifest& manifest, const TrainingState& state) {
  const std::string file(kHistoriesName);
  const bool wanted = state.casts->keeps_histories() && std::ranges::count(manifest.files, file, &FileRecord::name) > 0;
  std::vector<AmaxHistory> histories;
  for (const std::string& layer : state.casts->layers()) {
    for (const Fp8Casts::Role role : kRoles) {
      AmaxHistory& history = histories.emplace_back(state.options.fp8);
      const std::string amaxes = history_name(layer, role, "amaxes");
      const std::string range = history_name(layer, role, "range");
      if (!wanted || (!files.open(file).contains(amaxes) && !files.open(file).contains(range))) continue;
      history.restore(read_magnitudes(files.find(file, amaxes, DType::F32, {}), state.options.fp8.amax_history_len),
                      read_magnitudes(files.find(file, range, DType::F32, 1), 1).front());
    }
  }
  return histories;
}

/// Stored elements from index `first` on, and the vector that they are to fill.
struct Copy {
  StoredTensor from;
  std::int64_t first = 0;
  Tensor to;
};

std::vector<Copy> plan_copies(TensorFiles& files, const std::vector<ParameterState>& parameters) {
  std::vector<Copy> copies;
  for (const ParameterState& parameter : parameters) {
    for (std::size_t field = 0; field < kFields.size(); ++field) {
      for (const StoredBlocks& piece : files.find(parameter.name, field, parameter.held)) {
        const BlockRange blocks = piece.blocks.within(parameter.held);
        const std::int64_t first = blocks.begin - piece.blocks.begin;
        const Tensor to = blocks_of(parameter.*kFields[field].tensor, blocks.from(parameter.held.begin));
        copies.push_back({piece.codes, first * kStateBlockSize, to});
        if (piece.scales.file) copies.push_back({piece.scales, first, to.scales()});
      }
    }
  }
  return copies;
}

void run(const Copy& copy) {
  std::vector<std::byte> bytes;
  for (std::int64_t begin = 0; begin < copy.to.numel(); begin += kElementsAtOnce) {
    const Tensor part = copy.to.slice(begin, std::min(begin + kElementsAtOnce, copy.to.numel()));
    bytes.resize(part.nbytes());
    copy.from.file->read(copy.from.offset + (copy.first + begin) * size_of(part.dtype()), bytes);
    upload(part, bytes.data());
  }
}

}  // namespace

Attachments read_attachments(const fs::path& folder) {
  const fs::path path = locate(folder);
  return read_attached_files(path, read_manifest(path).attachments);
}

Attachments load_checkpoint(Communicator& ranks, const TrainingState& state, const fs::path& folder,
                            std::vector<ParameterState>* absent) {
  fs::path path;
  Manifest manifest;
  std::vector<ParameterState> present;
  check_together(ranks, "opening a checkpoint", [&] {
    path = locate(folder);
    manifest = read_manifest(path);
    for (const ParameterState& parameter : state.parameters) {
      const bool is_absent =
          absent != nullptr && parameter.copied_rows != nullptr && !manifest.parameters.contains(parameter.name);
      (is_absent ? *absent : present).push_back(parameter);
    }
    check_fit(path, manifest, present);
  });
  const auto checksums = ranks.all_gather_value("comparing a checkpoint's manifests", manifest.checksum);
  if (std::ranges::count(checksums, manifest.checksum) != ranks.size()) {
    fail<InputError>("{}: the ranks see different checkpoints; load from a file system that they all share",
                     folder.string());
  }
  check_together(ranks, "verifying a checkpoint",
                 [&] { verify_files(path, manifest.files, ranks.rank(), ranks.size()); });

  Attachments attachments;
  std::vector<AmaxHistory> histories;
  std::vector<Copy> copies;
  check_together(ranks, "finding a checkpoint's tensors", [&] {
    TensorFiles files(path, manifest);
    attachments = read_attached_files(path, manifest.attachments);
    if (state.casts != nullptr) histories = read_histories(files, manifest, state);
    copies = plan_copies(files, present);
  });

  ranks.together("loading a checkpoint", [&] {
    try {
      for (const Copy& copy : copies) run(copy);
    } catch (const InputError& error) {
      fail<Error>("{}; the Engine now holds a part of the checkpoint, and must load a complete one", error.what());
    }
  });
  state.counters = manifest.counters;
  state.scaler.restore(manifest.loss_scaler);
  if (state.casts != nullptr) state.casts->restore(std::move(histories));
  return attachments;
}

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
