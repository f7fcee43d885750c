#include "io/staged_folder.hpp"

#include <fcntl.h>

#include <cstdio>
#include <optional>
#include <random>
#include <system_error>

#include "core/check.hpp"
#include "io/files.hpp"

namespace fp8train {
namespace {

namespace fs = std::filesystem;

// Folders that users have stored may hold these names, which docs/checkpoints.md gives.
/// ".NAME.TAG.checkpoint-scrap" is being written or removed, and is worth nothing once its process is gone.
constexpr std::string_view kTemporaryFolderSuffix = ".checkpoint-scrap";
constexpr std::size_t kTagDigits = 8;
/// ".NAME.checkpoint-aside" is a complete folder, which is about to be replaced.
constexpr std::string_view kBackupSuffix = ".checkpoint-aside";

/// A new name each time, since a network file system may remember where an earlier one led.
fs::path temporary_name_for(const fs::path& folder) {
  return folder.parent_path() / fmt::format(".{}.{:0{}x}{}", folder.filename().string(), std::random_device()(),
                                            kTagDigits, kTemporaryFolderSuffix);
}

fs::path backup_of(const fs::path& folder) {
  return folder.parent_path() / fmt::format(".{}{}", folder.filename().string(), kBackupSuffix);
}

/// The NAME of ".NAME", followed by `tag_bytes` more and `suffix`.
std::optional<std::string> name_within(const std::string& hidden, std::size_t tag_bytes, std::string_view suffix) {
  const std::size_t around = 1 + tag_bytes + suffix.size();
  if (hidden.size() <= around || !hidden.starts_with('.') || !hidden.ends_with(suffix)) return std::nullopt;
  return hidden.substr(1, hidden.size() - around);
}

/// What stays, such as a file that is open on a network file system, goes with the next clearing.
void remove_temporary(const fs::path& temporary) {
  std::error_code ignored;
  fs::remove_all(temporary, ignored);
}

void discard(const fs::path& folder, const fs::path& temporary) {
  rename_path(folder, temporary);
  sync_folder(temporary.parent_path());
  remove_temporary(temporary);
}

/// Of the folder that is named `only`, or of all.
void clear_leftovers(const fs::path& parent, const std::optional<std::string>& only) {
  for (const std::string& hidden : names_in(parent)) {
    if (const auto name = name_within(hidden, 1 + kTagDigits, kTemporaryFolderSuffix);
        name && (!only || name == only)) {
      remove_temporary(parent / hidden);
    }
    if (const auto name = name_within(hidden, 0, kBackupSuffix); name && (!only || name == only)) {
      if (is_taken(parent / *name)) {
        discard(parent / hidden, temporary_name_for(parent / *name));
      } else {
        rename_path(parent / hidden, parent / *name);
      }
    }
  }
}

void clear_leftovers_of(const fs::path& folder) { clear_leftovers(folder.parent_path(), folder.filename().string()); }

void create_synced(const fs::path& folder) {
  if (is_taken(folder)) return;
  create_synced(folder.parent_path());
  create_folder(folder);
  sync_folder(folder.parent_path());
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& destination)
    : destination_(fs::absolute(destination)), staged_(temporary_name_for(destination_)) {
  clear_leftovers_of(destination_);
  create_synced(destination_.parent_path());
  create_folder(staged_);
}

StagedFolder::~StagedFolder() { remove_temporary(staged_); }

void StagedFolder::publish() {
  sync_folder(staged_);
  if (!is_taken(destination_)) {
    rename_path(staged_, destination_);
  } else if (::renameat2(AT_FDCWD, staged_.c_str(), AT_FDCWD, destination_.c_str(), RENAME_EXCHANGE) != 0) {
    // NFS and Lustre cannot swap two names. Between these renames, find_published() finds the old folder.
    const fs::path aside = backup_of(destination_);
    rename_path(destination_, aside);
    try {
      rename_path(staged_, destination_);
    } catch (const Error&) {
      rename_path(aside, destination_);
      throw;
    }
    sync_folder(destination_.parent_path());
    rename_path(aside, staged_);
  }
  sync_folder(destination_.parent_path());
}

fs::path find_published(const fs::path& folder) {
  return !is_taken(folder) && is_taken(backup_of(folder)) ? backup_of(folder) : folder;
}

void remove_published(const fs::path& folder) {
  const fs::path absolute = fs::absolute(folder);
  clear_leftovers_of(absolute);
  if (is_taken(absolute)) discard(absolute, temporary_name_for(absolute));
}

void clear_staging_leftovers(const fs::path& parent) { clear_leftovers(fs::absolute(parent), std::nullopt); }

}  // namespace fp8train
