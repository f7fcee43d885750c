// A data set on the Hugging Face hub, by way of its standard cache.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hub/cache.hpp"
#include "hub/data_layout.hpp"
#include "hub/hub.hpp"

namespace fp8train {

/// All of it comes from one commit. It throws InputError for what the hub does not have, or offline the cache, and
/// DownloadError for what may exist and cannot be fetched.
class DataRepository {
 public:
  /// Lists the files, and fetches the card. Without `config` it takes the default one.
  DataRepository(std::string name, const std::optional<std::string>& config, HubOptions options);

  const std::string& commit() const { return commit_; }

  /// Throws unless there is such a split.
  void require_split(const std::string& split) const { layout_->files_of(split); }

  /// The names of a split's files, in order. It downloads nothing.
  std::vector<std::string> files_of(const std::string& split) const;

  /// Their paths on this machine. Of the processes that ask for a file at once, one downloads it.
  std::vector<std::filesystem::path> fetch(std::span<const std::string> files) const;

  /// Until this is called, offline runs keep to the commit that they had, whose files may be more complete.
  void use_offline() const { cache_.set_commit_of(options_.revision, commit_); }

 private:
  void open_commit();
  std::string ask_for_commit(const HubOptions& options) const;
  HubTree ask_for_tree() const;
  std::string read_card() const;
  std::filesystem::path fetch_file(const std::string& file) const;
  [[noreturn]] void fail_uncached(std::string_view what) const;
  void warn(const std::string& message) const;

  std::string name_;
  HubOptions options_;
  HubCache cache_;
  std::string commit_;
  std::optional<HubTree> tree_;             ///< Absent if only the cache can be used, and that has no listing.
  std::optional<std::string> unreachable_;  ///< Why the cache alone is used.
  std::optional<DataLayout> layout_;
};

}  // namespace fp8train
