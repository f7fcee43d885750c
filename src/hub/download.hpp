// Requests that outlast a busy server or a bad connection: they are tried again, and go on where they were cut.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "hub/hub.hpp"

namespace fp8train {

/// As follow(), but tries again after a passing fault, and throws DownloadError if that lasts.
HttpResponse follow_patiently(const HttpRequest& request, const HubOptions& options, const IsEnough& is_enough);

/// Gives `request.on_body` every byte from `request.first_byte` on, and reports the progress under `name`. If the file
/// changes meanwhile, or the server sends no parts, it calls `start_over` and gives the bytes from the first on.
/// Throws DownloadError, or whatever the callbacks throw.
void download(std::string_view name, const HttpRequest& request, const std::function<void()>& start_over,
              const HubOptions& options);

/// Why nothing is downloaded under HubOptions::offline.
inline constexpr const char* kOfflineReason = "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set";

/// Throws the DownloadError that says what a status means.
[[noreturn]] void fail_status(int status);

}  // namespace fp8train
