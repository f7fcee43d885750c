// The names and constants of the checkpoint format, which docs/checkpoints.md describes. Saved checkpoints depend on
// every one of them: a change needs a new version, and the old one must still be read.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "fp8/casts.hpp"
#include "fp8train/dtype.hpp"
#include "kernels/common/config.hpp"
#include "zero/state_tensor.hpp"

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

}  // namespace fp8train::checkpoint
