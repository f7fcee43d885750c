#include "hub/cache.hpp"

#include <random>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/hash.hpp"
#include "io/http.hpp"
#include "io/json.hpp"
#include "io/lock.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStagedInfix = ".fp8train-";
constexpr std::int64_t kTreeFormat = 1;

std::string folder_name(std::string_view repository, RepositoryType type) {
  std::string name = fmt::format("{}--{}", type == RepositoryType::Model ? "models" : "datasets", repository);
  if (const std::size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return name;
}

void move_into_place(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail<Error>("{}: cannot write it: {}", to.string(), error.message());
}

void link_to_blob(const fs::path& blob, const fs::path& link) {
  create_folder(link.parent_path());
  std::error_code ignored;
  if (fs::is_symlink(link, ignored) && !is_file(link)) fs::remove(link, ignored);
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, ignored);
  // On a file system without links, the snapshot holds the contents itself.
  if (!is_file(link)) move_into_place(blob, link);
}

/// For what only saves a later run a request, and so may fail in a cache that is read-only.
void write_if_possible(const fs::path& path, std::string_view content) try {
  create_folder(path.parent_path());
  write_file(path, content);
} catch (const Error&) {
  return;
}

/// The hub's ETag is the SHA-256 of a large file, and git's id of a small one. A mirror may have ETags of its own.
std::optional<FileHash> hash_in(std::string_view etag) {
  if (ascii::is_hex(etag, kSha256Digits)) return FileHash::Sha256;
  if (ascii::is_hex(etag, kSha1Digits)) return FileHash::GitBlob;
  return std::nullopt;
}

/// Fills a file that no other process writes, and makes it the blob if it has the right hash.
void create_blob(const fs::path& blob, const FileLock& lock, const HubCache::Fill& fill) {
  constexpr int kAttempts = 2;  // The fault may lie in what an earlier run left, or be transient.
  const std::string etag = blob.filename();
  const std::optional<FileHash> hash = hash_in(etag);
  // Only a hash can show that an earlier run's bytes belong with the rest. On Lustre, GPFS and some NFS mounts, the
  // lock excludes no other machine, so each resumes a file of its own.
  const std::string machine = hash && lock.is_held() ? boot_id() : "";
  const std::string writer = machine.empty() ? fmt::format("{:08x}", std::random_device()()) : machine;
  const fs::path staged = fmt::format("{}{}{}", blob.string(), kStagedInfix, writer);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    AtomicFile contents(staged, machine.empty() ? AtomicFile::Unfinished::Discard : AtomicFile::Unfinished::Resume);
    fill(contents);
    contents.commit();
    if (!hash || hash_file(staged, *hash) == etag) return move_into_place(staged, blob);
    remove_file(staged);
  }
  fail<DownloadError>(
      "it arrived damaged {} times, without the hash {} that the server gives for it; check any proxy or mirror on the "
      "way",
      kAttempts, etag);
}

/// Once the blob exists, no unfinished download of it is of use, whichever machine began it.
void remove_staged_files(const fs::path& blob) {
  const std::string stem = fmt::format("{}{}", blob.filename().string(), kStagedInfix);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(blob.parent_path(), ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(stem) || name.starts_with("." + stem)) fs::remove(entry.path(), ignored);
  }
}

}  // namespace

bool is_commit(std::string_view revision) { return ascii::is_hex(revision, kSha1Digits); }

bool HubTreeEntry::has_etag() const { return ascii::is_plain_name(etag()); }

HubCache::HubCache(const fs::path& root, std::string_view name, RepositoryType type)
    : folder_(root / folder_name(name, type)), locks_(root / ".locks" / folder_name(name, type)) {}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  const fs::path ref = folder_ / "refs" / revision;
  std::error_code ignored;
  if (!is_file(ref)) return fs::is_directory(snapshot(revision), ignored) ? std::optional(revision) : std::nullopt;
  std::string commit(ascii::trim(read_file(ref)));
  if (!ascii::is_plain_name(commit)) return std::nullopt;
  return commit;
}

void HubCache::set_commit_of(const std::string& revision, const std::string& commit) const {
  if (!is_commit(revision) && commit_of(revision) != commit) write_if_possible(folder_ / "refs" / revision, commit);
}

std::optional<fs::path> HubCache::find(std::string_view commit, std::string_view file) const {
  fs::path path = snapshot(commit) / file;
  if (!is_file(path)) return std::nullopt;
  return path;
}

std::set<std::string> HubCache::known_names(std::string_view commit) const {
  std::set<std::string> names;
  std::error_code ignored;
  for (const char* kind : {"snapshots", ".no_exist", ".not_found"})
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / kind / commit, ignored))
      names.insert(entry.path().filename());
  return names;
}

fs::path HubCache::tree_file(std::string_view commit) const {
  return folder_ / "trees" / fmt::format("{}.json", commit);
}

std::optional<HubTree> HubCache::tree_of(std::string_view commit) const try {
  const Json listing = read_json(tree_file(commit));
  const JsonFields fields(listing, tree_file(commit).string());
  if (fields.get<std::int64_t>("format_version") != kTreeFormat) return std::nullopt;
  const JsonFields files = fields.object("files");
  HubTree tree;
  for (const auto& item : files.json().items()) {
    if (!stays_inside_folder(item.key())) return std::nullopt;
    const JsonFields file = files.object(item.key());
    tree[item.key()] = {.size = file.get_or<std::int64_t>("size", 0),
                        .blob_id = file.get_or<std::string>("blob_id", ""),
                        .lfs_sha256 = file.get_or<std::string>("lfs_sha256", ""),
                        .xet_hash = file.get_or<std::string>("xet_hash", "")};
  }
  return tree;
} catch (const InputError&) {
  return std::nullopt;
}

void HubCache::set_tree_of(std::string_view commit, const HubTree& tree) const {
  Json files = Json::object();
  for (const auto& [path, entry] : tree) {
    if (!entry.has_etag()) return;
    Json& file = files[path] = {{"size", entry.size}, {"blob_id", entry.blob_id}};
    if (!entry.lfs_sha256.empty()) file.update({{"lfs_sha256", entry.lfs_sha256}, {"lfs_size", entry.size}});
    if (!entry.xet_hash.empty()) file["xet_hash"] = entry.xet_hash;
  }
  write_if_possible(tree_file(commit), Json{{"format_version", kTreeFormat}, {"files", std::move(files)}}.dump());
}

bool HubCache::is_absent(std::string_view commit, std::string_view file) const {
  if (is_file(absence_marker(commit, file))) return true;
  const std::optional<HubTree> tree = tree_of(commit);
  return tree && !tree->contains(file);
}

void HubCache::mark_absent(std::string_view commit, std::string_view file) const {
  write_if_possible(absence_marker(commit, file), "");
}

fs::path HubCache::absence_marker(std::string_view commit, std::string_view file) const {
  return folder_ / ".no_exist" / commit / file;
}

bool HubCache::was_not_found(std::string_view commit, std::string_view file) const {
  return is_file(folder_ / ".not_found" / commit / file);
}

void HubCache::mark_not_found(std::string_view commit, std::string_view file) const {
  if (!was_not_found(commit, file)) write_if_possible(folder_ / ".not_found" / commit / file, "");
}

fs::path HubCache::add(std::string_view commit, std::string_view file, const std::string& etag,
                       const Fill& fill) const {
  const fs::path blob = folder_ / "blobs" / etag;
  fs::path link = snapshot(commit) / file;
  create_folder(blob.parent_path());
  create_folder(locks_);

  // Where locks do not work, each process downloads a copy of its own.
  FileLock lock(locks_ / (etag + ".lock"), FileLock::On::CreatedFile);
  lock.wait();
  if (is_file(link)) return link;
  if (!is_file(blob)) {
    try {
      create_blob(blob, lock, fill);
    } catch (const Error&) {
      if (!is_file(blob)) throw;  // Or else another process finished first, and removed this one's file.
    }
    remove_staged_files(blob);
  }
  link_to_blob(blob, link);
  return link;
}

}  // namespace fp8train
