#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/format.hpp"
#include "optim/adam.hpp"

namespace fp8train::checkpoint {

inline constexpr std::size_t kLongestFileName = 128;
inline constexpr std::int64_t kMostManifestBytes = std::int64_t{32} << 20;
inline constexpr std::int64_t kMostAttachedBytes = std::int64_t{256} << 20;  ///< Of all attachments together.

struct FileRecord {
  std::string name;
  std::int64_t bytes = 0;
  std::vector<std::uint64_t> checksums;  ///< One for each span.
};

/// Some blocks of a parameter, whose fields lie in one file.
struct Piece {
  std::int64_t file = 0;  ///< An index into Manifest::files.
  BlockRange blocks;
};

struct ParameterRecord {
  Shape shape;
  std::array<const Encoding*, kFields.size()> encodings{};  ///< Of each field.
  std::vector<Piece> pieces;                                ///< In order, with every block once.
};

struct Manifest {
  StepCounters counters;
  std::optional<LossScaler::State> loss_scaler;
  std::map<std::string, ParameterRecord> parameters;
  std::vector<FileRecord> files;  ///< The safetensors files.
  std::vector<FileRecord> attachments;
  std::uint64_t checksum = 0;  ///< Of one that was read.
};

bool is_attachment_name(std::string_view name);

/// Puts the first line, with the checksum, before `body`: the rest of a JSON object after a comma.
std::string seal_manifest(std::string_view body);
std::string encode_manifest(const Manifest& manifest);

/// The text is untrusted. In the result every name is a plain file name, and every count and index is in range.
/// Throws InputError for a newer format, and otherwise DamagedCheckpointError.
Manifest parse_manifest(std::string_view text, const std::filesystem::path& file);
Manifest read_manifest(const std::filesystem::path& folder);

}  // namespace fp8train::checkpoint
