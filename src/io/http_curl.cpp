#include <curl/curl.h>

#include <array>
#include <exception>
#include <memory>
#include <utility>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/http.hpp"

namespace fp8train {
namespace {

constexpr long kReceiveBufferBytes = 1 << 18;
constexpr int kPartialContent = 206;

CURL* open_handle() {
  static const CURLcode initialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = initialized == CURLE_OK ? curl_easy_init() : nullptr;
  if (handle == nullptr) throw DownloadError("libcurl could not start");
  return handle;
}

class Transfer {
 public:
  Transfer(const HttpRequest& request, const HttpOptions& options) : request_(request) {
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
    set(CURLOPT_USERAGENT, "fp8train");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
    set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(options.timeout.count()));
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(options.timeout.count()));
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_ERRORBUFFER, message_.data());
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_HEADERFUNCTION, &forward<&Transfer::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &forward<&Transfer::take_body>);
    set(CURLOPT_WRITEDATA, this);
    if (request.first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
    if (request.first_byte > 0 && !request.if_range.empty()) {
      headers_.reset(curl_slist_append(nullptr, fmt::format("If-Range: {}", request.if_range).c_str()));
      set(CURLOPT_HTTPHEADER, headers_.get());
    }
    if (!options.ca_file.empty()) set(CURLOPT_CAINFO, options.ca_file.c_str());
    if (!request.bearer_token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
    }
  }

  HttpResponse run() {
    const CURLcode result = curl_easy_perform(handle_.get());
    if (callback_error_) std::rethrow_exception(callback_error_);
    if (result != CURLE_OK) fail_transfer(result);
    response_.status = status() == kPartialContent ? kHttpOk : status();
    const char* redirect = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &redirect);
    if (redirect != nullptr) response_.redirect = redirect;
    return std::move(response_);
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    const CURLcode result = curl_easy_setopt(handle_.get(), option, value);
    if (result != CURLE_OK) fail<DownloadError>("libcurl refused a setting: {}", curl_easy_strerror(result));
  }

  [[noreturn]] void fail_transfer(CURLcode result) const {
    const std::string detail = message_[0] != '\0' ? message_.data() : curl_easy_strerror(result);
    long sent = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_REQUEST_SIZE, &sent);
    if (sent == 0) throw ConnectionError(detail, false);
    const bool stalled = result == CURLE_OPERATION_TIMEDOUT;
    throw ConnectionError(fmt::format("the connection {} ({})", stalled ? "stalled" : "was cut", detail), true);
  }

  int status() const {
    long code = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  /// Passes libcurl's call on to a member. An exception may not cross C code, so it waits for run().
  template <void (Transfer::*Member)(std::string_view)>
  static std::size_t forward(char* data, std::size_t size, std::size_t count, void* context) {
    auto* self = static_cast<Transfer*>(context);
    try {
      (self->*Member)({data, size * count});
      return size * count;
    } catch (...) {
      self->callback_error_ = std::current_exception();
      return 0;
    }
  }

  void take_header(std::string_view line) {
    const std::size_t colon = line.find(':');
    if (colon != std::string_view::npos)
      response_.headers[ascii::lower(line.substr(0, colon))] = ascii::trim(line.substr(colon + 1));
  }

  /// Where in the file the body begins.
  std::int64_t first_position() const {
    std::int64_t first = 0;
    std::optional<std::int64_t> size = ascii::parse_count(response_.header("content-length"));
    if (status() == kPartialContent) {
      const std::string range = response_.header("content-range");  // "bytes FIRST-LAST/SIZE"
      if (!range.starts_with(fmt::format("bytes {}-", request_.first_byte)))
        throw DownloadError("the server sent another part of the file than was asked for");
      first = request_.first_byte;
      size = ascii::parse_count(range.substr(range.find('/') + 1));
    }
    if (size && request_.size && size != request_.size)
      fail<DownloadError>("the server offers {} bytes for a file of {}", *size, *request_.size);
    return first;
  }

  void take_body(std::string_view piece) {
    if (status() != kHttpOk && status() != kPartialContent) return;
    if (!std::exchange(has_started_, true)) {
      const std::int64_t position = first_position();
      if (request_.on_start) request_.on_start(response_, position);
    }
    request_.on_body(piece);
  }

  const HttpRequest& request_;
  HttpResponse response_;
  bool has_started_ = false;
  std::array<char, CURL_ERROR_SIZE> message_{};
  std::exception_ptr callback_error_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, &curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{open_handle(), &curl_easy_cleanup};
};

}  // namespace

HttpResponse send(const HttpRequest& request, const HttpOptions& options) {
  // libcurl would as gladly read file:// and a dozen other schemes.
  if (!request.url.starts_with("https://") && !request.url.starts_with("http://"))
    fail<DownloadError>("'{}' does not start with https:// or http://", request.url);
  return Transfer(request, options).run();
}

std::optional<std::string> http_library() {
  return fmt::format("libcurl {}", curl_version_info(CURLVERSION_NOW)->version);
}

}  // namespace fp8train
