// A hub on this machine with one data set, acme/chats. It answers the requests that huggingface_hub makes.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>

#include "hub/loopback_server.hpp"
#include "io/hash.hpp"
#include "io/json.hpp"
#include "support/files.hpp"

namespace fp8train::test {

class DataHub {
 public:
  using Files = std::map<std::string, std::string>;

  /// Every file but the card is a large one, which `storage` serves. A page of the listing has two entries, and
  /// `pages_from` is the host of all but the first.
  void publish(const std::string& commit, const Files& files, const std::string& pages_from = "") {
    const Json listing = list(files);
    const std::string tree = "/api/datasets/acme/chats/tree/" + commit + "?recursive=true&expand=false";
    const std::string pages = (pages_from.empty() ? hub.url() : pages_from) + tree;
    const auto handler = [=, large = storage.url()](const Request& request) -> Reply {
      const std::string& path = request.path;
      const std::string revision = "/api/datasets/acme/chats/revision/";
      const std::string resolve = "/datasets/acme/chats/resolve/" + commit + '/';
      if (path == revision + "main" || path == revision + commit) return {200, {}, Json{{"sha", commit}}.dump()};
      if (path.starts_with(revision)) return {404, {{"X-Error-Code", "RevisionNotFound"}}};
      if (path.starts_with(tree))
        return page(listing, path == tree ? 0 : std::stoi(path.substr(path.rfind('=') + 1)), pages);
      if (path == resolve + "README.md") return {200, {}, files.at("README.md")};
      if (path.starts_with(resolve)) return {302, {{"Location", large + "/object/" + path.substr(resolve.size())}}};
      if (path.starts_with("/object/")) return {200, {}, files.at(path.substr(path.find('/', 1) + 1))};
      return {401, {{"X-Error-Code", "RepoNotFound"}}};
    };
    hub.set_handler(handler);
    storage.set_handler(handler);
  }

  LoopbackServer hub{[](const Request&) { return Reply{.status = 503}; }};
  LoopbackServer storage{[](const Request&) { return Reply{.status = 503}; }};

 private:
  static Json list(const Files& files) {
    const TempDir folder;
    Json listing = Json::array({{{"type", "directory"}, {"path", "data"}, {"oid", "d"}, {"size", 0}}});
    for (const auto& [name, content] : files) {
      const std::filesystem::path file = folder.write(name, content);
      Json& entry = listing.emplace_back(Json{
          {"type", "file"}, {"path", name}, {"oid", hash_file(file, FileHash::GitBlob)}, {"size", content.size()}});
      if (name != "README.md") entry["lfs"] = {{"oid", hash_file(file, FileHash::Sha256)}, {"size", content.size()}};
    }
    return listing;
  }

  static Reply page(const Json& listing, std::ptrdiff_t first, const std::string& url) {
    const std::ptrdiff_t end = std::min(first + 2, std::ssize(listing));
    Reply reply{.body = Json(listing.begin() + first, listing.begin() + end).dump()};
    if (end < std::ssize(listing))
      reply.headers["Link"] = fmt::format(R"(<{0}>; rel="first", <{0}&cursor={1}>; rel="next")", url, end);
    return reply;
  }
};

}  // namespace fp8train::test
