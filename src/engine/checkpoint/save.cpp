#include <algorithm>
#include <optional>
#include <set>

#include "core/tensor_impl.hpp"
#include "engine/checkpoint/files.hpp"
#include "io/ascii.hpp"
#include "io/staged_folder.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;
using namespace checkpoint;

const Encoding& encoding_of(const Tensor& state) {
  const auto* encoding = std::ranges::find(kEncodings, state.dtype(), &Encoding::dtype);
  if (encoding == kEncodings.end()) fail<UsageError>("save: a checkpoint cannot hold {}", describe(state));
  return *encoding;
}

/// Streams a vector's stored bytes, without its scales.
void append(RecordedFile& file, const Tensor& tensor) {
  std::string bytes;
  for (std::int64_t begin = 0; begin < tensor.numel(); begin += kElementsAtOnce) {
    const Tensor part = tensor.slice(begin, std::min(begin + kElementsAtOnce, tensor.numel()));
    bytes.resize(part.nbytes());
    download(part, bytes.data());
    file.write(bytes);
  }
}

FileRecord write_owned_blocks(const fs::path& path, const std::vector<ParameterState>& parameters) {
  std::vector<TensorDescription> descriptions;
  std::vector<Tensor> tensors;
  for (const ParameterState& parameter : parameters) {
    const auto [begin, end] = parameter.owned;
    if (begin == end) continue;
    for (const Field& field : kFields) {
      const Tensor owned = blocks_of(parameter.*field.tensor, parameter.owned.from(parameter.held.begin));
      const Encoding& encoding = encoding_of(owned);
      descriptions.push_back({codes_name(parameter.name, field, begin), owned.shape(), encoding.container});
      tensors.push_back(owned);
      if (!encoding.scaled) continue;
      descriptions.push_back({scales_name(parameter.name, field, begin), owned.scales().shape(), DType::F32});
      tensors.push_back(owned.scales());
    }
  }
  RecordedFile file(path);
  file.write(safetensors_prefix(descriptions));
  for (const Tensor& tensor : tensors) append(file, tensor);
  return file.commit();
}

FileRecord write_histories(const fs::path& path, const Fp8Casts& casts) {
  std::vector<TensorDescription> descriptions;
  std::vector<float> values;
  for (int layer = 0; layer < std::ssize(casts.layers()); ++layer) {
    for (const Fp8Casts::Role role : kRoles) {
      const AmaxHistory& history = casts.history(layer, role);
      descriptions.push_back({history_name(casts.layers()[layer], role, "range"), {1}});
      values.push_back(history.range());
      descriptions.push_back({history_name(casts.layers()[layer], role, "amaxes"), {std::ssize(history.amaxes())}});
      values.insert(values.end(), history.amaxes().begin(), history.amaxes().end());
    }
  }
  RecordedFile file(path);
  file.write(safetensors_prefix(descriptions));
  file.write({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  return file.commit();
}

void check_attachments(const Attachments& attachments) {
  std::set<std::string> names;
  std::int64_t bytes = 0;
  for (const auto& [name, content] : attachments) {
    if (!is_attachment_name(name)) {
      fail<UsageError>(
          "save: an attachment cannot be named '{}'; use up to {} letters, digits, '-', '_' and '.', with no dot at "
          "the start, and neither {} nor *{}",
          name, kLongestFileName, kManifestName, kTensorFileSuffix);
    }
    if (!names.insert(ascii::lower(name)).second) {
      fail<UsageError>("save: the attachment '{}' differs from another only in the case of its name", name);
    }
    bytes += std::ssize(content);
  }
  if (bytes > kMostAttachedBytes) {
    fail<UsageError>("save: the attachments have {} bytes, and a checkpoint holds {}", bytes, kMostAttachedBytes);
  }
}

std::vector<FileRecord> write_attachments(const fs::path& folder, const Attachments& attachments) {
  std::vector<FileRecord> records;
  for (const auto& [name, content] : attachments) {
    RecordedFile file(folder / name);
    file.write(content);
    records.push_back(file.commit());
  }
  return records;
}

/// Every rank's state file, in rank order.
std::vector<FileRecord> gather_files(Communicator& ranks, const FileRecord& mine) {
  const auto sizes = ranks.all_gather_value("listing a checkpoint's files", mine.bytes);
  const auto checksums = ranks.all_gather_values("listing a checkpoint's checksums", std::span(mine.checksums));
  std::vector<FileRecord> files(ranks.size());
  for (int rank = 0; rank < ranks.size(); ++rank) files[rank] = {state_file_name(rank), sizes[rank], checksums[rank]};
  return files;
}

/// By rank, and then by parameter.
std::vector<std::vector<BlockRange>> gather_owners(Communicator& ranks, const std::vector<ParameterState>& parameters) {
  std::vector<BlockRange> mine(parameters.size());
  std::ranges::transform(parameters, mine.begin(), &ParameterState::owned);
  return ranks.all_gather_values<BlockRange>("listing a checkpoint's pieces", mine);
}

std::map<std::string, ParameterRecord> record_parameters(const std::vector<ParameterState>& parameters,
                                                         const std::vector<std::vector<BlockRange>>& owned) {
  std::map<std::string, ParameterRecord> records;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    ParameterRecord& record = records[parameters[i].name] = {.shape = parameters[i].shape};
    for (std::size_t field = 0; field < kFields.size(); ++field) {
      record.encodings[field] = &encoding_of(parameters[i].*kFields[field].tensor);
    }
    for (std::int64_t rank = 0; rank < std::ssize(owned); ++rank) {
      if (owned[rank].at(i).size() > 0) record.pieces.push_back({.file = rank, .blocks = owned[rank][i]});
    }
    std::ranges::sort(record.pieces, {}, [](const Piece& piece) { return piece.blocks.begin; });
  }
  return records;
}

/// A checkpoint that could not be loaded must not take the place of one that can.
void check_readable(const fs::path& folder) {
  try {
    for (const FileRecord& record : read_manifest(folder).files) verify_size(folder, record);
  } catch (const InputError& error) {
    fail<Error>("the checkpoint was not saved, since it cannot be read back: {}", error.what());
  }
}

}  // namespace

void save_checkpoint(Communicator& ranks, const TrainingState& state, const fs::path& folder,
                     const Attachments& attachments) {
  const bool leads = ranks.rank() == 0;
  std::optional<StagedFolder> staged;
  ranks.together("starting a checkpoint", [&] {
    if (!leads) return;
    check_attachments(attachments);
    staged.emplace(replaceable(folder));
  });
  const fs::path path = ranks.all_gather("naming a checkpoint", staged ? staged->path().string() : "").front();

  FileRecord mine;
  ranks.together("writing a checkpoint", [&] {
    if (std::error_code ignored; !fs::is_directory(path, ignored)) {
      fail<InputError>("{}: cannot see the folder that rank 0 made; save to a file system that all ranks share",
                       path.string());
    }
    mine = write_owned_blocks(path / state_file_name(ranks.rank()), state.parameters);
  });

  Manifest manifest{.counters = state.counters, .loss_scaler = state.scaler.state()};
  manifest.files = gather_files(ranks, mine);
  const std::vector<std::vector<BlockRange>> owned = gather_owners(ranks, state.parameters);
  ranks.together("completing a checkpoint", [&] {
    if (!staged) return;
    manifest.parameters = record_parameters(state.parameters, owned);
    if (state.casts != nullptr && state.casts->keeps_histories())
      manifest.files.push_back(write_histories(path / kHistoriesName, *state.casts));
    manifest.attachments = write_attachments(path, attachments);
    write_file(path / kManifestName, encode_manifest(manifest));
    check_readable(path);
    replaceable(folder);  // Again: writing may have taken minutes.
    staged->publish();
    staged.reset();
  });
}

}  // namespace fp8train
