// The hashes by which the hub names its files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace fp8train {

enum class FileHash : std::uint8_t {
  Sha256,
  GitBlob,  ///< The SHA-1 of "blob SIZE", a zero byte and the contents.
};

inline constexpr std::size_t kSha256Digits = 64;
inline constexpr std::size_t kSha1Digits = 40;

/// In lower-case hexadecimal. Only a build that can download has it.
std::string hash_file(const std::filesystem::path& path, FileHash hash);

}  // namespace fp8train
