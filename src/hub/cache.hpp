// One repository's part of the Hugging Face cache, laid out as huggingface_hub does. A data set's starts `datasets--`.
//
//     models--OWNER--NAME/refs/REVISION             the commit of a branch or a tag
//                         blobs/ETAG                a file's contents, or a link to them in the cache's own blobs/XX/
//                         blobs/ETAG.fp8train-*     ours: a download that is unfinished or unchecked
//                         snapshots/COMMIT/FILE     a link to its blob
//                         trees/COMMIT.json         all files of the commit, if they have been listed
//                         .no_exist/COMMIT/FILE     empty; the commit has no such file
//                         .not_found/COMMIT/FILE    ours, and empty; a mirror did not have the file
//     .locks/models--OWNER--NAME/ETAG.lock
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "io/files.hpp"

namespace fp8train {

/// Whether a revision is a commit's full id, and so never moves.
bool is_commit(std::string_view revision);

enum class RepositoryType : std::uint8_t { Model, DataSet };

struct HubTreeEntry {
  std::int64_t size = 0;
  std::string blob_id;     ///< Git's id of the file, or of its pointer if it is large.
  std::string lfs_sha256;  ///< These two are empty for a small file.
  std::string xet_hash;

  const std::string& etag() const { return lfs_sha256.empty() ? blob_id : lfs_sha256; }
  /// False if a listing hides the hash, or has something else in its place.
  bool has_etag() const;
};

/// A commit's files, by their paths.
using HubTree = std::map<std::string, HubTreeEntry, std::less<>>;

class HubCache {
 public:
  /// Appends what is missing of a file's contents.
  using Fill = std::function<void(AtomicFile&)>;

  HubCache(const std::filesystem::path& root, std::string_view name, RepositoryType type = RepositoryType::Model);

  /// The commit that offline runs use for a revision.
  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit_of(const std::string& revision, const std::string& commit) const;

  std::filesystem::path snapshot(std::string_view commit) const { return folder_ / "snapshots" / commit; }
  std::optional<std::filesystem::path> find(std::string_view commit, std::string_view file) const;
  /// What has been asked for at the top of a commit, be it there or not.
  std::set<std::string> known_names(std::string_view commit) const;

  /// Nothing if it is absent or damaged.
  std::optional<HubTree> tree_of(std::string_view commit) const;
  /// Keeps it only if every file has its ETag.
  void set_tree_of(std::string_view commit, const HubTree& tree) const;

  /// For good, and for huggingface_hub too.
  bool is_absent(std::string_view commit, std::string_view file) const;
  void mark_absent(std::string_view commit, std::string_view file) const;
  /// The empty file that it writes.
  std::filesystem::path absence_marker(std::string_view commit, std::string_view file) const;

  /// For want of better knowledge, while no server can be asked.
  bool was_not_found(std::string_view commit, std::string_view file) const;
  void mark_not_found(std::string_view commit, std::string_view file) const;

  /// Adds a file to a snapshot and returns its path there. `fill` completes the contents, unless another commit or
  /// another process already has. Throws DownloadError if they lack the hash that `etag` holds.
  std::filesystem::path add(std::string_view commit, std::string_view file, const std::string& etag,
                            const Fill& fill) const;

 private:
  std::filesystem::path tree_file(std::string_view commit) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace fp8train
