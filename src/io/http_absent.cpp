// Linked in place of http_curl.cpp and hash.cpp when the build has no libcurl.
#include "io/hash.hpp"
#include "io/http.hpp"

namespace fp8train {
namespace {

constexpr const char* kCannotDownload =
    "this build cannot download; install the development packages of libcurl and OpenSSL, and build again";

}  // namespace

HttpResponse send(const HttpRequest& /*request*/, const HttpOptions& /*options*/) {
  throw DownloadError(kCannotDownload);
}

std::string hash_file(const std::filesystem::path& /*path*/, FileHash /*hash*/) {
  throw DownloadError(kCannotDownload);
}

std::optional<std::string> http_library() { return std::nullopt; }

}  // namespace fp8train
