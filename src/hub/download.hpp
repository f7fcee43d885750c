// Requests that outlast a busy server or a bad connection: they are tried again, and go on where they were cut.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "hub/hub.hpp"
#include "io/files.hpp"

namespace fp8train {

/// As follow(), but tries again after a transient error, and throws DownloadError if that lasts.
HttpResponse follow_with_retries(const HttpRequest& request, const HubOptions& options, const IsEnough& is_enough);

/// Gives `request.on_body` every byte from `request.first_byte` on, and reports the progress under `name`. If the file
/// changes meanwhile, or the server sends no parts, it calls `start_over` and gives the bytes from the first on.
/// Throws DownloadError, or whatever the callbacks throw.
void download(std::string_view name, const HttpRequest& request, const std::function<void()>& start_over,
              const HubOptions& options);

/// Appends what `target` lacks of the file that `request` names.
void download_into(AtomicFile& target, std::string_view name, HttpRequest request, const HubOptions& options);

/// Why nothing is downloaded under HubOptions::offline.
inline constexpr const char* kOfflineReason = "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set";

/// Throws the DownloadError that says what a status means.
[[noreturn]] void fail_status(int status);

struct KnownFile {
  std::string_view name;
  std::int64_t bytes = 0;
  std::uint64_t checksum = 0;  ///< XXH64, as `xxhsum` prints it.
};

/// The file in `folder`. Unless it is there and intact, it is first downloaded from the folder at `url`, and only an
/// intact one is kept. Of the options it reads `offline`, `http` and the callbacks. Throws DownloadError.
std::filesystem::path fetch_known_file(const KnownFile& file, const std::string& url,
                                       const std::filesystem::path& folder, const HubOptions& options);

}  // namespace fp8train
