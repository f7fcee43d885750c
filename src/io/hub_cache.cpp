#include "io/hub_cache.hpp"

#include <unistd.h>

#include "core/check.hpp"
#include "io/ascii.hpp"
#include "io/file_lock.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string_view model) {
  std::string name = fmt::format("models--{}", model);
  if (const std::size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  return name;
}

void link_to_blob(const fs::path& blob, const fs::path& link) {
  create_folder(link.parent_path());
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  if (is_file(link)) return;
  // The file system has no links, or a broken one is in the way. The snapshot then holds the contents itself.
  fs::rename(blob, link, error);
  if (error) fail<Error>("{}: cannot write it: {}", link.string(), error.message());
}

}  // namespace

HubCache::HubCache(const fs::path& root, std::string_view model)
    : folder_(root / folder_name(model)), locks_(root / ".locks" / folder_name(model)) {}

std::optional<std::string> HubCache::newest_commit() const {
  const fs::path ref = folder_ / "refs" / "main";
  if (!is_file(ref)) return std::nullopt;
  std::string commit(ascii::trim(read_file(ref)));
  if (!ascii::is_plain_name(commit)) return std::nullopt;
  return commit;
}

void HubCache::set_newest_commit(const std::string& commit) const {
  if (newest_commit() == commit) return;  // A cache that is up to date may be read-only.
  create_folder(folder_ / "refs");
  write_file(folder_ / "refs" / "main", commit);
}

std::optional<fs::path> HubCache::find(std::string_view commit, std::string_view file) const {
  fs::path path = folder_ / "snapshots" / commit / file;
  if (!is_file(path)) return std::nullopt;
  return path;
}

bool HubCache::is_absent(std::string_view commit, std::string_view file) const {
  return is_file(folder_ / ".no_exist" / commit / file);
}

void HubCache::mark_absent(std::string_view commit, std::string_view file) const {
  // The mark only saves a request, so a read-only cache does without.
  const fs::path mark = folder_ / ".no_exist" / commit / file;
  std::error_code error;
  fs::create_directories(mark.parent_path(), error);
  if (!error && ::access(mark.parent_path().c_str(), W_OK) == 0) write_file(mark, "");
}

fs::path HubCache::add(std::string_view commit, std::string_view file, const std::string& etag,
                       const std::function<void(AtomicFile&)>& fill) const {
  const fs::path blob = folder_ / "blobs" / etag;
  fs::path link = folder_ / "snapshots" / commit / file;
  create_folder(blob.parent_path());
  create_folder(locks_);

  // On a file system without locks, each process downloads from the start.
  FileLock lock(locks_ / (etag + ".lock"), FileLock::On::CreatedFile);
  lock.wait();
  if (is_file(link)) return link;
  if (!is_file(blob)) {
    AtomicFile contents(blob, lock.is_held() ? AtomicFile::Unfinished::Resume : AtomicFile::Unfinished::Discard);
    fill(contents);
    contents.commit();
  }
  link_to_blob(blob, link);
  return link;
}

}  // namespace fp8train
