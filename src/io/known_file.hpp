// Files whose contents are known beforehand, fetched once into a folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "hub/hub.hpp"

namespace fp8train {

struct KnownFile {
  std::string_view name;
  std::int64_t bytes = 0;
  std::uint64_t checksum = 0;  ///< XXH64, as `xxhsum` prints it.
};

/// The file in `folder`. Unless it is there and sound, it is first downloaded from the folder at `url`, and only a
/// sound one is kept. Of the options it reads `offline`, `http` and the callbacks. Throws DownloadError.
std::filesystem::path fetch_known_file(const KnownFile& file, const std::string& url,
                                       const std::filesystem::path& folder, const HubOptions& options);

}  // namespace fp8train
