#include "hub/data_repository.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "core/check.hpp"
#include "hub/download.hpp"
#include "io/ascii.hpp"
#include "io/glob.hpp"
#include "io/json.hpp"

namespace fp8train {
namespace {

/// The hub lists 1000 names on a page.
constexpr std::size_t kMaxTreePages = 1000;

struct ApiAnswer {
  HttpResponse response;
  std::string body;
};

/// An address may come from a Link header, and so be another host's.
ApiAnswer ask_api(const std::string& url, const HubOptions& options) {
  ApiAnswer answer;
  const auto take = [&](std::string_view piece) {
    if (answer.body.size() + piece.size() > kMaxJsonBytes)
      fail<DownloadError>("the answer has more than {} MiB", kMaxJsonBytes >> 20);
    answer.body += piece;
  };
  answer.response = follow_with_retries({.url = url,
                                         .bearer_token = is_same_origin(url, options.endpoint) ? options.token : "",
                                         .on_body = take,
                                         .on_start = [&](const HttpResponse&, std::int64_t) { answer.body.clear(); }},
                                        options, {});
  return answer;
}

/// An answer that is not the hub's is a fault of the network, as when a proxy asks for a login.
template <class Read>
void read_answer(const ApiAnswer& answer, const Read& read) {
  if (answer.response.status != kHttpOk) fail_status(answer.response.status);
  try {
    read(parse_json(answer.body, "the answer"));
  } catch (const InputError& error) {
    fail<DownloadError>("the server is not a hub ({})", error.what());
  }
}

void add_to_tree(const Json& page, HubTree& tree) {
  if (!page.is_array()) throw InputError("the answer is no list of files");
  for (const Json& item : page) {
    const JsonFields fields(item, "the answer");
    if (fields.get<std::string>("type") != "file") continue;
    const auto path = fields.get<std::string>("path");
    if (!stays_inside_folder(path)) fields.reject("path", "leads out of the data set");
    tree[path] = {.size = fields.get<std::int64_t>("size"),
                  .blob_id = fields.get<std::string>("oid"),
                  .lfs_sha256 = fields.find("lfs") != nullptr ? fields.object("lfs").get<std::string>("oid") : "",
                  .xet_hash = fields.get_or<std::string>("xetHash", "")};
  }
}

}  // namespace

DataRepository::DataRepository(std::string name, const std::optional<std::string>& config, HubOptions options)
    : name_(std::move(name)), options_(std::move(options)), cache_(options_.cache, name_, RepositoryType::DataSet) {
  if (!is_hub_name(name_))
    fail<InputError>("'{}' is not a hub data set's 'owner/name'; files and folders go in train_file", name_);
  if (options_.cache.empty()) fail<InputError>("there is no cache to download '{}' into; set HF_HOME", name_);
  if (!stays_inside_folder(options_.revision))
    fail<InputError>("'{}' cannot be a revision of '{}'; name a branch, a tag or a commit", options_.revision, name_);
  open_commit();

  std::vector<std::string> files;
  if (tree_) {
    for (const auto& entry : *tree_) files.push_back(entry.first);
  } else {
    files = find_files(cache_.snapshot(commit_), "**");
  }
  layout_.emplace(name_, read_card(), std::move(files), config);
}

void DataRepository::open_commit() {
  const std::optional<std::string> cached = cache_.commit_of(options_.revision);
  try {
    if (options_.offline) throw DownloadError(kOfflineReason);
    HubOptions asking = options_;
    if (cached) asking.http.retries = 0;  // A cached copy serves better than a wait.
    commit_ = ask_for_commit(asking);
    tree_ = cache_.tree_of(commit_);
    if (!tree_) cache_.set_tree_of(commit_, tree_.emplace(ask_for_tree()));
  } catch (const Error& error) {
    if (!cached && dynamic_cast<const DownloadError*>(&error) == nullptr) throw;
    unreachable_ = error.what();
    if (!cached) fail_uncached(options_.revision == HubOptions().revision ? "a copy" : "that revision");
    commit_ = *cached;
    tree_ = cache_.tree_of(commit_);
    if (!options_.offline) warn(fmt::format("using the cached copy of '{}': {}", name_, error.what()));
  }
}

std::string DataRepository::ask_for_commit(const HubOptions& options) const {
  const ApiAnswer answer = ask_api(
      fmt::format("{}/api/datasets/{}/revision/{}", options_.endpoint, name_, percent_encoded(options_.revision)),
      options);
  if (answer.response.header("x-error-code") == "RevisionNotFound")
    fail<InputError>("the data set '{}' on {} has no branch, tag or commit '{}'", name_, options_.endpoint,
                     options_.revision);
  // Without a token the hub answers 401 both for a private data set and for one that does not exist.
  if (const int status = answer.response.status; status == kHttpNotFound || status == kHttpUnauthorized)
    fail<InputError>(
        "{} offers no data set '{}' (status {}); check the name, and for a private or gated one HF_TOKEN. Files and "
        "folders go in train_file",
        options_.endpoint, name_, status);
  std::string commit;
  read_answer(answer, [&](const Json& info) { commit = JsonFields(info, "the answer").get<std::string>("sha"); });
  if (!ascii::is_plain_name(commit)) throw DownloadError("the answer names no commit, so it is not a hub's");
  if (is_commit(options_.revision) && commit != options_.revision)
    fail<DownloadError>("the server offers commit {} in place of {}", commit, options_.revision);
  return commit;
}

HubTree DataRepository::ask_for_tree() const {
  HubTree tree;
  std::set<std::string> asked;
  std::string url =
      fmt::format("{}/api/datasets/{}/tree/{}?recursive=true&expand=false", options_.endpoint, name_, commit_);
  while (!url.empty()) {
    if (!asked.insert(url).second || asked.size() > kMaxTreePages)
      fail<DownloadError>("its list of files does not end within {} pages", asked.size() - 1);
    const ApiAnswer answer = ask_api(url, options_);
    read_answer(answer, [&](const Json& page) { add_to_tree(page, tree); });
    url = next_page(answer.response, url);
  }
  return tree;
}

std::string DataRepository::read_card() const {
  const std::string card(kCardFile);
  if (tree_ ? tree_->contains(card) : cache_.find(commit_, card).has_value())
    return read_file(fetch_file(card), kMaxCardBytes);
  if (!tree_ && !cache_.is_absent(commit_, card))
    warn(fmt::format("the cache lacks {} of '{}', so its splits are told from the names of its files", card, name_));
  return "";
}

std::vector<std::string> DataRepository::files_of(const std::string& split) const {
  auto [files, left_out, missing, can_tell_missing] = layout_->files_of(split);
  if (!tree_) {
    if (!missing.empty()) fail_uncached(missing.front());
    if (files.empty()) fail_uncached(fmt::format("the split '{}'", split));
    if (!can_tell_missing)
      warn(
          fmt::format("the cache cannot tell whether the split '{}' of '{}' has more files than its {}; to find out, "
                      "run once with access to the hub",
                      split, name_, files.size()));
  }
  if (files.empty())
    fail<InputError>("the split '{}' of the data set '{}' has no Parquet, Arrow, JSON, CSV or text file", split, name_);
  if (!missing.empty()) warn(fmt::format("the split '{}' of '{}' lacks {} on the hub", split, name_, missing.front()));
  if (!left_out.empty())
    warn(fmt::format(
        "the split '{}' of '{}' leaves out {} of the files, such as {}, for their type or name; to read them, download "
        "them and set train_file",
        split, name_, left_out.size(), left_out.front()));
  return std::move(files);
}

std::vector<std::filesystem::path> DataRepository::fetch(std::span<const std::string> files) const {
  std::vector<std::filesystem::path> paths;
  for (const std::string& file : files) paths.push_back(fetch_file(file));
  if (!cache_.commit_of(options_.revision)) use_offline();
  return paths;
}

std::filesystem::path DataRepository::fetch_file(const std::string& file) const {
  if (std::optional<std::filesystem::path> path = cache_.find(commit_, file)) return *std::move(path);
  if (unreachable_) fail_uncached(file);
  const HubTreeEntry& entry = tree_->at(file);
  const HttpRequest request{
      .url = fmt::format("{}/datasets/{}/resolve/{}/{}", options_.endpoint, name_, commit_, percent_encoded(file, "/")),
      .bearer_token = options_.token,
      .size = entry.size};
  constexpr std::string_view kIfGated = "a gated data set needs its terms accepted, and HF_TOKEN";
  try {
    if (!entry.has_etag()) fail<DownloadError>("the hub does not give its hash; {}", kIfGated);
    return cache_.add(commit_, file, entry.etag(),
                      [&](AtomicFile& target) { download_into(target, file, request, options_); });
  } catch (const DownloadError& error) {
    const std::string_view reason = error.what();
    const bool is_denied = reason.ends_with("(status 401)") || reason.ends_with("(status 403)");
    fail<DownloadError>("cannot download {} of the data set '{}' from {}: {}{}", file, name_, options_.endpoint, reason,
                        is_denied ? fmt::format("; {}", kIfGated) : "");
  }
}

void DataRepository::fail_uncached(std::string_view what) const {
  const std::string message =
      fmt::format("the cache in {} lacks {} of the data set '{}', and it cannot be fetched from {}: {}",
                  options_.cache.string(), what, name_, options_.endpoint, unreachable_.value_or(""));
  if (options_.offline) throw InputError(message);  // Trying again would change nothing.
  throw DownloadError(message);
}

void DataRepository::warn(const std::string& message) const {
  if (options_.on_warning) options_.on_warning(message);
}

}  // namespace fp8train
