#include "io/http.hpp"

#include <fmt/core.h>

#include "io/ascii.hpp"

namespace fp8train {
namespace {

constexpr int kMaxRedirects = 10;

/// "scheme://host:port". Two spellings of one origin count as different, which errs on the side of the token.
std::string_view origin_of(std::string_view url) {
  constexpr std::string_view kAfterScheme = "://";
  return url.substr(0, url.find('/', url.find(kAfterScheme) + kAfterScheme.size()));
}

void refuse_downgrade(std::string_view from, std::string_view to) {
  if (from.starts_with("https:") && !to.starts_with("https:"))
    throw DownloadError("the server redirects to an address without encryption");
}

}  // namespace

bool is_same_origin(std::string_view first, std::string_view second) { return origin_of(first) == origin_of(second); }

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char c : text) {
    const bool is_kept = ascii::is_name_character(c) || kept.find(c) != std::string_view::npos;
    result += is_kept ? std::string(1, c) : fmt::format("%{:02X}", c & 0xff);
  }
  return result;
}

std::string next_page(const HttpResponse& response, std::string_view url) {
  const std::string header = response.header("link");  // <URL>; rel="prev", <URL>; rel="next"
  for (std::size_t open = header.find('<'), next = 0; open != std::string::npos; open = next) {
    const std::size_t close = header.find('>', open);
    if (close == std::string::npos) throw DownloadError("the answer has a damaged Link header");
    next = header.find('<', close);
    std::string parameters = ascii::lower(header.substr(close, next - close));
    std::erase_if(parameters, [](char c) { return c == ' ' || c == '"' || c == '\''; });
    if (parameters.find(";rel=next") == std::string::npos) continue;
    std::string target = header.substr(open + 1, close - open - 1);
    if (target.starts_with('/')) target.insert(0, origin_of(url));
    refuse_downgrade(url, target);
    return target;
  }
  return "";
}

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpResponse follow(HttpRequest request, const HttpOptions& options, const IsEnough& is_enough) {
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    HttpResponse response = send(request, options);
    const bool leaves = !is_same_origin(response.redirect, request.url);
    if ((is_enough && is_enough(response, leaves)) || response.redirect.empty()) return response;
    refuse_downgrade(request.url, response.redirect);
    if (leaves) request.bearer_token.clear();
    request.url = response.redirect;
  }
  throw DownloadError("the server redirects without end");
}

}  // namespace fp8train
