// HTTP requests. For send(), a build links either http_curl.cpp or, without libcurl, http_absent.cpp.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "fp8train/error.hpp"

namespace fp8train {

/// A file is not on this machine and could not be fetched.
class DownloadError : public Error {
 public:
  using Error::Error;
};

/// No complete response arrived. Another attempt may do better.
class ConnectionError : public DownloadError {
 public:
  ConnectionError(const std::string& message, bool was_connected)
      : DownloadError(message), was_connected_(was_connected) {}

  /// False if the server was never reached.
  bool was_connected() const { return was_connected_; }

 private:
  bool was_connected_;
};

inline constexpr int kHttpOk = 200;
inline constexpr int kHttpUnauthorized = 401;
inline constexpr int kHttpForbidden = 403;
inline constexpr int kHttpNotFound = 404;
inline constexpr int kHttpRequestTimeout = 408;
inline constexpr int kHttpTooManyRequests = 429;
inline constexpr int kHttpServerError = 500;  ///< The first of them.

struct HttpOptions {
  std::filesystem::path ca_file;                ///< The certificates to trust; the system's if empty.
  std::chrono::seconds timeout{10};             ///< For connecting, and for a transfer that stands still.
  int retries = 4;                              ///< Of download.hpp's requests, after failures in a row.
  std::chrono::milliseconds first_pause{1000};  ///< Before a retry; it doubles each time.
};

struct HttpResponse {
  int status = 0;                              ///< kHttpOk for a part, too.
  std::map<std::string, std::string> headers;  ///< By lower-case name.
  std::string redirect;                        ///< The absolute URL that a 3xx response points to.

  /// "" if there is none.
  std::string header(const std::string& name) const;
};

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  /// Receives the file piece by piece. Without it the request is a HEAD.
  std::function<void(std::string_view)> on_body;
  /// Told before the first piece where in the file that lies: at `first_byte`, or at 0 if the server sends it all.
  std::function<void(const HttpResponse&, std::int64_t position)> on_start;
  std::int64_t first_byte = 0;       ///< Asks for the part from here on.
  std::string if_range;              ///< An ETag. If the file has another by now, all of it is asked for.
  std::optional<std::int64_t> size;  ///< Of the entire file. A response that announces another is refused unread.
};

/// Follows no redirect, so that the caller decides who sees the token. Throws DownloadError unless a complete response
/// arrives, whatever its status.
HttpResponse send(const HttpRequest& request, const HttpOptions& options);

/// Asked of each response, and told whether it redirects to another host.
using IsEnough = std::function<bool(const HttpResponse&, bool leaves)>;

/// Sends a request and follows redirects, to their end or until one is enough. Leaving the first host drops the token.
HttpResponse follow(HttpRequest request, const HttpOptions& options, const IsEnough& is_enough = {});

/// Where the Link header of the response from `url` says that a listing goes on, or "" on its last page.
std::string next_page(const HttpResponse& response, std::string_view url);

/// Whether two URLs have one scheme, host and port.
bool is_same_origin(std::string_view first, std::string_view second);

/// A text as a part of a URL, in which the characters of `kept` stay as they are.
std::string percent_encoded(std::string_view text, std::string_view kept = "");

/// Such as "libcurl 8.5.0", or nothing in a build that cannot download.
std::optional<std::string> http_library();

}  // namespace fp8train
