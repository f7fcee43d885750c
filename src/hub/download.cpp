#include "hub/download.hpp"

#include <xxhash.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/files.hpp"

namespace fp8train {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Seconds kLongestPause{360};  // The hub counts requests in windows of five minutes.

std::string meaning_of(int status) {
  switch (status) {
    case kHttpUnauthorized:
      return "the server asks for a valid token (status 401)";
    case kHttpForbidden:
      return "access is denied (status 403)";
    case kHttpNotFound:
      return "the server has no such file (status 404)";
    case kHttpTooManyRequests:
      return "the server is limiting requests (status 429)";
    default:
      return fmt::format("the server answered with status {}", status);
  }
}

bool is_transient(int status) {
  return status == kHttpRequestTimeout || status == kHttpTooManyRequests || status >= kHttpServerError;
}

/// From `RateLimit: "resolvers";r=0;t=55`, which says that no requests remain for 55 s, or from `Retry-After: 55`. Zero
/// if the server names no time.
Seconds pause_asked_by(const HttpResponse& response) {
  constexpr std::string_view kReset = ";r=0;t=";
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  if (const std::size_t at = limit.find(kReset); at != std::string::npos && response.status == kHttpTooManyRequests) {
    limit.erase(0, at + kReset.size());
    if (const auto reset = ascii::parse_count(limit.substr(0, limit.find_first_of(";,"))))
      return Seconds(*reset) + Seconds(1);  // It is rounded down.
  }
  return Seconds(ascii::parse_count(response.header("retry-after")).value_or(0));
}

/// Runs a request until it gets an answer that will not change by waiting.
class Attempts {
 public:
  explicit Attempts(const HubOptions& options) : options_(options) {}

  HttpResponse run(const std::function<HttpResponse()>& attempt) {
    for (;;) {
      try {
        HttpResponse response = attempt();
        if (!is_transient(response.status)) return response;
        pause(meaning_of(response.status), pause_asked_by(response));
      } catch (const ConnectionError& error) {
        // A machine without a network should hear so at once.
        if (!error.was_connected() && failures_ == 0) throw;
        pause(error.what(), {});
      }
    }
  }

  /// Only failures in a row count.
  void note_progress() { failures_ = 0; }

 private:
  void pause(const std::string& fault, Seconds asked) {
    if (asked > kLongestPause) fail<DownloadError>("{}; it asks to try again in {:.0f} s", fault, asked.count());
    if (failures_ >= options_.http.retries) {
      if (failures_ == 0) throw DownloadError(fault);
      fail<DownloadError>("{}, in {} attempts; try again later", fault, failures_ + 1);
    }
    const Seconds wait = std::max<Seconds>(asked, options_.http.first_pause * (1 << failures_++));
    if (options_.on_warning) options_.on_warning(fmt::format("{}; trying again in {:.0f} s", fault, wait.count()));
    std::this_thread::sleep_for(wait);
  }

  const HubOptions& options_;
  int failures_ = 0;
};

bool is_intact(const KnownFile& file, std::string_view content) {
  return std::ssize(content) == file.bytes && XXH64(content.data(), content.size(), 0) == file.checksum;
}

std::string verified_download(const KnownFile& file, const std::string& url, const HubOptions& options) {
  if (options.offline) throw DownloadError(kOfflineReason);
  std::string content;
  download(
      file.name, {.url = url, .on_body = [&](std::string_view piece) { content += piece; }, .size = file.bytes},
      [&] { content.clear(); }, options);
  if (!is_intact(file, content))
    fail<DownloadError>("the {} bytes that arrived have the wrong checksum", content.size());
  return content;
}

}  // namespace

HttpResponse follow_with_retries(const HttpRequest& request, const HubOptions& options, const IsEnough& is_enough) {
  return Attempts(options).run([&] { return follow(request, options.http, is_enough); });
}

void download(std::string_view name, const HttpRequest& request, const std::function<void()>& start_over,
              const HubOptions& options) {
  DownloadProgress progress{.file = name, .received = request.first_byte, .total = request.size.value_or(0)};
  const auto report = [&] {
    if (options.on_progress) options.on_progress(progress);
  };
  Attempts attempts(options);
  std::int64_t furthest = progress.received;
  std::string etag;  // Of the bytes that have arrived.
  HttpRequest rest = request;
  rest.on_start = [&](const HttpResponse& response, std::int64_t position) {
    const std::string before = std::exchange(etag, response.header("etag"));
    const bool has_changed = !before.empty() && !etag.empty() && before != etag;
    if (position == progress.received && !has_changed) return;
    start_over();
    progress.received = 0;
    // This server ignores If-Range.
    if (position > 0) throw ConnectionError("the file changed during the download", true);
  };
  rest.on_body = [&](std::string_view piece) {
    if (request.size && progress.received + std::ssize(piece) > *request.size)
      fail<DownloadError>("more than its {} bytes arrived", *request.size);
    request.on_body(piece);
    progress.received += std::ssize(piece);
    if (progress.received > furthest) attempts.note_progress();
    furthest = std::max(furthest, progress.received);
    report();
  };
  const HttpResponse last = attempts.run([&] {
    if (progress.received == request.size) return HttpResponse{.status = kHttpOk};
    rest.first_byte = progress.received;
    rest.if_range = etag.starts_with('"') ? etag : "";  // A weak one, W/"...", may not be used.
    HttpResponse response = follow(rest, options.http);
    if (response.status == kHttpOk && request.size && progress.received < *request.size)
      throw ConnectionError(fmt::format("the connection was cut after {} bytes", progress.received), true);
    return response;
  });
  if (last.status != kHttpOk) fail_status(last.status);
  progress.finished = true;
  report();
}

void download_into(AtomicFile& target, std::string_view name, HttpRequest request, const HubOptions& options) {
  if (target.size() > request.size.value_or(0)) target.clear();
  request.first_byte = target.size();
  request.on_body = [&](std::string_view piece) {
    try {
      target.write(piece);
    } catch (const Error& error) {
      fail<DownloadError>("{}; make room, or set HF_HOME to a folder on another disk", error.what());
    }
  };
  download(
      name, request, [&] { target.clear(); }, options);
}

void fail_status(int status) { throw DownloadError(meaning_of(status)); }

std::filesystem::path fetch_known_file(const KnownFile& file, const std::string& url,
                                       const std::filesystem::path& folder, const HubOptions& options) {
  std::filesystem::path path = folder / file.name;
  if (is_file(path)) {
    if (InputFile(path).size() == file.bytes && is_intact(file, read_file(path))) return path;
    if (options.on_warning) options.on_warning(fmt::format("{} is damaged; downloading it again", path.string()));
  }
  const std::string source = fmt::format("{}{}{}", url, url.ends_with('/') ? "" : "/", file.name);
  try {
    const std::string content = verified_download(file, source, options);
    create_folder(folder);
    write_file(path, content);
  } catch (const Error& error) {
    fail<DownloadError>("cannot download {}: {}", source, error.what());
  }
  return path;
}

}  // namespace fp8train
