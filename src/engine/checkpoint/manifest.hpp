// The checkpoint format and its manifest. Saved checkpoints depend on every name and constant here: a change needs a
// new version, and the old one must still be read.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fp8/casts.hpp"
#include "kernels/common/config.hpp"
#include "optim/adam.hpp"

namespace fp8train::checkpoint {

inline constexpr std::int64_t kVersion = 1;
static_assert(kStateBlockSize == 128, "version 1 counts in blocks of 128 elements");

inline constexpr std::string_view kManifestName = "manifest.json";
/// How the manifest of every version starts. Its checksum comes next.
inline constexpr std::string_view kSignature = R"({"format": "fp8train-checkpoint", "checksum": ")";

/// Files are checksummed span by span, so that any number of ranks can share the work of verifying one.
inline constexpr std::int64_t kSpanBytes = std::int64_t{16} << 20;

inline constexpr std::string_view kTensorFileSuffix = ".safetensors";
inline constexpr std::string_view kStateFilePrefix = "state-rank-";
inline constexpr std::string_view kHistoriesName = "amax_histories.safetensors";

inline std::string state_file_name(int rank) {
  return fmt::format("{}{:05}{}", kStateFilePrefix, rank, kTensorFileSuffix);
}

/// One of the arrays that a parameter's state consists of.
struct Field {
  std::string_view name;
  Tensor ParameterState::*tensor;
};

inline constexpr std::array kFields = {Field{"master", &ParameterState::master},
                                       Field{"first_moment", &ParameterState::first_moment},
                                       Field{"second_moment", &ParameterState::second_moment}};
inline constexpr std::size_t kMasterField = 0;

struct Encoding {
  std::string_view name;  ///< In the manifest.
  DType dtype;
  DType container;  ///< Of the tensor in the file.
  bool scaled;      ///< Whether each block has an F32 scale.
};

inline constexpr std::array kEncodings = {
    Encoding{"fp32", DType::F32, DType::F32, false}, Encoding{"fp16", DType::F16, DType::F16, true},
    Encoding{"e4m3", DType::E4M3, DType::E4M3, true}, Encoding{"ue4m4_root", DType::UE4M4, DType::U8, true}};

inline std::string codes_name(std::string_view parameter, const Field& field, std::int64_t first_block) {
  return fmt::format("{}/{}/{}", parameter, field.name, first_block);
}

inline std::string scales_name(std::string_view parameter, const Field& field, std::int64_t first_block) {
  return fmt::format("{}/{}_scales/{}", parameter, field.name, first_block);
}

inline constexpr std::array kRoles = {Fp8Casts::Role::Input, Fp8Casts::Role::OutputGradient};

/// `part` is "amaxes" or "range".
inline std::string history_name(std::string_view layer, Fp8Casts::Role role, std::string_view part) {
  return fmt::format("{}/{}/{}", layer, role == Fp8Casts::Role::Input ? "input" : "output_gradient", part);
}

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
