#include "hub/repository.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/check.hpp"
#include "hub/download.hpp"
#include "io/ascii.hpp"
#include "io/json.hpp"
#include "text/chat/template.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

/// Every model has this file, so its headers tell a revision's commit.
constexpr std::string_view kProbeFile = "config.json";

/// These take the place of parts of tokenizer_config.json. They are fetched before it, so that a download which stops
/// early never leaves a tokenizer that looks complete.
constexpr std::array<std::string_view, 4> kTokenizerOverrides = {kToolTemplateFile, kChatTemplateJsonFile,
                                                                 kChatTemplateFile, "special_tokens_map.json"};

std::string bare_etag(std::string_view etag) {
  constexpr std::string_view kWeak = "W/";
  if (etag.starts_with(kWeak)) etag.remove_prefix(kWeak.size());
  return std::string(ascii::trim(etag, "\""));
}

}  // namespace

HubRepository::HubRepository(std::string name, HubOptions options)
    : name_(std::move(name)), options_(std::move(options)), cache_(options_.cache, name_) {
  if (options_.cache.empty())
    fail<InputError>("'{}' is not a folder, and there is no cache to download it into; set HF_HOME", name_);
  if (!stays_inside_folder(options_.revision))
    fail<InputError>("'{}' cannot be a revision of '{}'; name a branch, a tag or a commit", options_.revision, name_);
}

const std::string& HubRepository::commit() {
  if (commit_.empty()) choose_commit();
  return commit_;
}

std::optional<fs::path> HubRepository::find(const std::string& file) {
  std::optional<fs::path> path = cache_.find(commit(), file);
  if (!path && !is_known_absent(file)) path = fetch_unless_dispensable(file);
  // With no other commit to fall back on, offline runs may as well use what has arrived of this one.
  if (path && !cache_.commit_of(options_.revision)) cache_.set_commit_of(options_.revision, commit_);
  return path;
}

std::optional<fs::path> HubRepository::find_optional(const std::string& file) try {
  return find(file);
} catch (const Error&) {
  if (!unreachable_) throw;
  if (!std::exchange(has_warned_of_missing_file_, true) && options_.on_warning)
    options_.on_warning(
        fmt::format("the cache cannot tell whether '{}' has {}; going on without such files, which a saved model will "
                    "then lack too. To fetch them, run once with access to the hub",
                    name_, file));
  return std::nullopt;
}

void HubRepository::note_weights_complete() {
  const std::optional<std::string> before = cache_.commit_of(options_.revision);
  if (!is_current_ || !before || before == commit_) return;
  // Whoever uses the older commit offline may need its tokenizer, though this run does not.
  for (const std::string& file : cache_.known_names(*before)) {
    const fs::path type = fs::path(file).extension();
    if (type == ".json" || type == ".jinja" || type == ".txt" || type == ".model") find(file);
  }
  cache_.set_commit_of(options_.revision, commit_);
}

void HubRepository::fail_absent(const std::string& file) const {
  if (unreachable_ && !is_known_absent(file)) fail_download(file, *unreachable_);
  fail<InputError>("the model '{}' on {} has no {}", name_, options_.endpoint, file);
}

void HubRepository::choose_commit() {
  const std::optional<std::string> cached = cache_.commit_of(options_.revision);
  try {
    if (options_.offline) throw DownloadError(kOfflineReason);
    HubOptions asking = options_;
    if (cached) asking.http.retries = 0;  // A cached copy serves better than a wait.
    commit_ = ask_for_commit(asking);
    is_current_ = true;
  } catch (const Error& error) {
    if (!cached && dynamic_cast<const DownloadError*>(&error) != nullptr) fail_download(kProbeFile, error.what());
    if (!cached) throw;
    commit_ = *cached;
    if (options_.offline)
      unreachable_ = error.what();
    else if (options_.on_warning)
      options_.on_warning(fmt::format("using the cached copy of '{}': {}", name_, error.what()));
  }
}

std::string HubRepository::ask_for_commit(const HubOptions& options) const {
  const Listing listing = look_up(request_for(options_.revision, kProbeFile), options);
  if (listing.error_code == "RevisionNotFound")
    fail<InputError>("the model '{}' on {} has no branch, tag or commit '{}'", name_, options_.endpoint,
                     options_.revision);
  if (listing.status != kHttpOk) fail_listing(listing.status);
  if (!ascii::is_plain_name(listing.commit)) throw DownloadError("the answer names no commit, so it is not a hub's");
  if (is_commit(options_.revision) && listing.commit != options_.revision)
    fail<DownloadError>("the server offers commit {} in place of {}", listing.commit, options_.revision);
  return listing.commit;
}

bool HubRepository::is_known_absent(const std::string& file) const {
  return absent_.contains(file) || cache_.is_absent(commit_, file) ||
         (!is_current_ && cache_.was_not_found(commit_, file));
}

// Hugging Face's tools do not always record which files a model lacks, and no model has all of these forms.
bool HubRepository::has_other_form_of(std::string_view file) const {
  const auto has = [&](std::string_view name) { return cache_.find(commit_, name).has_value(); };
  const auto has_setting = [&](std::string_view key) {
    const std::optional<fs::path> config = cache_.find(commit_, kTokenizerConfigFile);
    return config && read_json(*config).contains(key);
  };
  constexpr std::array kWeights = {kWeightsFile, kWeightsIndexFile, kPickledWeightsFile, kPickledWeightsIndexFile};
  if (std::ranges::find(kWeights, file) != kWeights.end()) return std::ranges::any_of(kWeights, has);
  if (file == kChatTemplateFile || file == kChatTemplateJsonFile || file == kToolTemplateFile)
    return has(kChatTemplateFile) || has(kChatTemplateJsonFile) || has_setting("chat_template") ||
           is_known_absent(std::string(kChatTemplateFile));
  if (file == "special_tokens_map.json") return has_setting("eos_token") || has_setting("added_tokens_decoder");
  if (file == "added_tokens.json") return has("tokenizer.json") || has_setting("added_tokens_decoder");
  const bool is_vocabulary =
      file == "tokenizer.json" || file == "tokenizer.model" || file == "vocab.json" || file == "merges.txt";
  return is_vocabulary && (has("tokenizer.json") || (has("vocab.json") && has("merges.txt")));
}

std::optional<fs::path> HubRepository::fetch_unless_dispensable(const std::string& file) {
  if (file == kTokenizerConfigFile && !unreachable_)
    for (const std::string_view other : kTokenizerOverrides) find(std::string(other));
  try {
    if (!unreachable_) return fetch(file);
  } catch (const Error& error) {
    if (is_current_ && dynamic_cast<const DownloadError*>(&error) != nullptr) fail_download(file, error.what());
    if (is_current_) throw;
    unreachable_ = error.what();
  }
  if (has_other_form_of(file)) return std::nullopt;
  const std::string message = fmt::format(
      "{} of '{}' is not in the cache, and cannot be fetched: {}. Run once with access to the hub; or, if the model "
      "has no such file, say so with the empty file {}",
      file, name_, unreachable_.value_or(""), cache_.absence_marker(commit_, file).string());
  if (options_.offline) throw InputError(message);  // Trying again would change nothing.
  throw DownloadError(message);
}

std::optional<fs::path> HubRepository::fetch(const std::string& file) {
  HubOptions asking = options_;
  if (!is_current_ && has_other_form_of(file)) asking.http.retries = 0;  // The cache will do, so it is no use to wait.
  const Listing listing = look_up(request_for(commit_, file), asking);
  const bool is_certainly_absent = listing.status == kHttpNotFound && listing.error_code == "EntryNotFound";
  // A mirror does not say why it has no such file, so it is believed only if it has just shown that it has the model.
  if (is_certainly_absent || (listing.status == kHttpNotFound && listing.error_code.empty() && is_current_)) {
    absent_.insert(file);
    is_certainly_absent ? cache_.mark_absent(commit_, file) : cache_.mark_not_found(commit_, file);
    return std::nullopt;
  }
  if (listing.status != kHttpOk) fail_listing(listing.status);
  if (listing.commit != commit_) fail<DownloadError>("the answer is not from commit {}", commit_);
  if (!ascii::is_plain_name(listing.etag)) throw DownloadError("the answer has no usable ETag");
  HttpRequest request = request_for(commit_, file);
  request.size = listing.size;
  return cache_.add(commit_, file, listing.etag,
                    [&](AtomicFile& target) { download_into(target, file, request, options_); });
}

HubRepository::Listing HubRepository::look_up(const HttpRequest& request, const HubOptions& options) {
  // A large file lies on another host, and the hub describes it in the X-Linked headers of the redirect there.
  Listing listing;
  const HttpResponse last = follow_with_retries(request, options, [&](const HttpResponse& r, bool leaves) {
    if (listing.commit.empty()) listing.commit = r.header("x-repo-commit");
    if (listing.etag.empty()) listing.etag = bare_etag(r.header("x-linked-etag"));
    if (!listing.size) listing.size = ascii::parse_count(r.header("x-linked-size"));
    return leaves && !listing.etag.empty();
  });
  listing.status = last.redirect.empty() ? last.status : kHttpOk;
  listing.error_code = last.header("x-error-code");
  if (listing.etag.empty()) listing.etag = bare_etag(last.header("etag"));
  if (!listing.size && last.status == kHttpOk) listing.size = ascii::parse_count(last.header("content-length"));
  return listing;
}

HttpRequest HubRepository::request_for(std::string_view revision, std::string_view file) const {
  return {.url = fmt::format("{}/{}/resolve/{}/{}", options_.endpoint, name_, percent_encoded(revision),
                             percent_encoded(file, "/")),
          .bearer_token = options_.token};
}

void HubRepository::fail_listing(int status) const {
  std::string absent = fmt::format("'{}' is neither a folder nor a model that {} offers", name_, options_.endpoint);
  if (options_.revision != HubOptions().revision) absent += fmt::format(" at revision '{}'", options_.revision);
  if (status == kHttpNotFound) fail<InputError>("{} (status 404); check the name", absent);
  // Without a token the hub answers 401 both for a private model and for one that does not exist.
  if (status == kHttpUnauthorized && options_.token.empty())
    fail<InputError>(
        "{} without a token (status 401); check the name, and for a private or gated model set HF_TOKEN, and not "
        "HF_HUB_DISABLE_IMPLICIT_TOKEN",
        absent);
  if (status == kHttpUnauthorized)
    fail<InputError>("{} with this token (status 401); check the name, and that HF_TOKEN has not expired", absent);
  if (status == kHttpForbidden)
    throw DownloadError("access is denied (status 403); a gated model needs its terms accepted, and HF_TOKEN");
  fail_status(status);
}

void HubRepository::fail_download(std::string_view file, const std::string& reason) const {
  fail<DownloadError>("cannot download {} of '{}' from {}, and the cache in {} lacks it: {}", file, name_,
                      options_.endpoint, options_.cache.string(), reason);
}

}  // namespace fp8train
